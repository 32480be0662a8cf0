"""A store: four Delta tables, and the snapshots that their commits name."""

import hashlib
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from gapweave.arrow import TIME, conform, micros
from gapweave.errors import InputError, StoreBusyError, StoreError
from gapweave.panel import Arrays, Field, unnest
from gapweave.regimes.model import RegimeModel
from gapweave.store.folder import Folder
from gapweave.store.snapshots import Snapshots
from gapweave.store.table import Table
from gapweave.store.withdrawals import withdrawn_in

FORMAT = 1
LEDGER = ("read", "merged", "duplicate", "rejected", "late")
REJECTS = pa.schema(
    [
        ("_arrival", pa.int64()),
        ("time", TIME),
        *((name, pa.string()) for name in ("entity", "source", "origin")),
        ("line", pa.int64()),
        *((name, pa.string()) for name in ("field", "text", "reason")),
    ]
)
_MARKER = "gapweave.json"
_FOLDERS = ("readings", "rejects", "live", "settled", "state")


class Store:
    """Each table is opened when first used, and stays as it was then."""

    def __init__(self, location: str | Path) -> None:
        remote = "://" in str(location)
        self.folder = Folder(str(location) if remote else str(Path(location).expanduser().absolute()))
        self.snapshots = Snapshots(self.folder / "state")
        self.id = self._identify()  # empty until the store exists

    @property
    def exists(self) -> bool:
        return bool(self.id)

    def _identify(self) -> str:
        try:
            marker = orjson.loads(self.folder.read(_MARKER))
            found = marker["format"]
            newer = found > FORMAT
        except FileNotFoundError:
            return ""
        except (ValueError, KeyError, TypeError):
            raise StoreError(f"{self.folder.location}/{_MARKER} does not name a store format.") from None
        if newer:
            raise StoreError(
                f"The store {self.folder.location} has format {found}, and this gapweave knows only "
                f"format {FORMAT}. Upgrade gapweave; the store was not touched."
            )
        return str(marker.get("id") or self.folder.location)

    def create(self) -> None:
        if not self._identify():
            # Maintenance deletes what it does not know in these folders.
            if taken := [name for name in _FOLDERS if (self.folder / name).entries()]:
                raise StoreError(
                    f"{self.folder.location} is not a store, yet has a folder {taken[0]!r}. "
                    "Set `store` to a folder of its own."
                )
            with self.folder.create(_MARKER) as file:
                file.write(orjson.dumps({"format": FORMAT, "id": uuid.uuid4().hex}))
        self.id = self._identify()

    def require(self) -> "Store":
        if not self.exists:
            raise StoreError(f"There is no store at {self.folder.location}. `gapweave run CONFIG` makes one.")
        return self

    @cached_property
    def readings(self) -> Table:
        return Table(self.folder / "readings")

    @cached_property
    def rejected(self) -> Table:
        return Table(self.folder / "rejects")

    @cached_property
    def live(self) -> Table:
        return Table(self.folder / "live")

    @cached_property
    def settled(self) -> Table:
        return Table(self.folder / "settled")

    @contextmanager
    def lock(self, job: str) -> Iterator[None]:
        """Keep other processes from doing `job`. The system frees the lock if this one dies."""
        from filelock import FileLock, Timeout

        if self.folder.is_local:
            path = Path(self.folder.location, f"{job}.lock")
        else:
            digest = hashlib.sha256(self.folder.location.encode()).hexdigest()[:16]
            path = Path(tempfile.gettempdir(), f"gapweave-{digest}-{job}.lock")
        lock = FileLock(path, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise StoreBusyError(
                f"Another {job} is already running on {self.folder.location}. Wait for it, or stop it."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def intake_state(self) -> dict[str, Any]:
        """What the last commit of readings saved. See `gapweave.intake.IntakeState`."""
        return self.readings.state

    def ledger(self) -> dict[str, int]:
        return {**dict.fromkeys(LEDGER, 0), **self.intake_state().get("ledger", {})}

    def field_rules(self) -> list[Field]:
        """The numeric fields, with what the config last declared about them."""
        state = self.intake_state()
        declared = state["settings"]["fields"] if state else {}
        rules = [(name, declared.get(name, {})) for name in state.get("numeric", [])]
        return [
            Field(name, tuple(rule.get("range") or ()) or None, rule.get("circular")) for name, rule in rules
        ]

    def reject_counts(self) -> pa.Table:
        """The `count` of rejects for each `source`, `field` and `reason`, most first."""
        keys = ["source", "field", "reason"]
        counts = [group.group_by(keys).aggregate([([], "count_all")]) for group in self._reject_groups()]
        total = pa.concat_tables(counts).group_by(keys).aggregate([("count_all", "sum")])
        return total.rename_columns({"count_all_sum": "count"}).sort_by([("count", "descending")])

    def rejects(self) -> pa.Table:
        """Every rejected record (its `field` is null) and cell, in order of arrival."""
        return pa.concat_tables(self._reject_groups()).sort_by("_arrival")

    def _reject_groups(self) -> Iterator[pa.Table]:
        yield REJECTS.empty_table()
        withdrawn = withdrawn_in(self.readings.view()) if self.intake_state().get("withdrawals") else ()
        for group in self.rejected.view().scan():
            yield conform(group, REJECTS).filter(~np.isin(micros(group["_arrival"]), withdrawn))

    def published(self) -> Arrays | None:
        """The last recluster's model, with its parts under `regimes.`, `series.`, `fill0.`, `fill1.`, ..."""
        return self.snapshots.newest_whole(self.settled.state.get("models", []))

    def regimes(self) -> RegimeModel | None:
        """The newest model: the last published, or else the live pass's own."""
        arrays = self.published() or self.snapshots.newest_whole(self.live.state.get("snapshots", []))
        regimes = unnest("regimes", arrays or {})
        return RegimeModel.from_arrays(regimes) if regimes else None


def opened(store: Store | str | Path) -> Store:
    """The store that a user passed, which must exist."""
    if not isinstance(store, Store | str | Path):
        raise InputError(f"Expected a store's path, and got {type(store).__name__}.")
    return (store if isinstance(store, Store) else Store(store)).require()
