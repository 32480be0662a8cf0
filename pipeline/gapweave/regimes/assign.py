"""Putting rows into a model's regimes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from gapweave.cluster.drivers import ocs
from gapweave.cluster.drivers.fuzzy import FuzzyModel
from gapweave.cluster.drivers.rows import tiled, with_data
from gapweave.cluster.drivers.starts import distance_table
from gapweave.panel import Floats, Ints, Panel
from gapweave.regimes.model import RegimeModel

_FILL_WEIGHT = 0.25  # beside an observed cell's 1: a fill is often wrong just where the regime changes
_DORMANT_HANDICAP = (
    4.0  # on squared distance, so that a dormant regime takes no rows from an active neighbour
)


def nearest_regimes(
    model: RegimeModel, centres: Floats, observed: Floats, completed: Floats
) -> tuple[Ints, Floats]:
    """Each row's regime, as an index into the model's, and its membership of it. All is in features."""
    if not observed.size:
        squares = np.zeros((len(centres), len(observed)))
    else:
        squares = distance_table(tiled(observed), len(observed), centres) * (1 - _FILL_WEIGHT)
        squares += distance_table(tiled(completed), len(observed), centres) * _FILL_WEIGHT
        squares[~model.active] *= _DORMANT_HANDICAP
    index, least = squares.argmin(axis=0), squares.min(axis=0)
    odds = np.divide(least, squares, out=np.ones_like(squares), where=squares > 0) ** (
        1 / (model.fuzziness - 1)
    )
    membership = 1 / reduce(add, odds)  # in order, so that a row's sum does not depend on the call's size
    if (blank := squares.max(axis=0) == 0).any():
        index[blank], membership[blank] = model.shares.argmax(), model.shares.max()
    return index, membership


@dataclass(frozen=True)
class Statistics:
    """What some rows say of the active regimes. Those of several shards add with `+`."""

    step: ocs.Statistics
    rows: Floats  # in each regime of the model

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(self.step + other.step, self.rows + other.rows)


class Assignment:
    """Rows under one model. Each result is worked out when first asked for."""

    def __init__(self, model: RegimeModel, observed: Floats, completed: Floats) -> None:
        self._model, self._observed, self._completed = model, observed, completed
        self._fuzzy = FuzzyModel(
            model.centre_features[model.active], model.fuzziness, model.shares[model.active]
        )

    @cached_property
    def _nearest(self) -> tuple[Ints, Floats]:
        return nearest_regimes(self._model, self._model.centre_features, self._observed, self._completed)

    @property
    def cluster(self) -> Ints:
        """Regime ids. A row that lies at a dormant regime gets its id."""
        return self._model.ids[self._nearest[0]]

    @property
    def membership(self) -> Floats:
        return self._nearest[1]

    @cached_property
    def memberships(self) -> Floats:
        """Rows x active regimes, as OCS has them."""
        if not self._completed.size:
            return np.tile(self._model.shares[self._model.active], (len(self._completed), 1))
        return self._fuzzy.complete(self._completed).memberships

    @cached_property
    def statistics(self) -> Statistics:
        """From observed cells alone."""
        model, index = self._model, self._nearest[0]
        rows = with_data(self._observed[model.active[index]])
        nothing = ocs.Statistics(np.zeros_like(self._fuzzy.centres), np.zeros(model.k), 0.0)
        counts = np.bincount(index, minlength=len(model.ids)) * model.active
        return Statistics(self._fuzzy.statistics(rows) if rows.size else nothing, counts.astype(np.float64))


def assign(model: RegimeModel, panel: Panel, completed: Floats | None = None) -> Assignment:
    """`completed` is the panel's values with gaps filled, which place a row that shows little of itself."""
    observed = model.scaling.features_of(panel.values, panel.fields)
    filled = observed if completed is None else model.scaling.features_of(completed, panel.fields)
    return Assignment(model, observed, filled)


def refine(model: RegimeModel, statistics: Sequence[Statistics]) -> RegimeModel:
    """The model after one OCS step over all shards. The fit's own rows count too, so a few cannot jolt it."""
    if not statistics:
        return model
    total, regimes, active = reduce(add, statistics), model.regimes, model.active
    step = replace(total.step, weights=total.step.weights + regimes.rows[active])
    points = regimes.points.copy()
    moved = model.scaling.unscale(step.moved(model.centre_features[active]))
    points[active] = np.where(np.isnan(points[active]), np.nan, moved)
    return replace(model, regimes=regimes._replace(points=points, rows=regimes.rows + total.rows))
