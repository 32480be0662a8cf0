"""90% intervals from held-back errors, by distance from what is known."""

import numpy as np

from gapweave.panel import Fills, Floats, Ints

COVERAGE = 0.9
_EDGES = np.array([0.6, 1.2, 2.5, 5, 12, 48])  # windows
CLASSES = len(_EDGES) + 1
_ENOUGH = 150  # cells; a class with fewer borrows from its neighbours


def unfilled(values: Floats) -> Fills:
    """A copy of `values` with room for fills and their intervals."""
    return Fills(
        np.array(values, np.float64, order="C"), np.full(values.shape, np.nan), np.full(values.shape, np.nan)
    )


def classify(distance: Floats) -> Ints:
    return np.searchsorted(_EDGES, distance)


def calibrate(error: Floats, doubt: Floats, distance: Floats, coverage: float = COVERAGE) -> Floats:
    """For each class of distance, the multiple of `doubt` that holds this share of errors."""
    if not len(error):
        return np.full(CLASSES, 3.0)
    scores, classes = np.abs(error) / doubt, classify(distance)
    factors = np.empty(CLASSES)
    for own in range(CLASSES):
        apart = np.abs(classes - own)
        reach = np.searchsorted(np.cumsum(np.bincount(apart)), min(_ENOUGH, len(error)))
        near = scores[apart <= reach]
        # The conformal rank. With under nine cells it lies past the largest, which is then stretched.
        rank = coverage * (len(near) + 1) / len(near)
        factors[own] = np.quantile(near, min(rank, 1), method="inverted_cdf") * max(rank, 1) ** 2
    # At distances that could not be tried, the model of doubt is less sure of itself.
    untried = np.abs(np.arange(CLASSES) - np.clip(np.arange(CLASSES), classes.min(), classes.max()))
    widened: Floats = factors * 1.15**untried
    return widened
