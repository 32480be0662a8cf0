"""The table `readings`: every record as it was read, with a status and an arrival number."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gapweave.arrow import TEXT, TIME, conform, from_codes, from_numpy, micros, validity, whole
from gapweave.columns import DUPLICATE, LATE, MERGED, REJECTED, WITHDRAWN
from gapweave.panel import Ints
from gapweave.sources.records import Records
from gapweave.store.appender import Appender
from gapweave.store.parts import Part, Selection, View, write_part
from gapweave.store.store import REJECTS, Store

STATUSES = (MERGED, LATE, DUPLICATE, REJECTED, WITHDRAWN)
_FAULTS = pa.list_(pa.struct([("field", pa.string()), ("text", pa.string()), ("reason", pa.string())]))
_OWN_COLUMNS = pa.schema(
    [
        ("_arrival", pa.int64()),
        ("time", TIME),
        ("entity", TEXT),
        ("_status", TEXT),
        ("_source", TEXT),
        ("_origin", TEXT),
        ("_line", pa.int64()),
        ("_key", pa.int64()),
        ("_rejects", _FAULTS),
        ("_withdraws", pa.int64()),
    ]
)
_CACHE_BYTES = 400_000_000


def as_readings(records: Records, first_arrival: int, status: Ints, keys: Ints) -> pa.Table:
    """`status` indexes STATUSES."""
    accepted, same = validity(records.entity), np.zeros(len(records), np.int32)
    columns = {
        "_arrival": from_numpy(np.arange(first_arrival, first_arrival + len(records))),
        "time": from_numpy(records.time, accepted, TIME),
        "entity": records.entity if records.entity.type == TEXT else records.entity.cast(TEXT),
        "_status": from_codes(status, STATUSES),
        "_source": from_codes(same, [records.source]),
        "_origin": from_codes(same, [records.origin]),
        "_line": from_numpy(records.line, kind=pa.int64()),
        "_key": from_numpy(keys, accepted),
    }
    if len(records.rejects):
        counts = np.bincount(micros(records.rejects["row"]), minlength=len(records))
        offsets = from_numpy(np.concatenate([[0], np.cumsum(counts)]).astype(np.int32))
        faults = whole(records.rejects.select(["field", "text", "reason"]).to_struct_array())
        columns["_rejects"] = pa.ListArray.from_arrays(offsets, faults, _FAULTS, mask=pa.array(counts == 0))
    for name, cells in records.cells.items():
        columns[name] = (
            cells if cells.type == pa.float64() else whole(cells).cast(pa.string()).dictionary_encode()
        )
    return pa.table(columns)


def as_withdrawals(records: Records, first_arrival: int, withdrawn: Ints, times: Ints) -> pa.Table:
    """Rows that take back earlier ones. They have those ones' times, so their windows are settled again."""
    same = np.zeros(len(withdrawn), np.int32)
    columns = {
        "_arrival": from_numpy(np.arange(first_arrival, first_arrival + len(withdrawn))),
        "time": from_numpy(times, kind=TIME),
        "_status": from_codes(same, [WITHDRAWN]),
        "_source": from_codes(same, [records.source]),
        "_origin": from_codes(same, [records.origin]),
        "_withdraws": from_numpy(withdrawn),
    }
    return conform(pa.table(columns), _OWN_COLUMNS)


class ReadingsWriter:
    """Appends readings, and keeps in memory those that the live pass is about to need."""

    def __init__(self, store: Store) -> None:
        self._table = store.readings
        self._pending = Appender(self._table.folder)
        self._cache: dict[str | None, tuple[Part, ...]] = {}
        self._cached_bytes = 0

    @property
    def pending_bytes(self) -> int:
        return self._pending.bytes

    def append(self, readings: pa.Table) -> None:
        self._pending.append(readings)

    def view(self) -> View:
        """Committed or not."""
        parts = [
            replace(part, cached=self._cache[part.name]) if part.name in self._cache else part
            for part in self._table.parts
        ]
        return View(self._table.folder, parts + self._pending.parts)

    def commit(self, state: dict[str, object]) -> None:
        tables = [_OWN_COLUMNS.empty_table(), *View(self._table.folder, self._pending.parts).scan()]
        schema = pa.schema({column.name: column.type for table in tables for column in table.schema})
        added = self._pending.files()
        self._table.commit(schema, added, state)
        self._cached_bytes += self._pending.bytes
        # A backlog that outgrows the cache is read back from its files.
        fits = self._cached_bytes <= _CACHE_BYTES
        self._cache = self._cache | {part.name: part.cached for part in added} if fits else {}
        self._pending.clear()

    def release(self, before: int) -> None:
        """Free the memory of files that end before this time."""
        self._cache = {
            name: parts for name, parts in self._cache.items() if max(p.last for p in parts) >= before
        }
        self._cached_bytes = sum(part.size for parts in self._cache.values() for part in parts)


def derive_rejects(store: Store) -> None:
    """Bring the table `rejects` up to date with the committed readings."""
    state, table = store.intake_state(), store.rejected
    if not state or table.state.get("faults") == state["faults"]:
        return
    done = table.state.get("arrivals", 0)
    places = ["_arrival", "time", "entity", "_source", "_origin", "_line"]
    added: list[Part] = []
    found: list[pa.Table] = []
    for group in store.readings.view().scan(Selection(since_arrival=done), [*places, "_rejects"]):
        if "_rejects" not in group.schema.names:
            continue
        faults = whole(group["_rejects"])
        rows = group.select(places).take(pc.list_parent_indices(faults))
        rows = pa.table([*rows.columns, *faults.flatten().flatten()], names=REJECTS.names)
        found.append(conform(rows.filter(micros(rows["_arrival"]) >= done), REJECTS))
        if sum(map(len, found)) > 500_000:
            added.append(write_part(table.folder, found))
            found = []
    if sum(map(len, found)):
        added.append(write_part(table.folder, found))
    table.commit(REJECTS, added, {"faults": state["faults"], "arrivals": state["arrivals"]})
