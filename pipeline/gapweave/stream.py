"""The live pass: closed windows into labelled, filled rows, in order of time and entity."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gapweave.arrow import EARLIEST, micros
from gapweave.config import Config
from gapweave.fill.live import LiveFiller
from gapweave.intake import IntakeState
from gapweave.merge.silence import with_live_silence
from gapweave.merge.spans import Occupancy
from gapweave.merge.windows import Merge, Rows
from gapweave.panel import Arrays, Panel, nest, pack_json, unnest, unpack_json
from gapweave.regimes.live import LiveLabeller
from gapweave.regimes.model import RegimeModel
from gapweave.store import Store
from gapweave.store.appender import Appender
from gapweave.store.parts import Selection, View
from gapweave.store.rows import fused_rows, fused_schema
from gapweave.store.withdrawals import standing

_SPAN_CELLS = 1_000_000
_HANDOVERS_KEPT = 200

log = logging.getLogger("gapweave")


@dataclass(frozen=True)
class Span:
    """Closed windows with their readings. It pickles, so that it can be merged anywhere."""

    merge: Merge
    readings: View
    withdrawals: int
    start: int
    end: int

    def rows(self) -> Rows:
        groups = standing(
            self.readings, Selection(self.start, self.end), self.merge.columns, self.withdrawals
        )
        return self.merge.rows(groups, self.start, self.end)


class LivePass:
    """Its rows are a function of the readings and of where each published model was handed over."""

    def __init__(self, config: Config, store: Store, intake: IntakeState, readings: View) -> None:
        self._config, self._store, self._generation = config, store, intake.generation
        self._filler = LiveFiller(config.window, config.max_gap)
        self._labeller = LiveLabeller(config.cluster)
        self._entities: dict[str, int] = {}  # both numbered in the order first seen in a row
        self._fields: list[str] = []
        self._last_heard = np.zeros(0, np.int64)
        self._pending = Appender(store.live.folder)
        self.frontier, self.position = EARLIEST, 0  # the next window, and the rows so far
        self._handovers: list[dict[str, Any]] = []
        self._unsaved = False
        if self._is_current(store.live.state):
            self._resume(store.live.state, intake, readings)

    @property
    def pending_bytes(self) -> int:
        return self._pending.bytes

    def _is_current(self, state: dict[str, Any]) -> bool:
        return state.get("generation") == self._generation

    def _resume(self, saved: dict[str, Any], intake: IntakeState, readings: View) -> None:
        self._handovers = list(saved["handovers"])
        if (arrays := self._store.snapshots.newest_whole(saved["snapshots"])) is not None:
            self._restore(arrays)
        if self.frontier < saved["frontier"]:
            log.warning("The live pass's snapshot is damaged; rebuilding it from the readings.")
        # A hand-over is recorded when rows follow it, so a snapshot at its frontier does not hold it yet.
        due = [handover for handover in self._handovers if handover["frontier"] >= self.frontier]
        for handover in [*due, None]:
            for span in self.spans(intake, readings, handover["frontier"] if handover else saved["frontier"]):
                self._process(span, span.rows())
            if handover:
                self._adopt(handover["model"])

    def spans(self, intake: IntakeState, readings: View, end: int) -> list[Span]:
        """The windows from the frontier up to `end`, in pieces that fit in memory."""
        if end <= self.frontier:
            return []
        config, merge = self._config, intake.merge(self._config, late=False)
        readings = readings.only(Selection(self.frontier, end))
        budget = _SPAN_CELLS // max(len(intake.numeric), 8)
        entities = max(intake.entities, len(self._entities))
        edges = [(self.frontier, end)]
        if (end - self.frontier) // config.window * entities > budget:
            times = (micros(group["time"]) for group in readings.between(self.frontier, end, ["time"]))
            occupancy = Occupancy.of(times, config.window)
            edges = occupancy.cut(
                self.frontier, end, occupancy.most_rows(entities, config.max_silence), budget
            )
        return [Span(merge, readings.only(Selection(*edge)), intake.withdrawals, *edge) for edge in edges]

    def hand_over(self) -> None:
        """Use the newest published model from the next row on."""
        published = self._store.settled.state
        if not self._is_current(published) or not published["models"]:
            return
        name = published["models"][-1]
        if name not in [handover["model"] for handover in self._handovers[-1:]] and self._adopt(name):
            handover = {"model": name, "position": self.position, "frontier": self.frontier}
            self._handovers = [*self._handovers, handover][-_HANDOVERS_KEPT:]

    def _adopt(self, name: str, *, regimes: bool = True) -> bool:
        if (arrays := self._store.snapshots.load(name)) is None:
            return False
        if regimes:
            self._labeller.adopt(RegimeModel.from_arrays(unnest("regimes", arrays)))
        groups = sorted({key.partition(".")[0] for key in arrays if key.startswith("fill")})
        self._filler.adopt([unnest(group, arrays) for group in groups])
        return True

    def advance(self, span: Span, merged: Rows) -> pa.Table:
        """Fill and label the next span. Its rows are durable after `commit`."""
        rows = self._process(span, merged)
        self._unsaved = True
        if len(rows):
            self._pending.append(rows)
        return rows

    def _process(self, span: Span, merged: Rows) -> pa.Table:
        config = self._config
        rows = Rows(self._renumbered(merged.panel), merged.texts)
        heard = rows.panel
        rows = with_live_silence(
            rows, config.window, config.max_silence, self._last_heard, span.start, span.end
        )
        np.maximum.at(self._last_heard, heard.entity, heard.time)
        self.frontier, self.position = span.end, self.position + len(rows.panel)
        if not len(rows.panel):
            return fused_schema([], []).empty_table()
        fills = self._filler.fill(rows.panel)
        return fused_rows(
            "live", rows.panel, rows.texts, fills, self._labeller.label(rows.panel, fills.values)
        )

    def _renumbered(self, panel: Panel) -> Panel:
        """Number entities and fields by the row that first has them, whatever the cutting of the input."""
        if any(name not in self._entities for name in panel.entities):
            for code in np.argsort(np.unique(panel.entity, return_index=True)[1]).tolist():
                self._entities.setdefault(panel.entities[code], len(self._entities))
            unheard = np.full(len(self._entities) - len(self._last_heard), EARLIEST)
            self._last_heard = np.concatenate([self._last_heard, unheard])
        column = {field.name: index for index, field in enumerate(panel.fields)}
        seen = {name: ~np.isnan(panel.values[:, column[name]]) for name in column.keys() - set(self._fields)}
        self._fields += [
            name for _, name in sorted((s.argmax(), name) for name, s in seen.items() if s.any())
        ]
        return replace(
            panel,
            entities=list(self._entities),
            fields=[self._config.field(name) for name in self._fields],
            entity=np.array([self._entities[name] for name in panel.entities], np.int64)[panel.entity],
            values=panel.values.take([column[name] for name in self._fields], axis=1),
        )

    def commit(self, intake: IntakeState) -> None:
        """Call only once the readings behind these rows are committed."""
        if not self._unsaved:
            return
        table = self._store.live
        added = self._pending.files()
        earlier, stale = (
            table.state.get("snapshots", []),
            [] if self._is_current(table.state) else table.parts,
        )
        state = {"generation": self._generation, "frontier": self.frontier, "rows": self.position}
        keep = 2 if self._is_current(table.state) else 1
        with self._store.snapshots.rotating("live", self._snapshot(), earlier, keep) as names:
            saved = {**state, "handovers": self._handovers, "snapshots": names}
            table.commit(fused_schema(intake.numeric, intake.text), added, saved, stale)
        self._pending.clear()
        self._unsaved = False

    def _snapshot(self) -> Arrays:
        model = self._labeller.model()
        own = {
            "frontier": self.frontier,
            "position": self.position,
            "entities": list(self._entities),
            "fields": self._fields,
            "model": self._handovers[-1]["model"] if self._handovers else None,
        }
        return {
            "own": pack_json(own),
            "last_heard": self._last_heard,
            **nest("filler", self._filler.snapshot()),
            **nest("labeller", self._labeller.snapshot()),
            **nest("regimes", model.to_arrays() if model and not self._handovers else {}),
        }

    def _restore(self, arrays: Arrays) -> None:
        own = unpack_json(arrays["own"])
        self.frontier, self.position, self._fields = own["frontier"], own["position"], own["fields"]
        self._entities = {name: code for code, name in enumerate(own["entities"])}
        self._last_heard = arrays["last_heard"]
        self._filler.restore(unnest("filler", arrays))
        self._labeller.restore(unnest("labeller", arrays))
        if own["model"]:
            self._adopt(own["model"], regimes=False)
