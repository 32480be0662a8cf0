"""Reading the fused table: the best row for each entity and time."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa

from gapweave.arrow import EARLIEST, LATEST, among
from gapweave.errors import InputError
from gapweave.store.parts import Selection, View
from gapweave.store.rows import fused_schema, present
from gapweave.store.store import Store, opened

Moment: TypeAlias = datetime | date | str | int | None  # an int is µs since the epoch
Names: TypeAlias = str | Iterable[str] | None


class Fused:
    """A selection of the fused table as of now, read a row group at a time."""

    def __init__(
        self,
        store: Store | str | Path,
        entities: Names = None,
        start: Moment = None,
        end: Moment = None,
        fields: Names = None,
    ) -> None:
        store = opened(store)
        first, last = micros_of(start, "start", EARLIEST), micros_of(end, "end", LATEST)
        self._stretches = [(view, max(a, first), min(b, last)) for view, a, b in _stretches(store)]
        self._entities = None if entities is None else frozenset(_names(entities))
        state = store.intake_state()
        numeric, text = state.get("numeric", []), state.get("text", [])
        if fields is not None:
            wanted = _names(fields)
            if unknown := [name for name in wanted if name not in numeric and name not in text]:
                raise InputError(
                    f"The store has no field {unknown[0]!r}. It has: {', '.join(numeric + text)}."
                )
            numeric, text = ([name for name in wanted if name in kind] for kind in (numeric, text))
        self.schema = fused_schema(numeric, text)

    def groups(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The rows as stored, in no order."""
        for view, start, end in self._stretches:
            for group in view.between(start, end, columns or self.schema.names) if start < end else ():
                yield (
                    group if self._entities is None else group.filter(among(group["entity"], self._entities))
                )

    def extent(self) -> tuple[int, int]:
        """Bounds, good to a millisecond, on the times of the rows, from the files' statistics alone."""
        spans = [
            (max(part.first, start), min(part.last, end - 1))
            for view, start, end in self._stretches
            if start < end
            for part in view.only(Selection(start, end)).parts
        ]
        return min((first for first, _ in spans), default=LATEST), max(
            (last for _, last in spans), default=EARLIEST
        )

    def sort(self, groups: Iterable[pa.Table]) -> pa.Table:
        tables = [self.schema.empty_table(), *(present(group, self.schema) for group in groups)]
        return pa.concat_tables(tables).sort_by([("entity", "ascending"), ("time", "ascending")])


def read(
    store: Store | str | Path,
    *,
    entities: Names = None,
    start: Moment = None,
    end: Moment = None,
    fields: Names = None,
) -> pa.Table:
    """The best row for each entity and time, sorted by both, from `start` up to but not including `end`.

    Times are ISO 8601 text or datetimes, in UTC unless they say otherwise.
    """
    fused = Fused(store, entities, start, end, fields)
    return fused.sort(fused.groups())


def _stretches(store: Store) -> list[tuple[View, int, int]]:
    """Which table answers for which times."""
    # Opened against the way of the data, so that the readings are at least as new as both tables.
    settled, live, readings = store.settled, store.live, store.readings
    if not settled.state:
        return [(live.view(), EARLIEST, LATEST)]
    if live.state and live.state["generation"] != settled.state["generation"]:  # a rebuild is under way
        return [(settled.view(), EARLIEST, LATEST)]
    # Windows that were open when they were settled give way to live rows that have seen more.
    unsettled = readings.view().only(Selection(since_arrival=settled.state["arrivals"])).parts
    changed = min((part.first for part in unsettled), default=LATEST)
    covered = max(settled.state["frontier"], changed - changed % settled.state["window"])
    closed = max(covered, live.state.get("frontier", EARLIEST))
    return [
        (settled.view(), EARLIEST, covered),
        (live.view(), covered, closed),
        (settled.view(), closed, LATEST),
    ]


def _names(names: str | Iterable[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(map(str, names)))


def micros_of(moment: Moment, name: str, default: int) -> int:
    if moment is None:
        return default
    if isinstance(moment, int):
        return moment
    try:
        parsed = moment if isinstance(moment, datetime) else datetime.fromisoformat(str(moment))
    except ValueError:
        raise InputError(
            f"{name} = {moment!r} is not a time such as 2024-05-01 or 2024-05-01T12:00Z."
        ) from None
    since_epoch = parsed.replace(tzinfo=parsed.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    return since_epoch // timedelta(microseconds=1)
