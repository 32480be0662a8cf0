"""Filling rows as they close, from the past and the present window only."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gapweave._kernels.fill_stream import Wiring, widen
from gapweave.arrow import LATEST, writable
from gapweave.fill.channels import fold, unfold_all
from gapweave.fill.domain import Domain
from gapweave.fill.intervals import COVERAGE, classify, unfilled
from gapweave.fill.learner import correct
from gapweave.fill.live_fit import fit_live_model
from gapweave.fill.live_model import LiveModels, nearest_levels
from gapweave.fill.tracker import Gaps, Tracker
from gapweave.panel import Arrays, Field, Fills, Floats, Ints, Panel

__all__ = ["LiveFiller", "fit_live_model"]

_CELLS_AT_ONCE = 1 << 17
_TRIALS = 1  # in each window and field
_STEPS_TO_REACH = 2.3  # 90% of Laplace errors lie within this many mean absolute errors


class LiveFiller:
    """Fills a stream of whole windows. The result does not depend on how they are cut into calls.

    Rows come in time order. Between calls, entities and fields may only be added at the end.
    """

    def __init__(self, step: int, max_gap: int | None = None) -> None:
        self._step, self._max_gap = step, LATEST if max_gap is None else max_gap
        self._tracker = Tracker()
        self._negative_since: Ints = np.empty(0, np.int64)  # by field
        self._caution: Floats = np.empty(0)  # by field, the logarithm of how much its intervals are widened
        self.adopt([])

    def adopt(self, models: Sequence[Arrays]) -> None:
        """Fill with these models from now on. Series that they do not know carry their last value."""
        self._models = LiveModels(models)
        self._wire([], [])

    def snapshot(self) -> Arrays:
        """The state, without the models: adopt them again after `restore`."""
        fields = np.flatnonzero((self._negative_since < LATEST) | (self._caution != 0)).max(initial=-1) + 1
        return {
            **self._tracker.snapshot(),
            "negative_since": self._negative_since[:fields].copy(),
            "caution": self._caution[:fields].copy(),
        }

    def restore(self, arrays: Arrays) -> None:
        self._tracker.restore(arrays)
        self._negative_since, self._caution = arrays["negative_since"].copy(), arrays["caution"].copy()

    def fill(self, panel: Panel) -> Fills:
        fills = unfilled(panel.values)
        if not panel.values.size:
            return fills
        if (len(panel.entities), len(panel.fields)) != (len(self._wiring.series), len(self._straight)):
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
        self._straight = np.array([field.circular is None for field in fields], np.bool_)
        self._circular: list[int] = np.flatnonzero(~self._straight).tolist()
        self._field_of = np.repeat(np.arange(len(fields)), 2 - self._straight)
        # For each field, before and after it has been negative.
        domains = [Domain.of(field, signed) for field in fields for signed in (False, True)]
        self._lows, self._highs = (
            np.array([one.low for one in domains]),
            np.array([one.high for one in domains]),
        )

    def _fill(self, panel: Panel, out: Fills) -> None:
        self._note_signs(panel)
        values = writable(unfold_all(panel.fields, out.values))
        gaps = self._tracker.follow(
            self._wiring, writable(panel.entity), writable(panel.time), values, np.isnan(values), _TRIALS
        )
        if not len(gaps.row):
            return
        value, doubt, factor = self._estimate(gaps)
        field, near = self._field_of[gaps.channel], gaps.elapsed <= self._max_gap
        # Each circular field goes by itself, and all the others together.
        for number in [-1, *self._circular]:
            chosen = field == number if number >= 0 else self._straight[field]
            cells = np.flatnonzero(chosen & near)
            fill, reach, period = value[cells], doubt[cells], None
            if number >= 0:
                parts, period = cells.reshape(-1, 2).T, panel.fields[number].circular
                cells, (fill, reach) = parts[0], fold(panel.fields[number], value[parts], doubt[parts])
            self._write(panel, out, gaps.row[cells], field[cells], fill, reach * factor[cells], period)

    def _write(
        self,
        panel: Panel,
        out: Fills,
        row: Ints,
        field: Ints,
        fill: Floats,
        reach: Floats,
        period: float | None,
    ) -> None:
        """Write the gaps' fills, and let the trials among them adjust the intervals that follow."""
        kind = 2 * field + (panel.time[row] >= self._negative_since[field])
        domain = Domain(self._lows[kind], self._highs[kind], period)
        cell = row * len(panel.fields) + field
        fill, truth = domain.confine(fill), out.values.take(cell)
        misses = np.abs(domain.difference(fill, truth)) / (reach + 1e-300)
        low, high = domain.interval(fill, reach * widen(misses, field, self._caution, COVERAGE))
        real = np.flatnonzero(np.isnan(truth))
        for array, column in zip(out, (fill, low, high), strict=True):
            array.put(cell[real], column[real])

    def _note_signs(self, panel: Panel) -> None:
        if (added := len(panel.fields) - len(self._negative_since)) > 0:
            self._negative_since = np.append(self._negative_since, np.full(added, LATEST))
            self._caution = np.append(self._caution, np.zeros(added))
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
            correction, expected = correct(models.learners, gaps.examples, learner)
            backwards = models.way[series] * correction < 0
            fill = np.where(models.carries_last[series] | backwards, last, last + unit * correction)
            few = np.flatnonzero(~np.isnan(models.levels[learner, 0]))
            few = few[(models.levels[learner[few]] == last[few, None]).any(axis=1)]
            fill[few] = nearest_levels(fill[few], models.levels[learner[few]])
            value[known] = fill
            doubt[known] = unit * expected
            factor[known] = models.factors[
                learner, classify(gaps.elapsed[known] / self._wiring.step[learner])
            ]
        return value, doubt, factor
