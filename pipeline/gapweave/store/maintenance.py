"""Keeping a store small and quick. It is safe beside an ingest and beside readers."""

import time
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from gapweave.arrow import EARLIEST
from gapweave.config.base import SECOND
from gapweave.errors import StoreBusyError
from gapweave.store.parts import Selection
from gapweave.store.rewrite import compacted, cut_out
from gapweave.store.store import Store
from gapweave.store.table import Table

KEEP_HOURS = 24  # that a replaced file stays, for readers that began before
_MODEL_HOURS = 7 * 24


@dataclass
class MaintenanceResult:
    compacted: int = 0  # files
    deleted: int = 0  # files that nothing refers to
    expired: int = 0  # rows past retention, in all tables


def maintain(
    store: Store, retention: int | None, now: float, keep_hours: int = KEEP_HOURS
) -> MaintenanceResult:
    result = MaintenanceResult()
    with store.lock("maintenance"):
        cutoff = EARLIEST if retention is None else _cutoff(store, retention, now)
        for table in (store.readings, store.rejected, store.live):
            _maintain(table, cutoff, keep_hours, result)
        # A recluster removes files too. If one is running, its table waits for the next time.
        with suppress(StoreBusyError), store.lock("recluster"):
            store.settled.refresh()
            _maintain(store.settled, cutoff, keep_hours, result)
        result.deleted += _delete_old_snapshots(store, keep_hours)
    return result


def _cutoff(store: Store, retention: int, now: float) -> int:
    """Counted back from the stream's own present, and never past a reading that a pass has yet to take."""
    settled, live = store.settled.state, store.live.state
    if (
        not settled
        or not live
        or not settled["generation"] == live["generation"] == store.intake_state()["generation"]
    ):
        return EARLIEST
    cutoff: int = min(settled["frontier"], live["frontier"], round(now * SECOND)) - retention
    return cutoff - cutoff % int(settled["window"])


def _maintain(table: Table, cutoff: int, keep_hours: int, result: MaintenanceResult) -> None:
    # A writer that adds a field at the same moment wins, and this waits for the next time.
    with suppress(StoreBusyError):
        if cutoff > EARLIEST and table.view().only(Selection(end=cutoff)).parts:
            added, removed = cut_out(table.view(), [(EARLIEST, cutoff)])
            table.commit(pa.schema([]), added, None, removed)
            result.expired += sum(part.rows for part in removed) - sum(part.rows for part in added)
        result.compacted += compact(table)
    result.deleted += table.tidy(keep_hours)


def compact(table: Table) -> int:
    """Join small files, and count them. The caller holds the store's maintenance lock."""
    added, removed = compacted(table.view(), len(table.schema))
    if removed:
        table.commit(pa.schema([]), added, None, removed, same_rows=True)
    return len(removed)


def _delete_old_snapshots(store: Store, keep_hours: int) -> int:
    live = store.live.state
    named = {
        *store.intake_state().get("snapshots", []),
        *store.settled.state.get("models", []),
        *live.get("snapshots", []),
        *(handover["model"] for handover in live.get("handovers", [])[-2:]),
    }
    old = [
        file.base_name
        for file in store.snapshots.folder.entries()
        if file.is_file
        and file.base_name not in named
        and time.time() - file.mtime.timestamp()
        > 3_600 * (_MODEL_HOURS if "model" in file.base_name else keep_hours)
    ]
    for name in old:
        store.snapshots.folder.delete(name)
    return len(old)
