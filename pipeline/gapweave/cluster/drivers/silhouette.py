"""Silhouettes (Rousseeuw, 1987), and choosing the number of clusters by them."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gapweave._kernels.pairs import cluster_distances
from gapweave.cluster.drivers.rows import frozen, sample, tiled, with_data
from gapweave.cluster.drivers.starts import fit_kmeans
from gapweave.panel import Floats, Ints
from gapweave.threads import thread_map

_BLOCK_ROWS = 256
_BLOCKS_AT_ONCE = 64


def silhouettes(rows: Floats, labels: Ints) -> Floats:
    """Each row's value. It is 0 for a row with nothing to compare to, in its cluster or outside.

    With gaps, distances are partial: filling from clusters would flatter the labels being judged.
    """
    order = np.argsort(labels, kind="stable")
    members, gappy = frozen(rows[order]), bool(np.isnan(rows).any())
    starts = np.append(np.unique(labels[order], return_index=True)[1], len(rows))
    blocks = [
        (cluster, first, min(first + _BLOCK_ROWS, stop))
        for cluster, (start, stop) in enumerate(pairwise(starts.tolist()))
        for first in range(start, stop, _BLOCK_ROWS)
    ]

    def measure(block: tuple[int, int, int]) -> tuple[Floats, Floats]:
        """Each pair is measured once: a block meets itself and the rows after it."""
        cluster, first, stop = block
        bounds = np.maximum(starts[cluster:] - first, 0)
        ahead, back = cluster_distances(
            tiled(members[first:stop]), stop - first, members[first:], bounds, gappy
        )
        ahead = ahead.reshape(2, len(bounds) - 1, -1)[:, :, : stop - first]
        back[:, : stop - first] = ahead[:, 0]
        return _means(*ahead[:, 1:]).min(axis=0, initial=np.inf), back

    inside, outside = np.empty(len(rows)), np.full(len(rows), np.inf)
    sums = np.zeros((2, len(rows)))  # from each row to the cluster whose blocks are being added up
    for wave in range(0, len(blocks), _BLOCKS_AT_ONCE):
        some = blocks[wave : wave + _BLOCKS_AT_ONCE]
        for (cluster, first, stop), (nearest, back) in zip(some, thread_map(measure, some), strict=True):
            outside[first:stop] = np.minimum(outside[first:stop], nearest)
            sums[:, first:] += back
            if stop == starts[cluster + 1]:
                own = slice(starts[cluster], stop)
                inside[own] = _means(sums[0, own], sums[1, own] - 1)
                outside[stop:] = np.minimum(outside[stop:], _means(*sums[:, stop:]))
                sums[:, stop:] = 0
    values = np.empty(len(rows))
    with np.errstate(invalid="ignore"):
        values[order] = np.nan_to_num((outside - inside) / np.maximum(inside, outside))
    return values


def _means(sums: Floats, pairs: Floats) -> Floats:
    return np.where(pairs > 0, sums / np.maximum(pairs, 1), np.inf)


class Choice(NamedTuple):
    k: int
    centres: Floats  # K-Means centres for that k, on the sample
    scores: dict[int, float]  # mean silhouette for each k tried


def choose_k(
    rows: Floats, candidates: Iterable[int] = range(2, 11), seed: int | None = 0, sample_size: int = 2000
) -> Choice:
    """The K-Means clustering of a sample with the best mean silhouette; k = 1 if no candidate fits."""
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
