"""An ingest: sources into readings, closed windows through the live pass, and the order of a commit."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import pyarrow as pa

from gapweave.config import Config
from gapweave.errors import ConfigError, InputError, StoreBusyError
from gapweave.execution import Executor
from gapweave.intake import Intake
from gapweave.intake.refusals import once_one_is_good, unless_renamed
from gapweave.merge.windows import Rows
from gapweave.progress import Progress
from gapweave.sources.files import FileSource
from gapweave.sources.records import Records
from gapweave.store import Store
from gapweave.store.maintenance import compact
from gapweave.store.readings import derive_rejects
from gapweave.stream import LivePass, Span

if TYPE_CHECKING:
    from gapweave.sources.mqtt import Subscription

COMMIT_SECONDS = 0.5
_COMMIT_BYTES = 128_000_000
_POLL_MESSAGES = 20_000
_REJECTS_AT_THE_START = 100  # that a followed file may begin with
_COMMITS_BETWEEN_COMPACTIONS = 200


class Ingestion:
    """The one writer of `readings`, `rejects` and `live`. It holds the store's ingest lock until closed."""

    def __init__(
        self,
        config: Config,
        executor: Executor,
        clock: Callable[[], float],
        progress: Progress,
        passwords: Mapping[str, str],
    ) -> None:
        self._config, self._executor, self._progress = config, executor, progress
        self._clock, self._passwords = clock, passwords
        self.store = Store(config.store_location)
        with ExitStack() as held:
            held.enter_context(self.store.lock("ingest"))
            self.store.create()
            self.intake = Intake(config, self.store, clock)
            self._held = held.pop_all()
        self._files = {s.name: FileSource(config, s, self.intake.catalog) for s in config.sources if s.path}
        self._subscriptions: list[Subscription] | None = None
        self._committed_at, self._commits = time.monotonic(), 0
        self._pass: LivePass | None = None
        self.rows = 0  # closed since this was opened

    @property
    def _live(self) -> LivePass:
        if self._pass is None:
            self._pass = LivePass(self._config, self.store, self.intake.state, self.intake.readings.view())
        return self._pass

    def close(self) -> None:
        self._held.close()

    def read_files(self, *, final: bool, following: bool, stopped: Callable[[], bool]) -> bool:
        """Take what is new in every file as one delivery. Says whether there was anything."""
        errors, found, read = [], False, 0
        total = 0 if following else self._bytes_pending()

        def take(batches: Iterator[Records], source: FileSource) -> None:
            """As much as one commit holds."""
            for records in batches:
                self.intake.take(records)
                if total:
                    self._progress("read", read + source.bytes_read, total)
                if self.buffer_is_full or stopped():
                    self.commit()
                    return

        for name, source in self._files.items():
            try:
                batches = self._batches(name, final, following)
                while not stopped() and (first := next(batches, None)) is not None:
                    found = True
                    self._executor.step("read", partial(take, chain([first], batches), source))
            except (ConfigError, InputError) as error:
                errors.append(error)
            read += source.bytes_read
        self.intake.hold_back([file for source in self._files.values() for file in source.held_back])
        # One broken source does not hold up a running fleet. On a new store, all wait until it is put right.
        if not stopped() and (not errors or self.store.live.state):
            self.intake.end_delivery()
        if errors:
            self.catch_up(stopped)
            raise errors[0]
        return found

    def _bytes_pending(self) -> int:
        positions = self.intake.state.positions
        return sum(source.pending_bytes(positions.get(name, {})) for name, source in self._files.items())

    def _batches(self, name: str, final: bool, following: bool) -> Iterator[Records]:
        state = self.intake.state
        positions = dict(state.positions.get(name, {}))
        batches = self._files[name].read(
            positions, final=final, executor=self._executor, missing_ok=following
        )
        if state.accepted.get(name):
            return batches
        if former := frozenset(state.accepted) - {source.name for source in self._config.sources}:
            moved = {
                file: old for old in former for file in self._files[name].read_before(state.positions[old])
            }
            batches = unless_renamed(batches, self.intake.readings.view(), former, moved)
        return once_one_is_good(batches, _REJECTS_AT_THE_START if following else 0)

    def read_brokers(self) -> bool:
        """Take the messages that are waiting, each as a delivery of its own. Says whether there were any."""
        found = False
        for broker in self._brokers():
            try:
                for records in broker.poll(_POLL_MESSAGES):
                    self._executor.step(
                        "read", partial(self.intake.take_deliveries, [(records, records.line)])
                    )
                    found = True
            except BaseException:
                broker.give_back()  # or a later commit would acknowledge what was never taken
                raise
        return found

    def drain_brokers(self, stopped: Callable[[], bool]) -> bool:
        found, waiting = False, self._brokers()
        while not stopped() and (waiting := [broker for broker in waiting if not broker.drained()]):
            if self.read_brokers():
                found = True
                self.commit()
            else:
                time.sleep(0.02)
        return found

    def _brokers(self) -> "list[Subscription]":
        if self._subscriptions is None:
            self._subscriptions = []
            for source in (source for source in self._config.sources if source.mqtt):
                from gapweave.sources.mqtt import Subscription

                password, catalog = self._passwords.get(source.name), self.intake.catalog
                broker = Subscription(
                    self._config, source, catalog, self._clock, password=password, store_id=self.store.id
                )
                self._subscriptions.append(self._held.enter_context(closing(broker)))
                broker.start()
        return self._subscriptions

    def _due_spans(self) -> list[Span]:
        state = self.intake.state
        if state.frontier <= self._live.frontier:
            return []
        self._live.hand_over()
        return self._live.spans(state, self.intake.readings.view(), state.frontier)

    def close_windows(self) -> list[pa.Table]:
        """The live rows of the windows that have closed. Nothing is committed."""
        return [self._advance(span, span.rows()) for span in self._due_spans()]

    def _advance(self, span: Span, merged: Rows) -> pa.Table:
        # If this is interrupted, the half-changed pass is dropped, and made anew from its snapshot.
        live, self._pass = self._live, None
        rows = live.advance(span, merged)
        self._pass = live
        self.rows += len(rows)
        self.intake.readings.release(span.end - self._config.window)
        return rows

    def catch_up(self, stopped: Callable[[], bool]) -> None:
        """Commit, then take a backlog of closed windows through the live pass, and commit that."""
        self.commit()
        spans = self._due_spans()
        merged = self._executor.map(Span.rows, spans)
        for count, span in enumerate(spans, 1):
            if stopped():
                break
            rows = self._executor.step("merge", partial(next, merged))
            self._executor.step("cluster", partial(self._advance, span, rows))
            if self._live.pending_bytes > _COMMIT_BYTES:
                self.commit()
            self._progress("cluster", count, len(spans))
        self.commit()

    @property
    def buffer_is_full(self) -> bool:
        return self.intake.readings.pending_bytes > _COMMIT_BYTES

    @property
    def commit_is_due(self) -> bool:
        return self.buffer_is_full or time.monotonic() - self._committed_at >= COMMIT_SECONDS

    def commit(self) -> None:
        """Each step can be redone from the one before, so a kill anywhere loses and repeats nothing."""
        wrote = self.intake.commit()  # 1. readings, with the positions of their sources
        for broker in self._subscriptions or []:
            broker.acknowledge()  # 2. only now may a broker forget its messages
        derive_rejects(self.store)  # 3.
        if self._pass:
            self._pass.commit(self.intake.state)  # 4. rows, with the snapshot of the models that made them
        self._committed_at = time.monotonic()
        self._commits += wrote
        if wrote and self._commits % _COMMITS_BETWEEN_COMPACTIONS == 0:
            self._compact()

    def look_for_a_model(self) -> None:
        self.store.settled.refresh()

    def refresh(self) -> None:
        """See the files that maintenance has joined, before it deletes the old ones."""
        for table in (self.store.readings, self.store.rejected, self.store.live):
            table.refresh()

    def _compact(self) -> None:
        with suppress(StoreBusyError), self.store.lock("maintenance"):
            self.refresh()
            for table in (self.store.readings, self.store.rejected, self.store.live):
                compact(table)
