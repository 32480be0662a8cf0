"""Where centres start: greedy k-means++ with gaps, then swaps that mend what it missed."""

import numpy as np

from gapweave._kernels.lanes import WIDTH
from gapweave._kernels.pairs import squared_distances
from gapweave.cluster.drivers.lloyd import KMeansFit, lloyd, nearest_centres
from gapweave.cluster.drivers.rows import cover_fields, field_means, frozen, sample, tiled, with_data
from gapweave.panel import Floats, Ints

_SAMPLE_ROWS = 4096
_SAMPLE_ROWS_EACH = 100
_TRIAL_STEPS = 10
_FAILED_SWAPS = 3


def distance_table(tiles: Floats, count: int, points: Floats) -> Floats:
    """Squared distances over observed cells, as points x the `count` rows in `tiles`."""
    return squared_distances(tiles, frozen(points)).reshape(len(points), len(tiles) * WIDTH)[:, :count]


def start_centres(rows: Floats, k: int, seed: int | np.random.Generator | None = 0) -> Floats:
    """A good K-Means solution for a sample. With fewer than `k` distinct rows, some centres coincide."""
    rng = np.random.default_rng(seed)
    some = with_data(sample(rows, max(_SAMPLE_ROWS, _SAMPLE_ROWS_EACH * k), rng))
    if not len(some):
        return cover_fields(np.full((k, rows.shape[1]), np.nan), rows)
    fit = _swap(lloyd(some, _kmeans_plus_plus(some, k, rng), 3 * _TRIAL_STEPS), rng)
    centres = cover_fields(fit.centres, rows)
    if len(rows) > 2 * len(some) and nearest_centres(rows, centres).costs.mean() > 1.5 * fit.inertia / len(
        some
    ):
        # The sample missed a small, far group.
        return _swap(lloyd(rows, centres, _TRIAL_STEPS), rng).centres
    return centres


def random_centres(rows: Floats, k: int, seed: int | np.random.Generator | None = 0) -> Floats:
    """`k` of the rows, with their gaps at the fields' means."""
    usable = with_data(rows)
    return cover_fields(
        usable[np.random.default_rng(seed).choice(len(usable), k, replace=len(usable) < k)], rows
    )


def centres_of(rows: Floats, labels: Ints, k: int) -> Floats:
    return cover_fields(np.array([field_means(rows[labels == label]) for label in range(k)]), rows)


def fit_kmeans(rows: Floats, k: int, seed: int | np.random.Generator | None = 0) -> KMeansFit:
    return lloyd(rows, start_centres(rows, k, seed))


def _best_newcomer(
    rows: Floats, tiles: Floats, costs: Floats, odds: Floats, homes: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Of some rows drawn by `odds`, the one that saves most as a centre, and the distances to it."""
    running = np.cumsum(odds)
    drawn = np.searchsorted(running, rng.random(8) * running[-1])
    candidates = np.where(np.isnan(rows[drawn]), homes[drawn], rows[drawn])
    table = distance_table(tiles, len(rows), candidates)
    best = np.minimum(table, costs).sum(axis=1).argmin()
    centre, squares = candidates[best], table[best]
    gaps = np.isnan(rows[drawn[best]])
    if gaps.any():
        # Its gaps were borrowed from another centre. The rows that it wins know better.
        means = field_means(rows[squares < costs])
        centre = np.where(gaps & ~np.isnan(means), means, centre)
        squares = distance_table(tiles, len(rows), centre[None])[0]
    return centre, squares


def _kmeans_plus_plus(rows: Floats, k: int, rng: np.random.Generator) -> Floats:
    tiles = tiled(rows)
    centres = np.empty((k, rows.shape[1]))
    centres[0] = cover_fields(rows[rng.integers(len(rows))][None], rows)
    costs = distance_table(tiles, len(rows), centres[:1])[0]
    homes = np.tile(centres[0], (len(rows), 1))
    for index in range(1, k):
        centres[index], squares = _best_newcomer(rows, tiles, costs, costs, homes, rng)
        homes[squares < costs] = centres[index]
        costs = np.minimum(costs, squares)
    return centres


def _swap(fit: KMeansFit, rng: np.random.Generator) -> KMeansFit:
    """Move the least useful centre into a costly cluster, for as long as that pays."""
    rows, k = fit.assignment.rows, len(fit.centres)
    tiles = tiled(rows)
    failures = 0
    while failures < min(_FAILED_SWAPS, k - 1) and fit.inertia > 0:
        costs = fit.assignment.costs
        costly = np.argsort(-np.bincount(fit.labels, costs, k), kind="stable")[failures]
        uses = np.bincount(fit.labels, fit.assignment.second_costs - costs, k)
        uses[costly] = np.inf
        centres = fit.centres.copy()
        odds = costs * (fit.labels == costly)
        centres[uses.argmin()], _ = _best_newcomer(rows, tiles, costs, odds, centres[fit.labels], rng)
        trial = lloyd(rows, centres, _TRIAL_STEPS)
        failures = 0 if trial.inertia < fit.inertia * (1 - 0.02 / k) else failures + 1
        if not failures:
            fit = trial
    return fit
