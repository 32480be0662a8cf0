"""One Delta table, whose every commit also carries its writer's state."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import orjson
import pyarrow as pa
from deltalake import DeltaTable, Schema
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, CommitProperties, RemoveAction, Transaction

from gapweave.arrow import EARLIEST, LATEST, micros, plain
from gapweave.errors import StoreBusyError, StoreError
from gapweave.store.folder import Folder
from gapweave.store.parts import Part, View
from gapweave.store.patches import changes, patch

_WRITER = "gapweave"
_LOG_COMMITS = 2_000  # every commit lists the log, so it is bounded by count and not by age
_RETRIES = 3
_SMALL_STATE, _MOST_PATCHED = 8_000, 100  # characters, commits
_SETTINGS = {
    # The log holds the writer's state, so `tidy` alone decides when old entries may go.
    "delta.enableExpiredLogCleanup": "false",
    "delta.dataSkippingNumIndexedCols": "4",
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class _Base(NamedTuple):
    """A commit that holds the whole state."""

    sequence: int
    version: int  # of the table; at most this commit's
    state: str


class Table:
    """The table as of the moment it was opened, or last committed to through this object."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._delta: DeltaTable | None = None
        self._parts: list[Part] | None = None
        self._sequence = 0  # of commits with state
        self._base = _Base(0, 0, "{}")
        self.state: dict[str, Any] = {}
        self.refresh()

    def refresh(self) -> None:
        """Catch up with what other processes have committed."""
        with self._reporting():
            if self._delta is not None:
                self._delta.update_incremental()
            else:
                try:
                    self._delta = DeltaTable(self.folder.location)
                except TableNotFoundError:
                    return
            self._parts = None
            if (sequence := self._delta.transaction_version(_WRITER) or 0) != self._sequence:
                self._load_state(self._delta, sequence)

    def _load_state(self, delta: DeltaTable, sequence: int) -> None:
        wanted, patches = sequence, []
        for entry in delta.history():
            if entry.get("gapweave.sequence") != wanted:
                continue
            if "gapweave.base" in entry:
                wanted, patches = entry["gapweave.base"], orjson.loads(entry["gapweave.patches"])
                continue
            self._base = _Base(wanted, entry["version"], entry["gapweave.state"])
            self.state, self._sequence = orjson.loads(self._base.state), sequence
            patch(self.state, patches)
            return
        raise StoreError(f"The log of {self.folder.location} has lost its last commit. Restore a backup.")

    @property
    def parts(self) -> list[Part]:
        if self._parts is None:
            self._parts = [] if self._delta is None else _parts_of(self._delta)
        return self._parts

    def view(self) -> View:
        return View(self.folder, self.parts)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([] if self._delta is None else self._delta.schema().to_arrow())

    def commit(
        self,
        schema: pa.Schema,
        added: Sequence[Part],
        state: dict[str, Any] | None,
        removed: Sequence[Part] = (),
        *,
        same_rows: bool = False,
    ) -> None:
        """Add and remove files, and save `state`, all at once. Maintenance gives no state."""
        now, new_rows = int(time.time() * 1000), not same_rows
        actions: list[AddAction | RemoveAction] = [
            *(AddAction(str(part.name), part.size, {}, now, new_rows, _statistics(part)) for part in added),
            *(RemoveAction(str(part.name), new_rows, now) for part in removed),
        ]
        with self._reporting():
            if state is None:
                delta = self._land(plain(schema), actions, None)
            else:
                version = 0 if self._delta is None else self._delta.version()
                whole = _Base(self._sequence + 1, version, orjson.dumps(state).decode())
                base, entry = self._entry(whole)
                transactions = [Transaction(_WRITER, whole.sequence)]
                delta = self._land(plain(schema), actions, CommitProperties(entry, None, transactions))
                self.state, self._sequence, self._base = orjson.loads(whole.state), whole.sequence, base
            gone = {part.name for part in removed}
            if self._parts is not None:
                self._parts = [part for part in self._parts if part.name not in gone]
                self._parts += [replace(part, cached=()) for part in added]
            delta.update_incremental()

    def _entry(self, new: _Base) -> tuple[_Base, dict[str, Any]]:
        """A state that lists many files is logged as patches to a recent whole one."""
        base, entry = self._base, {"gapweave.sequence": new.sequence}
        if new.sequence - base.sequence < _MOST_PATCHED and len(new.state) > _SMALL_STATE:
            patches = orjson.dumps(list(changes(orjson.loads(base.state), orjson.loads(new.state)))).decode()
            if len(patches) < len(new.state) // 2:
                return base, {**entry, "gapweave.base": base.sequence, "gapweave.patches": patches}
        return new, {**entry, "gapweave.state": new.state}

    def _land(
        self, schema: pa.Schema, actions: list[AddAction | RemoveAction], writer: CommitProperties | None
    ) -> DeltaTable:
        retries = _RETRIES if writer else 0
        while True:
            try:
                delta = self._widened(schema)
                # Delta refuses a writer that is racing this one, but not one that has already won.
                if writer and (delta.transaction_version(_WRITER) or 0) != self._sequence:
                    raise CommitFailedError
                delta.create_write_transaction(actions, "append", delta.schema(), commit_properties=writer)
                return delta
            except CommitFailedError:
                if not retries or self._delta is None:
                    raise
                # The conflict may be with maintenance, which leaves the writer's sequence as it was.
                retries, self._parts = retries - 1, None
                self._delta.update_incremental()

    def _widened(self, schema: pa.Schema) -> DeltaTable:
        if self._delta is None:
            self._delta = DeltaTable.create(self.folder.location, schema, "ignore", configuration=_SETTINGS)
        known = set(self.schema.names)
        if new := [column for column in schema if column.name not in known]:
            self._delta.alter.add_columns(Schema.from_arrow(pa.schema(new)).fields)
        return self._delta

    def tidy(self, keep_hours: int) -> int:
        """Delete files that no reader has needed for `keep_hours`, and old log entries. Counts the files."""
        if self._delta is None:
            return 0
        with self._reporting():
            deleted = self._delta.vacuum(keep_hours, False, enforce_retention_duration=False, full=True)
        self._trim_log(min(self._delta.version() - _LOG_COMMITS, self._base.version))
        return len(deleted)

    def _trim_log(self, oldest_needed: int) -> None:
        """Delete what comes before the last checkpoint that this version can be read from."""
        log = self.folder / "_delta_log"
        names = sorted(name for file in log.entries() if (name := file.base_name)[:20].isdigit())
        checkpoints = [int(name[:20]) for name in names if name.endswith(".checkpoint.parquet")]
        kept = max((version for version in checkpoints if version <= oldest_needed), default=0)
        for name in names:
            if int(name[:20]) < kept:
                log.delete(name)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except CommitFailedError as error:
            raise StoreBusyError(
                f"Could not commit to {self.folder.location}: {str(error) or 'another writer came first'}. "
                "Only one ingest and one recluster may run on a store at a time."
            ) from error
        except DeltaError as error:
            raise StoreError(f"Cannot use {self.folder.location}: {error}") from error


def _statistics(part: Part) -> str:
    least: dict[str, Any] = {}
    most: dict[str, Any] = {}
    if part.first <= part.last:
        # Delta's statistics are truncated to milliseconds.
        for bounds, moment in ((least, part.first), (most, part.last)):
            text = (_EPOCH + timedelta(microseconds=moment)).isoformat(timespec="milliseconds")
            bounds["time"] = text.replace("+00:00", "Z")
    if part.last_arrival >= 0:
        most["_arrival"] = part.last_arrival
    return orjson.dumps({"numRecords": part.rows, "minValues": least, "maxValues": most}).decode()


def _parts_of(delta: DeltaTable) -> list[Part]:
    actions = pa.table(delta.get_add_actions(flatten=True))
    if not len(actions):
        return []

    def bound(name: str, absent: int, slack: int = 0) -> list[int]:
        if name not in actions.schema.names:
            return [absent] * len(actions)
        return [value + slack if value >= EARLIEST else absent for value in micros(actions[name]).tolist()]

    columns = zip(
        actions["path"].to_pylist(),
        actions["num_records"].to_pylist(),
        actions["size_bytes"].to_pylist(),
        bound("min.time", LATEST),
        bound("max.time", EARLIEST, 999),
        bound("max._arrival", -1),
        strict=True,
    )
    return sorted((Part(*values) for values in columns), key=lambda part: (part.last_arrival, part.first))
