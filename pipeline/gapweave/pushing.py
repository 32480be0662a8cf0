"""A session of pushes: from records to the rows that they close."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from gapweave.config import Config
from gapweave.ingest import Ingestion
from gapweave.intake.pushes import Pushes
from gapweave.store.rows import fused_schema, present


class PushSession:
    """The caller keeps threads out of each other's way."""

    def __init__(self, config: Config, ingestion: Ingestion, clock: Callable[[], float]) -> None:
        self._ingestion = ingestion
        self.pushes = Pushes(config, ingestion.intake, clock)
        self.keeping_the_caller_waiting = ingestion.intake.keeping_the_caller_waiting
        self._closed: list[pa.Table] = []
        self._no_rows = fused_schema([], []).empty_table()
        self._field_count = 0
        self._failure: Exception | None = None

    def push(self, records: Any, source: str | None) -> pa.Table:
        if self._failure:
            failure, self._failure = self._failure, None
            raise failure
        if self.pushes.add(records, source):
            with self.keeping_the_caller_waiting():
                self._collect()
                if self._ingestion.buffer_is_full:
                    self._ingestion.commit()
        return self._hand_out() if self._closed else self._no_rows

    def flush(self) -> pa.Table:
        self.pushes.flush()
        self._collect()
        return self._hand_out()

    def commit(self) -> None:
        try:
            self.pushes.flush()
        finally:  # a refused push holds back no other
            self._ingestion.commit()
        self._collect()
        self._ingestion.commit()

    def tick(self) -> None:
        """A failure here is raised by the next push, which then takes nothing."""
        try:
            if not self.pushes.flush():
                self._ingestion.intake.close_if_idle()
            self._ingestion.look_for_a_model()
            self.commit()
        except Exception as error:
            self._failure = error

    def _collect(self) -> None:
        self._closed += [rows for rows in self._ingestion.close_windows() if len(rows)]
        state = self._ingestion.intake.state
        if (count := len(state.numeric) + len(state.text)) != self._field_count:
            self._no_rows, self._field_count = fused_schema(state.numeric, state.text).empty_table(), count

    def _hand_out(self) -> pa.Table:
        closed, self._closed = self._closed, []
        return (
            pa.concat_tables(present(rows, self._no_rows.schema) for rows in closed)
            if closed
            else self._no_rows
        )
