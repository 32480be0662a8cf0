"""Mini-batch K-Means that finds its own start, and gives spare centres to late regimes."""

from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numba
import numpy as np

from gapweave._kernels.centres import LARGEST, absorb_one, nearest_one, survey
from gapweave.cluster.drivers.lloyd import nearest_centres
from gapweave.cluster.drivers.minibatch import MiniBatchState
from gapweave.cluster.drivers.rows import cover_fields, field_means, tiled, widened
from gapweave.cluster.drivers.starts import distance_table, start_centres
from gapweave.panel import Floats, Ints

_EARLY_ROWS, _EARLY_ROWS_EACH = 256, 32
# In units of the usual squared distance from a row to its centre:
_FAR = 10.0  # a row beyond this is a stranger
_WILD = 10_000  # a few rows beyond this are not learned, since one could drag a centre off for good
_ALIKE = 8  # two centres within this share one regime, so one is spare
_RECENT = 128  # rows over which strangers are counted
_FADING = 1 - 1 / _RECENT
_USUAL_RATE = 1 / 256  # each row's part in the usual distance
_CROWD = 12  # strangers among them that may be a new regime
_STRANGERS = 48  # kept, to place a centre among


class _OneRow:
    """The kernels for one row, bound to their argument types: looking those up takes as long as the work."""

    @cached_property
    def nearest(self) -> Any:
        return self._bound(nearest_one, b"", np.empty((2, 2)))

    @cached_property
    def absorb(self) -> Any:
        return self._bound(absorb_one, b"", np.empty((2, 2)), np.empty((2, 2)), 0.0, 0.0)

    @staticmethod
    def _bound(kernel: Any, *examples: Any) -> Any:
        return kernel if numba.config.DISABLE_JIT else kernel.compile(tuple(map(numba.typeof, examples)))


one_row = _OneRow()


def _without_wild(rows: Floats) -> Floats:
    some = rows[:: len(rows) // _EARLY_ROWS + 1]
    middle = np.sort(some, axis=0)[(~np.isnan(some)).sum(axis=0) // 2, np.arange(rows.shape[1])]
    costs = nearest_centres(rows, middle[None]).costs
    tame = costs <= (_WILD * np.quantile(costs, 0.99, method="lower") or np.inf)
    return rows if tame.all() or len(rows) < _RECENT else rows[tame]


class KMeansStream:
    def __init__(self, k: int, fields: int, memory: float, rng: np.random.Generator) -> None:
        self.state = MiniBatchState.at(np.full((k, fields), np.nan), 0, float(memory))
        self._rng = rng
        self._early: Floats | None = np.empty(
            (0, fields)
        )  # every row so far, until there are enough to start on
        self._restart_at = 1
        self._usual = 0.0
        self._strangers: deque[Floats] = deque(maxlen=_STRANGERS)
        self._crowd = 0.0

    def start_at(self, centres: Floats) -> None:
        self.state, self._early = MiniBatchState.at(centres, 1, self.state.memory), None

    def add_fields(self, count: int) -> None:
        self.state.add_fields(count)
        self._early = None if self._early is None else widened(self._early, count)
        self._strangers.clear()

    def learn(self, rows: Floats, check: Callable[[], None]) -> Ints:
        """Returns the rows' labels under the new centres.

        `check` raises if a value is too large. Its row would be wild, so most batches need no check.
        """
        if self._early is not None or not 0 < self._usual < LARGEST or self.state.has_unseen_field:
            check()
        if self._early is not None and self._restart(self._early, rows):
            return self.state.predict(rows)
        assignment, tally = self.state.assign(rows)
        limit, wild_limit = _FAR * self._usual or np.inf, _WILD * self._usual or np.inf
        far, wild, clipped = survey(assignment.state, limit, wild_limit)
        if wild:
            check()
        self._crowd = self._crowd * _FADING ** len(rows) + far * min(_RECENT / len(rows), 1)
        crowded = self._crowd >= _CROWD
        if far and (len(rows) < _RECENT or crowded):
            self._strangers.extend(rows[np.flatnonzero(assignment.costs > limit)[:: far // _STRANGERS + 1]])
            if crowded and self._welcome():
                assignment, tally = self.state.assign(rows)
                far, wild, clipped = survey(assignment.state, limit, wild_limit)
        if wild and not (crowded and wild >= _CROWD):
            _, tally = self.state.assign(rows[assignment.costs <= wild_limit])
        self._usual += (clipped / len(rows) - self._usual) * (
            min(len(rows) * _USUAL_RATE, 0.5) if self._usual else 1
        )
        return self.state.absorb(assignment, tally)

    def learn_packed(self, packed: bytes) -> bool:
        """`learn` for one row of packed floats. False, with nothing done, if the row needs `learn` itself."""
        state, usual = self.state, self._usual
        if self._early is not None:
            return False
        cost = one_row.absorb(packed, state.centres, state.weights, state.memory, _FAR * usual)
        if cost < 0.0:
            return False
        self._crowd *= _FADING
        self._usual = usual + (cost - usual) * _USUAL_RATE
        return True

    def _restart(self, earlier: Floats, rows: Floats) -> bool:
        """Start again on all rows so far, whenever they have grown enough. Centres keep their numbers."""
        from scipy.optimize import linear_sum_assignment

        k = len(self.state.centres)
        early = np.concatenate([earlier, rows]) if len(earlier) else rows
        enough = max(_EARLY_ROWS, _EARLY_ROWS_EACH * k)
        self._early = early.copy() if len(early) < enough else None
        if len(early) < self._restart_at:
            return False
        self._restart_at = min(len(early) * 3 // 2 if len(early) < 64 else len(early) * 3, enough)
        early = _without_wild(early)
        centres = start_centres(early, k, self._rng)
        if len(earlier):
            overlaps = np.zeros((k, k))
            np.add.at(overlaps, (self.state.predict(earlier), nearest_centres(earlier, centres).labels), 1)
            centres = centres[linear_sum_assignment(overlaps, maximize=True)[1]]
        self.state = MiniBatchState.at(centres, 0, self.state.memory)
        assignment, tally = self.state.assign(early)
        self._usual = float(assignment.costs.mean())
        self.state.absorb(assignment, tally)
        return True

    def _welcome(self) -> bool:
        """Merge two centres of one regime, to free one for each tight group of strangers."""
        centres, weights = self.state.centres, self.state.weights
        strangers, moved = np.array(self._strangers), False
        self._strangers.clear()
        self._crowd = 0.0
        while len(centres) > 1 and len(strangers) >= _CROWD // 2:
            apart = distance_table(tiled(centres), len(centres), centres) + np.diag([np.inf] * len(centres))
            kept, spare = divmod(int(apart.argmin()), len(centres))
            costs = nearest_centres(strangers, centres).costs
            close = distance_table(tiled(strangers), len(strangers), strangers) * 4 < costs
            group = close[close.sum(axis=1).argmax()] & (costs > 2 * apart[kept, spare])
            if apart[kept, spare] > _ALIKE * self._usual or group.sum() < _CROWD // 2:
                break
            both = weights[kept] + weights[spare]
            centres[kept] += (centres[spare] - centres[kept]) * weights[spare] / np.where(both > 0, both, 1)
            weights[kept] = np.minimum(both, self.state.memory)
            newcomer = cover_fields(field_means(strangers[group])[None], centres)[0]
            centres[spare] = np.where(np.isnan(centres[kept]), np.nan, newcomer)
            weights[spare] = np.minimum((~np.isnan(strangers[group])).sum(axis=0), self.state.memory)
            strangers, moved = strangers[~group], True
        return moved
