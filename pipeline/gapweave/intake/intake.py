"""Giving each record its status, and committing it with its source's position."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from gapweave.arrow import among, codes_of, micros, writable
from gapweave.columns import DUPLICATE, LATE, MERGED, REJECTED
from gapweave.config import Config
from gapweave.config.base import SECOND
from gapweave.errors import InputError
from gapweave.intake import corrections
from gapweave.intake.state import IntakeState, settings_of
from gapweave.merge.clock import END, EventClock
from gapweave.merge.duplicates import find_repeats, record_keys
from gapweave.panel import Ints
from gapweave.sources.catalog import Catalog
from gapweave.sources.limits import MAX_ENTITIES
from gapweave.sources.records import Records
from gapweave.store import Store
from gapweave.store.parts import Selection
from gapweave.store.readings import STATUSES, ReadingsWriter, as_readings, as_withdrawals
from gapweave.store.withdrawals import standing
from gapweave.text import one_line

_MERGED, _LATE, _DUPLICATE, _REJECTED = map(STATUSES.index, (MERGED, LATE, DUPLICATE, REJECTED))
_NOTICES_KEPT = 50

log = logging.getLogger("gapweave")


@dataclass
class _Batch:
    records: Records
    keys: Ints
    status: Ints
    rows: Ints  # that are neither rejected nor duplicates
    streams: Ints  # of those rows


class Intake:
    def __init__(self, config: Config, store: Store, wall_clock: Callable[[], float]) -> None:
        self._config, self._store, self._wall_clock = config, store, wall_clock
        self.state = IntakeState(**store.intake_state())
        self.state.require_fit(config)
        self.catalog = Catalog(config, self.state.catalog)
        self.readings = ReadingsWriter(store)
        self.new_notices: list[str] = []
        self.taken = dict.fromkeys(self.state.ledger, 0)  # since this was opened, whatever it has withdrawn
        self._unsaved = False
        self._busy: list[None] = []  # an entry for each piece of work under way
        self._busy_seconds = 0.0  # since the last record
        self._clock = EventClock(config.window, config.patience, self.state.frontier)
        if (snapshot := store.snapshots.newest_whole(self.state.snapshots[-1:])) is not None:
            self._clock.restore(snapshot)
        else:
            self._recall_streams()

    def _recall_streams(self) -> None:
        for group in self.readings.view().scan(columns=["time", "entity", "_source"]):
            (source, sources), (entity, entities) = codes_of(group["_source"]), codes_of(group["entity"])
            for code, name in enumerate(sources.to_pylist()):
                rows = (source == code) & (entity >= 0)
                streams = self._clock.streams(name, entities.to_pylist())[entity[rows]]
                self._clock.remember(streams, micros(group["time"])[rows])

    def take(self, records: Records) -> None:
        """Add records to the delivery that is under way."""
        state = self.state
        if entry := state.provisional.get(records.source, {}).pop(records.withdraws or "", None):
            self._withdraw(records, *(np.array([entry[key]]) for key in ("arrival", "time", "status")))
        batch = self._sift(records)
        if len(records):
            lines = state.lines.setdefault(records.source, {})
            if records.line[0] <= lines.get(records.origin, 0) or records.earlier_origins:
                self._withdraw_corrected(batch)
            lines[records.origin] = max(int(records.line[-1]), lines.get(records.origin, 0))
        self._enter(batch, self._clock.hear(batch.streams, records.time[batch.rows]))

    def take_deliveries(self, batches: Sequence[tuple[Records, Ints]]) -> None:
        """Take several deliveries at once: a batch for each source, with each record's delivery number."""
        sifted = [self._sift(records) for records, _ in batches]
        numbers = np.concatenate([of[batch.rows] for batch, (_, of) in zip(sifted, batches, strict=True)])
        ends = np.unique(numbers)
        streams = np.concatenate([*(batch.streams for batch in sifted), np.full(len(ends), END)])
        times = np.concatenate([*(batch.records.time[batch.rows] for batch in sifted), ends])
        order = np.argsort(np.concatenate([numbers, ends]), kind="stable")
        met = np.empty(len(order), np.int64)
        met[order] = self._clock.hear(streams[order], times[order])
        for batch in sifted:
            self._enter(batch, met[: len(batch.rows)])
            met = met[len(batch.rows) :]
        self._note_frontier()

    def end_delivery(self) -> None:
        if self._clock.in_delivery:
            self._clock.end_delivery()
            self._unsaved = True
            self._note_frontier()

    def close_if_idle(self) -> None:
        if not self._busy:
            idle = self._wall_clock() - self.state.last_arrival - self._busy_seconds
            self._clock.wait(round(idle * SECOND))
            self._note_frontier()

    @contextmanager
    def keeping_the_caller_waiting(self) -> Iterator[None]:
        """A caller that waits for us cannot push, so that time is not idle."""
        began = self._wall_clock()
        self._busy.append(None)
        try:
            yield
        finally:
            self._busy_seconds += self._wall_clock() - max(began, self.state.last_arrival)
            self._busy.pop()

    def _note_frontier(self) -> None:
        self._unsaved |= self._clock.frontier != self.state.frontier
        self.state.frontier = self._clock.frontier

    def hold_back(self, files: list[str]) -> None:
        self._unsaved |= files != self.state.held_back
        self.state.held_back = files

    def _sift(self, records: Records) -> _Batch:
        entity, names = codes_of(records.entity)
        rows = np.flatnonzero(entity >= 0)
        status = np.where(entity >= 0, _MERGED, _REJECTED)
        if not len(rows):
            return _Batch(records, np.zeros(len(records), np.int64), status, rows, rows)
        used = np.flatnonzero(np.bincount(entity[rows]))
        every_name = names.to_pylist()
        stream_of = np.zeros(len(names), np.int64)
        stream_of[used] = self._streams(records, [every_name[code] for code in used.tolist()])
        streams, time = stream_of[entity[rows]], writable(records.time)
        keys = record_keys(records.source, records.entity, time, records.cells)
        # A record past all that its stream has sent cannot have come before.
        doubtful = time[rows][time[rows] <= self._clock.newest(streams)]
        repeated = find_repeats(keys, time, rows, self._earlier(doubtful))
        status[repeated] = _DUPLICATE
        fresh = ~repeated[rows]
        return _Batch(records, keys, status, rows[fresh], streams[fresh])

    def _streams(self, records: Records, entities: list[str]) -> Ints:
        known = self._clock.entities
        if len(known) + len(entities) > MAX_ENTITIES and len(known.union(entities)) > MAX_ENTITIES:
            raise InputError(
                f"{records.origin} takes the store past the limit of {MAX_ENTITIES:,} entities, "
                f"with names such as {entities[-1]!r}. "
                f"Check that `entity` in source {records.source!r} names the right column."
            )
        return self._clock.streams(records.source, entities)

    def _earlier(self, times: Ints) -> Iterator[tuple[Ints, Ints]]:
        if not len(times):
            return
        withdrawals = self.state.withdrawals
        columns = ["_key", "time", "_status"] if withdrawals else ["_key", "time"]
        for group in standing(self.readings.view(), Selection(times=np.sort(times)), columns, withdrawals):
            if withdrawals:  # a withdrawn reading's duplicates do not stand in for it
                group = group.filter(among(group["_status"], frozenset([MERGED, LATE])))
            yield micros(group["_key"]), micros(group["time"])

    def _enter(self, batch: _Batch, frontier: Ints) -> None:
        records, state = batch.records, self.state
        batch.status[batch.rows[records.time[batch.rows] < frontier]] = _LATE
        arrival = state.arrivals
        if len(records):
            self.readings.append(as_readings(records, arrival, batch.status, batch.keys))
            state.arrivals += len(records)
            state.last_arrival, self._busy_seconds = self._wall_clock(), 0.0
        if records.provisional and len(records):
            entry = {"arrival": arrival, "time": int(records.time[0]), "status": int(batch.status[0])}
            state.provisional.setdefault(records.source, {})[records.provisional] = entry
        state.faults += len(records.rejects)
        before = dict(state.ledger)
        self._count(records.source, np.bincount(batch.status, minlength=len(STATUSES)).tolist())
        self.taken = {name: count + state.ledger[name] - before[name] for name, count in self.taken.items()}
        positions = state.positions.setdefault(records.source, {})
        for key, position in records.positions.items():
            if position is None:
                positions.pop(key, None)
            else:
                positions[key] = position
        notices = [notice for notice in records.notices if notice not in state.notices]
        state.notices = (state.notices + notices)[-_NOTICES_KEPT:]
        self.new_notices += notices
        for notice in notices:
            log.warning("%s", one_line(notice))
        state.numeric, state.text = list(self.catalog.numeric), list(self.catalog.text)
        self._unsaved = True

    def _withdraw_corrected(self, batch: _Batch) -> None:
        records = batch.records
        if not (records.time[batch.rows] <= self._clock.newest(batch.streams)).any():
            return
        wanted, columns = Selection(times=np.sort(records.time)), [*corrections.COLUMNS, *records.cells]
        earlier = standing(self.readings.view(), wanted, columns, self.state.withdrawals)
        if old := corrections.corrected(records, batch.keys, batch.rows, earlier):
            status = np.where(among(old["_status"], frozenset([LATE])), _LATE, _MERGED)
            self._withdraw(records, micros(old["_arrival"]), micros(old["time"]), status)

    def _withdraw(self, records: Records, arrivals: Ints, times: Ints, status: Ints) -> None:
        state = self.state
        self.readings.append(as_withdrawals(records, state.arrivals, arrivals, times))
        state.arrivals += len(arrivals)
        state.withdrawals += len(arrivals)
        self._count(records.source, (-np.bincount(status, minlength=len(STATUSES))).tolist())
        provisional = state.provisional.get(records.source, {})
        for name in [name for name, entry in provisional.items() if entry["arrival"] in arrivals]:
            del provisional[name]

    def _count(self, source: str, counts: list[int]) -> None:
        ledger, accepted = self.state.ledger, self.state.accepted
        ledger["read"] += sum(counts)
        ledger["merged"] += counts[_MERGED] + counts[_LATE]
        ledger["late"] += counts[_LATE]
        ledger["duplicate"] += counts[_DUPLICATE]
        ledger["rejected"] += counts[_REJECTED]
        accepted[source] = accepted.get(source, 0) + sum(counts) - counts[_REJECTED]

    def commit(self) -> bool:
        """Make all that was taken durable, and say whether there was anything. It can be retried."""
        if not self._unsaved:
            return False
        state, snapshots = self.state, self._store.snapshots
        settings = settings_of(self._config)
        state.settings = {**settings, "columns": state.settings.get("columns", {}) | settings["columns"]}
        state.lines = {
            source: {file: line for file, line in lines.items() if file in state.positions[source]}
            for source, lines in state.lines.items()
        }
        state.catalog, state.entities = self.catalog.to_json(), len(self._clock.entities)
        with snapshots.rotating("clock", self._clock.snapshot(), state.snapshots, keep=1) as names:
            self.readings.commit({**vars(state), "snapshots": names})
        state.snapshots, self._unsaved = names, False
        return True
