"""DBSCAN on complete rows (Ester, Kriegel, Sander and Xu, 1996)."""

from typing import NamedTuple

import numpy as np

from gapweave._kernels.kd_tree import Tree, bound, spatial_order
from gapweave._kernels.lanes import WIDTH
from gapweave._kernels.neighbours import connect, count_neighbours, lane_masks, nearest_cores
from gapweave._kernels.tiles import pack
from gapweave.cluster.drivers.rows import frozen, shards
from gapweave.panel import Floats, Ints, Mask
from gapweave.threads import thread_map

NOISE = -1
NOT_RECEIVED = np.empty((0, WIDTH))
_NOT_TOUCHED = np.empty((0, 0), np.int64)
_PRUNING = 16  # a rough guess at how much of the pairwise work the boxes save


def build_tree(rows: Floats, room: int = 0) -> Tree:
    """With `room` for that many more rows in its tiles and boxes."""
    rows = frozen(rows)
    order = spatial_order(rows)
    leaves = 1 << (max(len(rows) + room - 1, 0) // WIDTH).bit_length()
    boxes = np.full((2 * leaves, 2, rows.shape[1]), np.inf)
    bound(rows, order, 0, boxes)
    return Tree(order, pack(rows, order, room), boxes)


def squared(eps: float) -> float:
    return min(float(eps), 1e152) ** 2


def tile_ranges(queries: Tree, tree: Tree) -> list[tuple[int, int]]:
    parts = shards(len(queries.order), tree.tiles.size // _PRUNING)
    return [(part.start // WIDTH, -(-part.stop // WIDTH)) for part in parts]


def label_by_cores(
    rows: Floats, tree: Tree, core_ids: Ints, eps: float, touched: Ints = _NOT_TOUCHED
) -> Ints:
    """The id of each row's nearest core within `eps`, or noise. `core_ids` is -1 for other rows."""
    labels, core = np.full(len(rows), NOISE), core_ids >= 0
    if 3 * np.count_nonzero(core) < min(len(core_ids), 10 * len(rows)):
        # Most lanes would be searched in vain, so the cores get a tree of their own.
        places = np.flatnonzero(core[tree.order.clip(0)] & (tree.order >= 0))
        core_ids = core_ids[tree.order[places]]
        tree = build_tree(tree.tiles[places // WIDTH, :, places % WIDTH])
    queries, cores = build_tree(rows), lane_masks(tree.order, core_ids)
    thread_map(
        lambda tiles: nearest_cores(queries, *tiles, tree, squared(eps), core_ids, cores, labels, touched),
        tile_ranges(queries, tree),
    )
    return labels


class DensityFit(NamedTuple):
    labels: Ints  # clusters are numbered by their first core row; a border row takes its nearest core's
    core: Mask
    tree: Tree
    eps: float
    min_samples: int

    def predict(self, rows: Floats, touched: Ints = _NOT_TOUCHED) -> Ints:
        return label_by_cores(rows, self.tree, np.where(self.core, self.labels, NOISE), self.eps, touched)


def dbscan(rows: Floats, eps: float, min_samples: int) -> DensityFit:
    """A row is core if `min_samples` rows, itself included, lie within `eps`."""
    tree, reach = build_tree(rows), squared(eps)
    counts = np.zeros(len(rows), np.int64)
    thread_map(
        lambda tiles: count_neighbours(tree, *tiles, tree, reach, int(min_samples), counts, NOT_RECEIVED),
        tile_ranges(tree, tree),
    )
    core = counts >= min_samples
    cores, roots = lane_masks(tree.order, counts - min_samples), np.arange(len(rows))
    connect(tree, reach, cores, cores, roots, np.empty((len(rows), 2), np.int64))
    numbers = np.cumsum(core & (roots == np.arange(len(rows)))) - 1
    labels = np.where(core, numbers[roots], NOISE)
    near_others = np.flatnonzero(~core & (counts > 1))
    labels[near_others] = label_by_cores(rows[near_others], tree, labels, eps)
    return DensityFit(labels, core, tree, eps, min_samples)
