"""How well rows fit their clusters, and how many clusters to ask for."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gapweave.cluster.drivers import silhouette
from gapweave.cluster.inputs import read_labels, read_table, require, require_count
from gapweave.panel import Floats


def silhouette_samples(X: Any, labels: Any) -> Floats:
    """Each row's (b - a) / max(a, b), from its mean distances a to its own cluster and b to the next.

    With gaps the distance is partial. A row alone in its cluster, or with no observed cell, scores 0.

    >>> silhouette_samples([[0], [1], [9], [11]], ["low", "low", "high", "high"]).round(2).tolist()
    [0.9, 0.89, 0.76, 0.81]
    """
    rows = read_table(X).rows
    numbers, distinct = read_labels(labels, len(rows), "labels")
    require(
        2 <= distinct < len(rows), "The number of labels", distinct, "at least 2, and fewer than the rows"
    )
    return silhouette.silhouettes(rows, numbers)


def silhouette_score(X: Any, labels: Any, *, sample_size: int | None = None, seed: int | None = 0) -> float:
    """The mean silhouette. Time grows with the square of the rows, or of `sample_size` if that is given."""
    if sample_size is not None:
        require_count("sample_size", sample_size, 3)
        rows = read_table(X).rows
        chosen = np.random.default_rng(seed).permutation(len(rows))[:sample_size]
        X, labels = rows[chosen], read_labels(labels, len(rows), "labels")[0][chosen]
    return float(silhouette_samples(X, labels).mean())


def choose_k(
    X: Any, candidates: Iterable[int] = range(2, 11), *, sample_size: int = 2000, seed: int | None = 0
) -> silhouette.Choice:
    """The candidate whose K-Means clustering of a sample has the best mean silhouette.

    Gives `k`, that clustering's `centres`, and the `scores` of all candidates. `k` is 1 if the rows are too
    few or too alike for any of them.

    >>> choose_k([[0], [1], [10], [11], [20], [21]]).k
    3
    """
    rows, candidates = read_table(X).rows, list(candidates)
    require(len(candidates) > 0, "candidates", candidates, "one or more numbers of clusters")
    for k in candidates:
        require_count("A candidate", k, 2)
    require_count("sample_size", sample_size, 3)
    require(not np.isnan(rows).all(), "The number of observed values", 0, "1 or more")
    return silhouette.choose_k(rows, candidates, seed, sample_size)
