"""Mini-batch K-Means that looks after itself: it finds its own start, and gives spare centres to late regimes."""

from collections import deque

import numpy as np

from gapweave._kernels.centres import absorb_one, survey
from gapweave.cluster.drivers.lloyd import nearest_centres
from gapweave.cluster.drivers.minibatch import MiniBatchState
from gapweave.cluster.drivers.rows import cover_fields, field_means, tiled, widened
from gapweave.cluster.drivers.starts import distance_table, start_centres
from gapweave.panel import Floats, Ints

_EARLY_ROWS, _EARLY_ROWS_EACH = 256, 32
# In units of the usual squared distance from a row to its centre:
_FAR = 10  # a row beyond this is a stranger
_ALIKE = 8  # two centres within this share one regime, so one is spare
_RECENT = 128  # rows over which strangers are counted
_CROWD = 12  # strangers among them that may be a new regime


class KMeansStream:
    def __init__(self, k: int, fields: int, memory: float, rng: np.random.Generator) -> None:
        self.state = MiniBatchState.at(np.full((k, fields), np.nan), 0, float(memory))
        self._rng = rng
        self._early: Floats | None = np.empty(
            (0, fields)
        )  # every row so far, until there are enough to start on
        self._restart_at = 1
        self._usual = 0.0
        self._strangers: deque[Floats] = deque(maxlen=4 * _CROWD)
        self._crowd = 0.0

    def start_at(self, centres: Floats) -> None:
        self.state, self._early = MiniBatchState.at(centres, 1, self.state.memory), None

    def add_fields(self, count: int) -> None:
        self.state.add_fields(count)
        self._early = None if self._early is None else widened(self._early, count)
        self._strangers.clear()

    def learn(self, rows: Floats) -> Ints:
        """Returns the rows' labels under the new centres."""
        if self._early is not None and self._restart(self._early, rows):
            return self.state.predict(rows)
        assignment, tally = self.state.assign(rows)
        limit = _FAR * self._usual
        far, clipped = survey(assignment.state, limit or np.inf)
        self._crowd = self._crowd * (1 - 1 / _RECENT) ** len(rows) + far * min(_RECENT / len(rows), 1)
        if far and (len(rows) < _RECENT or self._crowd >= _CROWD):
            self._strangers.extend(rows[np.flatnonzero(assignment.costs > limit)[:: far // 48 + 1]])
            if self._crowd >= _CROWD and self._welcome():
                assignment, tally = self.state.assign(rows)
                _, clipped = survey(assignment.state, limit)
        self._usual += (clipped / len(rows) - self._usual) * (
            min(len(rows) / _EARLY_ROWS, 0.5) if limit else 1
        )
        return self.state.absorb(assignment, tally)

    def learn_packed(self, packed: bytes) -> bool:
        """`learn` for one row of packed floats. False, with nothing done, if the row needs `learn` itself."""
        state, usual = self.state, self._usual
        if self._early is not None or not usual:
            return False
        cost = absorb_one(packed, state.centres, state.weights, state.memory)
        if cost < 0:
            return False
        self._crowd *= 1 - 1 / _RECENT
        if cost > _FAR * usual:
            cost = _FAR * usual
            self._strangers.append(np.frombuffer(packed))
            self._crowd += 1
            if self._crowd >= _CROWD:
                self._welcome()
        self._usual = usual + (cost - usual) / _EARLY_ROWS
        return True

    def _restart(self, earlier: Floats, rows: Floats) -> bool:
        """Start again on all rows so far, each time that they have grown enough. Centres keep their numbers."""
        from scipy.optimize import linear_sum_assignment

        k = len(self.state.centres)
        early = np.concatenate([earlier, rows]) if len(earlier) else rows
        enough = max(_EARLY_ROWS, _EARLY_ROWS_EACH * k)
        self._early = early.copy() if len(early) < enough else None
        if len(early) < self._restart_at:
            return False
        self._restart_at = min(len(early) * 3 // 2 if len(early) < 64 else len(early) * 3, enough)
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
