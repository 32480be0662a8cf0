"""Pushed records into the intake. Small pushes wait for each other, to share the cost of a call."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from gapweave.config import Config
from gapweave.config.base import SECOND
from gapweave.errors import ConfigError, InputError
from gapweave.frames import is_frame
from gapweave.intake.intake import Intake
from gapweave.intake.refusals import only_rejects
from gapweave.panel import Ints
from gapweave.sources.pushed import Decoder
from gapweave.sources.records import Records

_GROUP = 8_192  # records
# A push is taken at once while this allowance lasts, so only a caller in a tight loop sees any wait.
_BURST, _PER_SECOND = 100.0, 20.0
_REJECTS_KEPT = 100


class Pushes:
    """Each push stays a delivery of its own, so waiting changes when rows come, never what they hold."""

    def __init__(self, config: Config, intake: Intake, clock: Callable[[], float]) -> None:
        self._config, self._intake, self._clock = config, intake, clock
        self._decoders: dict[str, Decoder] = {}
        self._waiting: dict[
            str | None, tuple[list[Any], list[int]]
        ] = {}  # records, and the number of their push
        self._pushes = self._count = 0
        self._allowance, self._allowed_at = _BURST, time.monotonic()
        self._unproven: dict[str, list[Records]] = {}  # of sources that have yet to give a good record

    def add(self, data: Any, source: str | None) -> bool:
        """Says whether the intake has been given anything."""
        if source not in self._waiting:
            self._waiting[source] = self._waiting.setdefault(self._resolve(source), ([], []))
        waiting, numbers = self._waiting[source]
        self._pushes += 1
        if type(data) is dict or isinstance(data, Mapping):
            waiting.append(_copied(data))
            numbers.append(self._pushes)
            self._count += 1
        elif is_frame(data):
            self.flush()
            records = self._decode(self._resolve(source), data)
            self._take([(records, np.zeros(len(records), np.int64))])
            return True
        elif isinstance(data, Iterable) and not isinstance(data, str | bytes):
            copies = [_copied(record) if isinstance(record, Mapping) else record for record in data]
            waiting += copies
            numbers += [self._pushes] * len(copies)
            self._count += len(copies)
        else:
            raise InputError(
                f"push takes a dict, a list of dicts or a data frame, not {type(data).__name__}."
            )
        return (self._count >= _GROUP or self._may_go_now()) and self.flush()

    def _may_go_now(self) -> bool:
        now = time.monotonic()
        self._allowance = min(self._allowance + (now - self._allowed_at) * _PER_SECOND, _BURST)
        self._allowed_at = now
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True

    def flush(self) -> bool:
        """Give the intake all that waits. Says whether there was anything."""
        queues = [(name, *self._waiting[name]) for name in self._decoders if self._waiting[name][0]]
        refusals: list[InputError] = []
        try:
            if queues:
                self._take([(self._decode(name, data), np.array(numbers)) for name, data, numbers in queues])
        except InputError:
            refusals = [error for queue in queues for error in self._take_singly(*queue)]
        for _, waiting, numbers in queues:
            waiting.clear()
            numbers.clear()
        self._count = 0
        if refusals:
            raise refusals[0]
        return bool(queues)

    def _take_singly(self, name: str, waiting: list[Any], numbers: list[int]) -> Iterator[InputError]:
        """A refused push must not take with it the others that waited."""
        starts = np.unique(numbers, return_index=True)[1].tolist()
        for start, end in pairwise([*starts, len(numbers)]):
            try:
                self._take([(self._decode(name, waiting[start:end]), np.zeros(end - start, np.int64))])
            except InputError as error:
                yield error

    def _resolve(self, name: str | None) -> str:
        sources = {source.name: source for source in self._config.sources}
        fed_by_push = [source.name for source in sources.values() if not source.path and not source.mqtt]
        if name is None and len(only := fed_by_push or list(sources)) == 1:
            name = only[0]
        if name is None or name not in sources:
            raise ConfigError(
                f"push needs `source` to be one of {', '.join(map(repr, sources))}, not {name!r}."
            )
        if name not in self._decoders:
            self._decoders[name] = Decoder(self._config, sources[name], self._intake.catalog)
        return name

    def _decode(self, name: str, data: Any) -> Records:
        return self._decoders[name].records(data, round(self._clock() * SECOND))

    def _take(self, batches: list[tuple[Records, Ints]]) -> None:
        self._intake.take_deliveries(batches)
        for records, _ in batches:
            if self._intake.state.accepted.get(records.source):
                self._unproven.pop(records.source, None)
            elif len(records) and len(kept := self._unproven.setdefault(records.source, [])) < _REJECTS_KEPT:
                kept.append(records)

    def require_a_good_record(self) -> None:
        for batches in self._unproven.values():
            raise only_rejects(batches, "They are in the store's rejects.")


def _copied(record: Mapping[Any, Any]) -> dict[Any, Any]:
    """The caller may reuse its dict while this one waits."""
    if dict in map(type, record.values()):
        return {key: _copied(value) if type(value) is dict else value for key, value in record.items()}
    return dict(record)
