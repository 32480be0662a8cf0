"""The pipeline, as programs and commands use it."""

import atexit
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from gapweave.config import Config, load_config, parse_config
from gapweave.config.base import SECOND
from gapweave.errors import GapweaveError, StoreBusyError
from gapweave.execution import Executor
from gapweave.health.checkup import keep_checkup
from gapweave.ingest import COMMIT_SECONDS, Ingestion
from gapweave.progress import Progress, no_progress
from gapweave.pushing import PushSession
from gapweave.recluster import ReclusterResult, recluster
from gapweave.store import Store
from gapweave.store.maintenance import MaintenanceResult, maintain
from gapweave.store.rows import fused_schema
from gapweave.timer import every

_POLL_SECONDS = 0.1
_MAINTENANCE_SECONDS = 3_600


@dataclass(frozen=True)
class IngestResult:
    ledger: dict[str, int]  # of this call
    rows: int  # closed by the live pass
    notices: list[str]
    held_back: list[str]  # files whose last line has no line end yet


def _never() -> bool:
    return False


class Pipeline:
    """A config's sources, passes and store. Use it in a `with` block: leaving commits all that was pushed.

    Its methods are safe from several threads. The first `push` takes the store's ingest lock until `close`.
    """

    def __init__(
        self,
        config: Config,
        *,
        executor: Executor | None = None,
        clock: Callable[[], float] = time.time,
        progress: Progress = no_progress,
        passwords: Mapping[str, str] | None = None,
    ) -> None:
        self.config = config
        self._executor, self._clock, self._progress = executor or Executor(), clock, progress
        self._passwords = passwords or {}
        self._mutex, self._reclustering = threading.RLock(), threading.Lock()
        self._ingestion: Ingestion | None = None
        self._session: PushSession | None = None
        self._timers, self._held = ExitStack(), ExitStack()
        self._users = 0
        Store(config.store_location)  # a newer format is refused at once

    @classmethod
    def from_config(cls, config: str | Path | Mapping[str, Any], **options: Any) -> Self:
        """From a TOML file, or from the same settings as a dict."""
        return cls(parse_config(config) if isinstance(config, Mapping) else load_config(config), **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            with suppress(GapweaveError):  # the caller's own error matters more
                self.close()

    def close(self) -> None:
        """Commit all that was pushed, and free the store."""
        self._timers.close()
        with self._mutex:
            if session := self._session:
                self._session = None
                with self._held:
                    session.commit()
                session.pushes.require_a_good_record()

    def push(self, records: Any, source: str | None = None) -> pa.Table:
        """Take a dict, dicts, or an Arrow, pandas or Polars frame. Gives the newly closed rows."""
        with self._mutex:
            return (self._session or self._start_session()).push(records, source)

    def flush(self) -> pa.Table:
        """The closed rows that `push` has not given yet."""
        with self._mutex:
            return self._session.flush() if self._session else fused_schema([], []).empty_table()

    def commit(self) -> None:
        """Make all that was pushed durable, and its closed rows readable."""
        with self._mutex:
            if self._session:
                self._session.commit()

    def tick(self) -> None:
        """Commit, closing windows by the clock if all is idle. Once pushing has begun, a timer does this."""
        with self._mutex:
            if self._session:
                self._session.tick()

    def _start_session(self) -> PushSession:
        self._session = PushSession(self.config, self._held.enter_context(self._ingesting()), self._clock)
        self._timers.enter_context(every(COMMIT_SECONDS, self.tick, "commit"))
        self._timers.enter_context(every(_MAINTENANCE_SECONDS, self._maintain_if_free, "maintenance"))
        atexit.register(self.close)
        self._held.callback(atexit.unregister, self.close)
        return self._session

    @contextmanager
    def _ingesting(self) -> Iterator[Ingestion]:
        """The one writer, opened by its first user and closed by its last."""
        with self._mutex:
            ingestion = self._ingestion = self._ingestion or Ingestion(
                self.config, self._executor, self._clock, self._progress, self._passwords
            )
            self._users += 1
        try:
            yield ingestion
        finally:
            with self._mutex:
                self._users -= 1
                if not self._users:
                    self._ingestion = None
                    ingestion.close()

    def ingest(self, final: bool = False, stop: threading.Event | None = None) -> IngestResult:
        """Read what is new, and pass closed windows through the live pass.

        With `final`, a last line with no line end is taken too, if it parses.
        """
        stopped = stop.is_set if stop else _never
        with self._mutex, self._ingesting() as ingestion:
            self.commit()
            tally = _tally(ingestion)
            found = ingestion.read_files(final=final, following=False, stopped=stopped)
            if not (ingestion.drain_brokers(stopped) or found or final or stopped()):
                ingestion.intake.close_if_idle()
            ingestion.look_for_a_model()
            ingestion.catch_up(stopped)
            return tally()

    def recluster(self) -> ReclusterResult:
        """Settle all that is new or was changed by late records, open windows too."""
        session = self._session
        with session.keeping_the_caller_waiting() if session else nullcontext():
            self.commit()
            store = Store(self.config.store_location)
            if not store.exists:
                return ReclusterResult()
            with self._reclustering, store.lock("recluster"):
                result = recluster(self.config, store, self._executor, self._progress, self._clock())
                if result.rows:
                    keep_checkup(store, self._clock())
        with self._mutex:
            if self._ingestion:
                self._ingestion.look_for_a_model()
        return result

    def run(self) -> tuple[IngestResult, ReclusterResult]:
        """Both passes: afterwards everything that was read is settled."""
        return self.ingest(final=True), self.recluster()

    def follow(self, stop: threading.Event, recluster: bool = False) -> IngestResult:
        """Ingest until `stop` is set. With `recluster`, also settle in the background and at the end."""
        with self._ingesting() as ingestion, ExitStack() as timers:
            tally = _tally(ingestion)
            timers.enter_context(every(_MAINTENANCE_SECONDS, self._maintain_if_free, "maintenance"))
            self._follow_once(ingestion, stop)
            if recluster:
                seconds = self.config.recluster.every / SECOND
                timers.enter_context(every(seconds, self.recluster, "recluster", at_once=True))
            while not stop.is_set():
                began = time.monotonic()
                self._follow_once(ingestion, stop)
                stop.wait(began + _POLL_SECONDS - time.monotonic())
            timers.close()
            with self._mutex:
                if recluster:
                    ingestion.read_files(final=True, following=True, stopped=_never)
                ingestion.catch_up(_never if recluster else stop.is_set)
            if recluster:
                self.recluster()
            return tally()

    def _follow_once(self, ingestion: Ingestion, stop: threading.Event) -> None:
        with self._mutex:
            found = ingestion.read_files(final=False, following=True, stopped=stop.is_set)
            found |= ingestion.read_brokers()
            if ingestion.commit_is_due:
                if not found and not stop.is_set():
                    ingestion.intake.close_if_idle()
                ingestion.look_for_a_model()
                ingestion.catch_up(stop.is_set)

    def maintain(self) -> MaintenanceResult:
        """Join small files, apply `retention`, and delete files and snapshots that nothing needs."""
        store = Store(self.config.store_location)
        return maintain(store, self.config.retention, self._clock()) if store.exists else MaintenanceResult()

    def _maintain_if_free(self) -> None:
        with suppress(StoreBusyError):
            self.maintain()
        with self._mutex:
            if self._ingestion:
                self._ingestion.refresh()

    def rebuild(self) -> ReclusterResult:
        """Recompute `settled` and `live` from the readings, under this config's window and units."""
        from gapweave.intake.rebuild import start_generation

        self.close()
        store = Store(self.config.store_location).require()
        with self._mutex:
            with store.lock("ingest"), store.lock("recluster"), store.lock("maintenance"):
                start_generation(self.config, store, self._clock())
            result = self.recluster()
            with self._ingesting() as ingestion:
                ingestion.catch_up(_never)
        return result


def _tally(ingestion: Ingestion) -> Callable[[], IngestResult]:
    """A function that gives what the ingestion has done since now."""
    intake = ingestion.intake
    ledger, rows, notices = intake.taken, ingestion.rows, len(intake.new_notices)
    return lambda: IngestResult(
        {name: count - ledger[name] for name, count in intake.taken.items()},
        ingestion.rows - rows,
        intake.new_notices[notices:],
        intake.state.held_back,
    )
