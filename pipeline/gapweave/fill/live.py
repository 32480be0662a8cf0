"""Filling rows as they close, from the past and the present window only."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gapweave._kernels.fill_learner import predict
from gapweave._kernels.fill_stream import Wiring
from gapweave.arrow import LATEST, writable
from gapweave.fill.channels import channels_of, fold, unfold_all
from gapweave.fill.domain import Domain
from gapweave.fill.intervals import classify, unfilled
from gapweave.fill.live_fit import fit_live_model
from gapweave.fill.live_model import LiveModels
from gapweave.fill.tracker import Gaps, Tracker
from gapweave.panel import Arrays, Field, Fills, Floats, Ints, Panel

__all__ = ["LiveFiller", "fit_live_model"]

_CELLS_AT_ONCE = 1 << 19
_STEPS_TO_REACH = 2.3  # 90% of Laplace errors lie within this many mean absolute errors


class LiveFiller:
    """Fills a stream of whole windows. The result does not depend on how they are cut into calls.

    Rows come in time order. Between calls, entities and fields may only be added at the end.
    """

    def __init__(self, step: int, max_gap: int | None = None) -> None:
        self._step, self._max_gap = step, LATEST if max_gap is None else max_gap
        self._tracker = Tracker()
        self._negative_since: Ints = np.empty(0, np.int64)  # by field
        self.adopt([])

    def adopt(self, models: Sequence[Arrays]) -> None:
        """Fill with these models from now on. Series that they do not know carry their last value."""
        self._models = LiveModels(models)
        self._wire([], [])

    def snapshot(self) -> Arrays:
        """The state, without the models: adopt them again after `restore`."""
        signed = np.flatnonzero(self._negative_since < LATEST).max(initial=-1) + 1
        return {**self._tracker.snapshot(), "negative_since": self._negative_since[:signed].copy()}

    def restore(self, arrays: Arrays) -> None:
        self._tracker.restore(arrays)
        self._negative_since = arrays["negative_since"].copy()

    def fill(self, panel: Panel) -> Fills:
        fills = unfilled(panel.values)
        if not panel.values.size:
            return fills
        if (len(panel.entities), len(panel.fields)) != (len(self._wiring.series), len(self._channels)):
            self._wire(panel.entities, panel.fields)
        cuts = [0, len(panel)]
        if panel.values.size > _CELLS_AT_ONCE:
            moments = panel.time[:: max(_CELLS_AT_ONCE // len(panel.fields), 1)]
            cuts = [*np.unique(np.searchsorted(panel.time, moments)).tolist(), len(panel)]
        for first, end in pairwise(cuts):
            self._fill(panel.take(slice(first, end)), Fills(*(array[first:end] for array in fills)))
        return fills

    def _wire(self, entities: Sequence[str], fields: Sequence[Field]) -> None:
        self._wiring: Wiring = self._models.wiring(entities, fields)
        self._channels = channels_of(fields)
        self._field_of = np.repeat(
            np.arange(len(fields)), [len(channels) for channels in self._channels] or 0
        )

    def _fill(self, panel: Panel, out: Fills) -> None:
        self._note_signs(panel)
        values = writable(unfold_all(panel.fields, out.values))
        gaps = self._tracker.follow(
            self._wiring, writable(panel.entity), writable(panel.time), values, np.isnan(values)
        )
        if not len(gaps.row):
            return
        value, doubt, factor = self._estimate(gaps)
        field = self._field_of[gaps.channel]
        # Gaps are grouped by field, and by whether it had been negative by then.
        group = 2 * field + (panel.time[gaps.row] >= self._negative_since[field])
        near = np.flatnonzero(gaps.elapsed <= self._max_gap)
        order = near[np.argsort(group[near].astype(np.int16), kind="stable")]
        counts = np.bincount(group[near])
        ends = np.cumsum(counts).tolist()
        for key in np.flatnonzero(counts).tolist():
            number, cells = key // 2, order[ends[key] - counts[key] : ends[key]]
            parts = cells.reshape(-1, len(self._channels[number])).T
            fill, reach = fold(panel.fields[number], value[parts], doubt[parts])
            domain = Domain.of(panel.fields[number], signed=bool(key % 2))
            fill, rows = domain.confine(fill), gaps.row[parts[0]]
            out.values[rows, number] = fill
            out.low[rows, number], out.high[rows, number] = domain.interval(fill, reach * factor[parts[0]])

    def _note_signs(self, panel: Panel) -> None:
        if (added := len(panel.fields) - len(self._negative_since)) > 0:
            self._negative_since = np.append(self._negative_since, np.full(added, LATEST))
        negative = (panel.values < 0) & (self._negative_since[: len(panel.fields)] == LATEST)
        if negative.any():
            fields = np.flatnonzero(negative.any(axis=0))
            self._negative_since[fields] = panel.time[negative[:, fields].argmax(axis=0)]

    def _estimate(self, gaps: Gaps) -> tuple[Floats, Floats, Floats]:
        """Each gap's value, its doubt, and the multiple of that which its interval reaches."""
        models, value = self._models, gaps.last.copy()
        # Without a model, doubt grows with the gap until it spans the series' usual roaming.
        growing = gaps.unit * np.sqrt(np.maximum(gaps.elapsed / self._step, 1))
        doubt = np.minimum(growing, np.maximum(gaps.unit, 1.5 * gaps.roam))
        doubt = np.where(np.isnan(doubt), np.abs(gaps.last) / _STEPS_TO_REACH, doubt)
        factor = np.full(len(value), _STEPS_TO_REACH)
        if models.learners and len(gaps.examples):
            known = np.flatnonzero(gaps.series >= 0)
            series, last, unit = gaps.series[known], gaps.last[known], gaps.unit[known]
            learner = self._wiring.learner[series]
            correction, expected = predict(models.learners, learner, gaps.examples)
            fill = np.where(models.carries_last[series], last, last + unit * correction)
            value[known] = np.where(models.binary[learner] & ((last == 0) | (last == 1)), fill > 0.5, fill)
            doubt[known] = unit * expected
            factor[known] = models.factors[
                learner, classify(gaps.elapsed[known] / self._wiring.step[learner])
            ]
        return value, doubt, factor
