"""Merge trees by SciPy's linkage, also for more rows than a table of all their distances could hold."""

from typing import NamedTuple

import numpy as np

from gapweave.cluster.drivers.donors import completed
from gapweave.cluster.drivers.lloyd import nearest_centres
from gapweave.cluster.drivers.rows import sample
from gapweave.panel import Floats, Ints

MAX_LEAVES = 5000
_OUTLYING_SHARE = 20  # one leaf in this many goes to the rows that the others serve worst
_ROUNDS = 4


class MergeTree(NamedTuple):
    matrix: Floats  # SciPy's, over `leaves`
    leaves: Floats  # the completed rows, or a summary of them
    leaf_of: Ints  # for each row; -1 if it has no observed cell, and then it joins the largest cluster

    def cut(self, clusters: int) -> Ints:
        """Labels for the rows, numbered by first appearance."""
        leaves = len(self.leaves)
        # Cut by the order of the merges, since equal heights would give too few clusters.
        tops = np.arange(2 * leaves)
        for merge in reversed(range(leaves - clusters)):
            tops[self.matrix[merge, :2].astype(np.int64)] = tops[leaves + merge]
        tops[-1] = np.bincount(tops[self.leaf_of[self.leaf_of >= 0]]).argmax()
        _, firsts, labels = np.unique(tops[self.leaf_of], return_index=True, return_inverse=True)
        return np.argsort(np.argsort(firsts))[labels]


def merge_tree(rows: Floats, method: str, max_leaves: int = MAX_LEAVES, seed: int | None = 0) -> MergeTree:
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import pdist

    placed = ~np.isnan(rows).all(axis=1)
    leaf_of = np.full(len(rows), -1)
    rows = completed(rows[placed], rows[placed])
    if len(rows) > max_leaves:
        leaves, leaf_of[placed] = _summarise(rows, max_leaves, np.random.default_rng(seed))
    else:
        leaves, leaf_of[placed] = rows, np.arange(len(rows))
    matrix = linkage(pdist(leaves), method) if len(rows) > 1 else np.empty((0, 4))
    if method == "ward":
        matrix[:, 2] *= np.sqrt(len(rows) / len(leaves))  # as if every row had been merged
    return MergeTree(matrix, leaves, leaf_of)


def _summarise(rows: Floats, size: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """`size` of the rows, and each row's nearest among them.

    Most are drawn evenly, so each stands for about as many rows and the linkage needs no weights. The rest
    keep small, far groups from being missed.
    """
    each = size // (_OUTLYING_SHARE * _ROUNDS)
    leaves = sample(rows, size - _ROUNDS * each, rng)
    first = nearest_centres(rows, leaves)
    labels, costs = first.labels, first.costs
    for _ in range(_ROUNDS if each else 0):
        extra = rows[np.argpartition(-costs / rng.exponential(size=len(rows)), each)[:each]]
        trial = nearest_centres(rows, extra)
        trial_costs = trial.costs
        labels = np.where(trial_costs < costs, trial.labels + len(leaves), labels)
        costs = np.minimum(trial_costs, costs)
        leaves = np.concatenate([leaves, extra])
    return leaves, labels
