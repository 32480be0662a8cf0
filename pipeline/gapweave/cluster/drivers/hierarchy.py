"""The leaves of a merge tree, for more rows than a table of all their distances could hold."""

import numpy as np

from gapweave.cluster.drivers.lloyd import nearest_centres
from gapweave.cluster.drivers.rows import sample
from gapweave.panel import Floats, Ints

_OUTLYING_SHARE = 20  # one leaf in this many goes to the rows that the others serve worst
_ROUNDS = 4


def summarise(rows: Floats, size: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """`size` of the rows, and each row's nearest among them.

    Most are drawn evenly, so each stands for about as many rows and the linkage needs no weights. The rest keep
    small, far groups from being missed.
    """
    each = size // (_OUTLYING_SHARE * _ROUNDS)
    leaves = sample(rows, size - _ROUNDS * each, rng)
    first = nearest_centres(rows, leaves)
    labels, costs = first.labels, first.costs
    for _ in range(_ROUNDS if each else 0):
        extra = rows[np.argpartition(-costs / rng.exponential(size=len(rows)), each)[:each]]
        trial = nearest_centres(rows, extra)
        labels = np.where(trial.costs < costs, trial.labels + len(leaves), labels)
        costs = np.minimum(trial.costs, costs)
        leaves = np.concatenate([leaves, extra])
    return leaves, labels
