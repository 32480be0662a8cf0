"""Lloyd's K-Means. With gaps its objective is the sum of squares over observed cells."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from gapweave._kernels.centres import COUNTS, OFFSETS, assign, erosions, heaviest, own_costs
from gapweave.cluster.drivers.rows import cover_fields, field_variances, frozen, shards
from gapweave.panel import Floats, Ints
from gapweave.threads import thread_map

_AFRESH = np.empty(0)
_NO_TALLY = np.empty((0, 0, 0))
_VARIANCE_ROWS = 4096


class Assignment:
    """Each row's nearest centre, kept up to date cheaply as the centres move."""

    def __init__(self, rows: Floats, clusters: int) -> None:
        self.rows = frozen(rows)
        self.labels: Ints = np.empty(len(rows), np.int64)
        self.state = np.empty((len(rows), 2))
        # In double-precision multiplications, with reading and tallying a row counted as 12 more centres.
        self._work = (rows.shape[1] + 4) * (clusters + 12) // 4

    def update(
        self, centres: Floats, erosion: Floats = _AFRESH, *, favourite: int = 0, tally: bool = True
    ) -> tuple[int, Floats]:
        """The number of labels that changed, and the tally of those moves. No `erosion` starts afresh."""
        self._centres = centres
        parts = shards(len(self.rows), self._work // 4 if len(erosion) else self._work)
        if len(parts) == 1:
            moves = np.empty((2, *centres.shape)) if tally else _NO_TALLY
            return assign(self.rows, centres, favourite, erosion, self.labels, self.state, moves), moves

        def work(part: slice) -> tuple[int, Floats]:
            moves = np.empty((2 if tally else 0, *centres.shape))
            labels, state = self.labels[part], self.state[part]
            return assign(self.rows[part], centres, favourite, erosion, labels, state, moves), moves

        changes, tallies = zip(*thread_map(work, parts), strict=True)
        return sum(changes), reduce(np.add, tallies)

    @property
    def costs(self) -> Floats:
        """Each row's squared distance to its centre."""
        costs = np.empty(len(self.rows))
        thread_map(
            lambda part: own_costs(self.rows[part], self._centres, self.labels[part], costs[part]),
            shards(len(costs), 4 * self.rows.shape[1]),
        )
        return costs

    @property
    def second_costs(self) -> Floats:
        """To the next nearest centre, in single precision, after a fresh update."""
        return (self.state[:, 0] + self.state[:, 1]) ** 2


class KMeansFit(NamedTuple):
    centres: Floats  # NaN in a field with no observation
    assignment: Assignment
    counts: Floats  # observed cells behind each cell of each centre
    inertia: float
    steps: int

    @property
    def labels(self) -> Ints:
        return self.assignment.labels


def nearest_centres(rows: Floats, centres: Floats, favourite: int = 0) -> Assignment:
    assignment = Assignment(rows, len(centres))
    assignment.update(np.array(centres, dtype=np.float64, order="C"), favourite=favourite, tally=False)
    return assignment


def lloyd(rows: Floats, start: Floats, max_iter: int = 300, tol: float = 1e-4) -> KMeansFit:
    """Steps until no label changes, or the centres' squared moves sum to `tol` mean variances or less."""
    centres = cover_fields(start, rows)
    small = tol * field_variances(rows[:: len(rows) // _VARIANCE_ROWS + 1]).mean() if tol else 0.0
    assignment = Assignment(rows, len(centres))
    _, (offsets, counts) = assignment.update(centres)
    steps = 0
    while True:
        settled = False
        while steps < max_iter and not settled:
            steps += 1
            moves = offsets / np.maximum(counts, 1) * (counts > 0)
            before, centres = centres, centres + moves
            if not counts.any(axis=1).all() and _reseed_empty(assignment, centres, counts):
                _, (offsets, counts) = assignment.update(centres)
                continue
            changed, tally = assignment.update(centres, erosions(before, centres))
            offsets, counts = tally[OFFSETS], counts + tally[COUNTS]
            settled = not changed or (moves**2).sum() <= small
        # Running sums lose digits when a wild row passes through a cluster, so the end is checked afresh.
        expected = offsets
        _, (offsets, counts) = assignment.update(centres)
        inertia = float(assignment.costs.sum())
        if steps == max_iter or ((offsets - expected) ** 2 / np.maximum(counts, 1)).sum() <= 1e-9 * inertia:
            break
        if inertia == 0:
            break
    tied = np.flatnonzero(assignment.state[:, 1] <= 0)
    assignment.labels[tied] = nearest_centres(assignment.rows[tied], centres, heaviest(counts)).labels
    return KMeansFit(centres, assignment, counts, inertia, steps)


def _reseed_empty(assignment: Assignment, centres: Floats, counts: Floats) -> bool:
    """Move centres without rows onto the costliest rows. False if every row already sits on a centre."""
    empty = np.flatnonzero(~counts.any(axis=1))
    current = nearest_centres(assignment.rows, centres)
    costs = current.costs
    rounding = 1e-28 * np.nansum(centres**2, axis=1)[current.labels]
    worst = np.argsort(-costs, kind="stable")[: len(empty)]
    worst = worst[costs[worst] > rounding[worst]]
    rows = assignment.rows[worst]
    centres[empty[: len(worst)]] = np.where(np.isnan(rows), centres[current.labels[worst]], rows)
    return len(worst) > 0
