"""Loops over every pair of rows: distance tables and silhouettes."""

import numpy as np

from gapweave._kernels.jit import exact_kernel
from gapweave._kernels.lanes import WIDTH, below, spread, sqrt, store, where
from gapweave._kernels.tiles import distances, overlap
from gapweave.panel import Floats, Ints


@exact_kernel
def squared_distances(tiles: Floats, points: Floats) -> Floats:
    """Over the fields that both have, not rescaled, as points x tiles x lanes."""
    table = np.empty((len(points), len(tiles), WIDTH))
    for tile in range(len(tiles)):
        for point in range(len(points)):
            store(distances(tiles, tile, points, point, True), table, point, tile)
    return table


@exact_kernel
def cluster_distances(tiles: Floats, members: Floats, starts: Ints, gappy: bool) -> Floats:
    """(Sums of distances, how many) from each row to each cluster's members, as 2 x clusters x tiles x lanes.

    Cluster c is `members[starts[c]:starts[c + 1]]`. If `gappy`, distances are partial, and pairs that share no
    field are left out.
    """
    sums = np.empty((2, len(starts) - 1, len(tiles), WIDTH))
    for cluster in range(len(starts) - 1):
        for tile in range(len(tiles)):
            summed, pairs = spread(0.0), spread(0.0 if gappy else starts[cluster + 1] - starts[cluster])
            for member in range(starts[cluster], starts[cluster + 1]):
                squares = distances(tiles, tile, members, member, gappy)
                if gappy:
                    shared = overlap(tiles, tile, members, member)
                    squares = where(below(0.0, shared), squares * tiles.shape[1] / shared, 0.0)
                    pairs = pairs + where(below(0.0, shared), 1.0, 0.0)
                summed = summed + sqrt(squares)
            store(summed, sums, 0, cluster, tile)
            store(pairs, sums, 1, cluster, tile)
    return sums
