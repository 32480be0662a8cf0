"""Exact DBSCAN over a sliding window of complete rows, with cluster ids that last.

Neighbour counts are kept up to date by searching around the rows that come and go. Connections are kept as a
spanning forest, one link a row. After a slide only two kinds of core are searched again: new ones, and those
that the forest no longer ties to the largest part of their cluster.
"""

from typing import Self

import numpy as np

from gapweave._kernels.kd_tree import Tree, bound
from gapweave._kernels.lanes import WIDTH
from gapweave._kernels.neighbours import connect, count_neighbours, lane_masks, largest_parts, relink
from gapweave.cluster.drivers.density import NOISE, build_tree, label_by_cores, squared, tile_ranges
from gapweave.cluster.drivers.rows import frozen
from gapweave.panel import Arrays, Floats, Ints, Mask
from gapweave.threads import thread_map

_ALL = np.iinfo(np.int64).max


class _Index:
    """A window's rows and their tree. Arrivals take spare lanes, and it is rebuilt when those run out."""

    def __init__(self, rows: Floats) -> None:
        room = len(rows) // 5
        self._store = np.concatenate([rows, np.zeros((room, rows.shape[1]))])
        self._first, self.tree = 0, build_tree(rows, room)

    @property
    def rows(self) -> Floats:
        return self._store[self._first : len(self.tree.order)]

    def slid(self, arrivals: Floats, arrival_order: Ints, expired: int) -> "_Index":
        order, tiles, boxes = self.tree
        used, kept = len(order), len(self.rows) - expired
        if used + len(arrivals) > len(self._store):
            return _Index(np.concatenate([self.rows[expired:], arrivals]))
        left = np.flatnonzero((order >= 0) & (order < expired))
        tiles[left // WIDTH, 0, left % WIDTH] = np.nan
        places = used + np.arange(len(arrivals))
        tiles[places // WIDTH, :, places % WIDTH] = arrivals[arrival_order]
        bound(frozen(arrivals), arrival_order, used, boxes)
        self._store[places] = arrivals
        self._first += expired
        self.tree = Tree(np.concatenate([order - expired, arrival_order + kept]), tiles, boxes)
        return self


class DensityWindow:
    """The last `window` rows, oldest first.

    A merge keeps the older id, and a split leaves it with the part that has more of the cluster's cores. No
    id is reused.
    """

    def __init__(self, eps: float, min_samples: int, window: int, fields: int) -> None:
        self.eps, self.min_samples, self.window = eps, min_samples, window
        self.next_id = 0
        self.cluster_ids: Ints = np.empty(0, np.int64)  # of the clusters now in the window
        self._clusters: Ints = np.empty(
            0, np.int64
        )  # for each row, its place in `cluster_ids`; -1 unless core
        self._counts: Ints = np.empty(0, np.int64)
        self._links: Ints = np.empty((0, 2), np.int64)
        self._index = _Index(np.empty((0, fields)))

    @property
    def rows(self) -> Floats:
        return self._index.rows

    @property
    def core(self) -> Mask:
        return self._clusters >= 0

    @property
    def core_ids(self) -> Ints:
        """Each row's cluster id if it is core, else -1."""
        return np.append(self.cluster_ids, NOISE)[self._clusters]

    def labels(self, newest: int | None = None) -> Ints:
        """Of the whole window or its `newest` rows. A border row takes its nearest core's id."""
        start = 0 if newest is None else max(len(self.rows) - newest, 0)
        labels = self.core_ids[start:]
        near_others = np.flatnonzero((labels == NOISE) & (self._counts[start:] > 1))
        if len(near_others):
            labels[near_others] = self.predict(self.rows[start + near_others])
        return labels

    def predict(self, rows: Floats) -> Ints:
        """The id of each row's nearest core within `eps`, or -1. The window is unchanged."""
        return label_by_cores(rows, self._index.tree, self.core_ids, self.eps)

    def slide(self, rows: Floats) -> None:
        """Take in a batch, and drop as many of the oldest rows as no longer fit."""
        # Ids pass from core to core, so much of the window must outlast each step.
        most = max(self.window // 2, 1)
        for start in range(0, len(rows), most):
            arrivals = rows[start : start + most]
            self._advance(arrivals, max(len(self.rows) + len(arrivals) - self.window, 0))

    def remeasure(self, rows: Floats, eps: float | None = None) -> None:
        """Give the window's rows new coordinates (more fields, another scale) or a new `eps`, keeping ids."""
        self.eps = self.eps if eps is None else eps
        self._index = _Index(rows)
        self._counts, _ = self._count(build_tree(rows))
        self._links = self._links[:0]
        self._recluster(self._clusters, 0, known_apart=False)

    def _advance(self, arrivals: Floats, expired: int) -> None:
        leaving, coming = self.rows[:expired], build_tree(arrivals)
        self._index = self._index.slid(arrivals, coming.order, expired)
        found, change = self._count(coming)
        if expired:
            change -= self._count(build_tree(leaving))[1]
        changed = np.flatnonzero(change != 0)
        self._counts = np.concatenate([self._counts[expired:], found])
        self._counts[self._index.tree.order[changed]] += change.ravel()[changed].astype(np.int64)
        self._counts[len(self._counts) - len(found) :] = found
        self._recluster(np.concatenate([self._clusters[expired:], np.full(len(arrivals), -1)]), expired)

    def _count(self, queries: Tree) -> tuple[Ints, Floats]:
        """Each query's neighbours in the window, and the queries near each lane of the window's tiles."""
        found, reach = np.zeros(len(queries.order), np.int64), squared(self.eps)

        def work(tiles: tuple[int, int]) -> Floats:
            received = np.zeros(self._index.tree.tiles.shape[::2])
            count_neighbours(queries, *tiles, self._index.tree, reach, _ALL, found, received)
            return received

        received, *others = thread_map(work, tile_ranges(queries, self._index.tree))
        return found, sum(others, received)

    def _recluster(self, former: Ints, expired: int, known_apart: bool = True) -> None:
        """`former` is each row's cluster before the slide. `known_apart`: no two of those were neighbours."""
        tree, reach, places = self._index.tree, squared(self.eps), np.arange(len(self.rows))
        surplus = self._counts - self.min_samples
        former = np.where(surplus >= 0, former, -1)
        roots, links = places.copy(), np.full((len(places), 2), -1)
        relink(self._links, expired, surplus, roots, links)
        cores = lane_masks(tree.order, surplus)
        connect(
            tree,
            reach,
            cores,
            cores & ~lane_masks(tree.order, former) if known_apart else cores,
            roots,
            links,
        )
        heirs = largest_parts(former, len(self.cluster_ids), roots)
        strays = np.where(roots != np.append(heirs, -1)[former], former, -1)
        if strays.max(initial=-1) >= 0:
            connect(tree, reach, cores, lane_masks(tree.order, strays), roots, links)
            heirs = largest_parts(former, len(self.cluster_ids), roots)
        self._links = links
        self._hand_down(np.flatnonzero((roots == places) & (surplus >= 0)), heirs, roots)

    def _hand_down(self, leaders: Ints, heirs: Ints, roots: Ints) -> None:
        numbers = np.full(len(roots), -1)
        numbers[leaders] = np.arange(len(leaders))
        ids = np.full(len(leaders), _ALL)
        np.minimum.at(ids, numbers[heirs[heirs >= 0]], self.cluster_ids[heirs >= 0])
        born = np.flatnonzero(ids == _ALL)
        ids[born] = self.next_id + np.arange(len(born))
        self.next_id += len(born)
        self.cluster_ids, self._clusters = ids, numbers[roots]

    def to_arrays(self) -> Arrays:
        return {
            "eps": np.array(self.eps),
            "sizes": np.array([self.min_samples, self.window, self.next_id]),
            "rows": self.rows.copy(),
            "counts": self._counts.copy(),
            "clusters": self._clusters.copy(),
            "cluster_ids": self.cluster_ids.copy(),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        min_samples, window, next_id = arrays["sizes"].tolist()
        state = cls(arrays["eps"].item(), min_samples, window, arrays["rows"].shape[1])
        state.cluster_ids, state.next_id = arrays["cluster_ids"].copy(), next_id
        state._counts, state._clusters = arrays["counts"].copy(), arrays["clusters"].copy()
        state._index = _Index(arrays["rows"])
        return state
