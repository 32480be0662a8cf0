"""Silhouettes (Rousseeuw, 1987), and choosing the number of clusters by them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gapweave._kernels.pairs import cluster_distances
from gapweave.cluster.drivers.rows import frozen, sample, tiled, with_data
from gapweave.cluster.drivers.starts import fit_kmeans
from gapweave.panel import Floats, Ints
from gapweave.threads import thread_map

_BLOCK_ROWS = 256


def silhouettes(rows: Floats, labels: Ints) -> Floats:
    """Each row's value. It is 0 for a row with nothing to compare to, in its cluster or outside.

    With gaps, distances are partial: filling from clusters would flatter the labels being judged.
    """
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    members = frozen(rows[np.argsort(labels, kind="stable")])
    starts = np.concatenate([[0], np.cumsum(sizes)])
    gappy = bool(np.isnan(rows).any())

    def block(start: int) -> Floats:
        own = labels[start : start + _BLOCK_ROWS]
        table = cluster_distances(tiled(rows[start : start + _BLOCK_ROWS]), members, starts, gappy)
        sums, pairs = table.reshape(2, len(sizes), -1)[:, :, : len(own)]
        home = own, np.arange(len(own))
        pairs[home] -= 1
        with np.errstate(invalid="ignore", divide="ignore"):
            means = np.where(pairs > 0, sums / pairs, np.inf)
            inside = means[home]
            means[home] = np.inf
            outside = means.min(axis=0)
            values: Floats = np.nan_to_num((outside - inside) / np.maximum(inside, outside))
        return values

    return np.concatenate(thread_map(block, range(0, len(rows), _BLOCK_ROWS)))


class Choice(NamedTuple):
    k: int
    centres: Floats  # K-Means centres for that k, on the sample
    scores: dict[int, float]  # mean silhouette for each k tried


def choose_k(
    rows: Floats, candidates: Iterable[int] = range(2, 11), seed: int | None = 0, sample_size: int = 2000
) -> Choice:
    """The K-Means clustering of a sample with the best mean silhouette; k = 1 if the rows allow no candidate."""
    some = sample(with_data(rows), sample_size, np.random.default_rng(seed))
    centres, scores = {}, {}
    for k in sorted(set(candidates)):
        if 2 <= k < len(some):
            fit = fit_kmeans(some, k, seed)
            if len(np.unique(fit.labels)) == k:
                centres[k], scores[k] = fit.centres, float(silhouettes(some, fit.labels).mean())
    if not scores:
        return Choice(1, fit_kmeans(some, 1, seed).centres if len(some) else rows[:1].copy(), scores)
    best = max(scores, key=scores.__getitem__)
    return Choice(best, centres[best], scores)
