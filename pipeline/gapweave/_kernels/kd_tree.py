"""Rows in k-d order, cut into tiles, under a binary heap of bounding boxes."""

from typing import NamedTuple

import numpy as np

from gapweave._kernels.jit import kernel
from gapweave._kernels.lanes import WIDTH, unsigned
from gapweave.panel import Floats, Ints

_PROBES = 12
LOW, MINUS_HIGH = 0, 1  # a box keeps its upper corner negated, so that joining two is one minimum


class Tree(NamedTuple):
    order: Ints  # the row in each lane of each tile; negative once that row has left a window
    tiles: Floats
    boxes: Floats  # nodes x 2 x fields; node 1 is the root, and tile t is node len(boxes) // 2 + t


@kernel
def spatial_order(rows: Floats) -> Ints:
    """Split by the middle of the widest field of a few probe rows, until parts are smaller than a tile."""
    order = np.arange(len(rows))
    low, high = np.empty(rows.shape[1]), np.empty(rows.shape[1])
    stops = np.empty(len(rows) + 1, np.int64)
    stops[0], depth, start = len(rows), 1, 0
    while depth:
        stop = stops[depth - 1]
        if stop - start <= WIDTH - start % WIDTH:
            start, depth = stop, depth - 1
            continue
        low[:], high[:] = np.inf, -np.inf
        for probe in range(_PROBES):
            row = unsigned(order[start + probe * (stop - start - 1) // (_PROBES - 1)])
            for field in range(rows.shape[1]):
                value = rows[row, field]
                low[field] = value if value < low[field] else low[field]
                high[field] = value if value > high[field] else high[field]
        widest = 0
        for field in range(rows.shape[1]):
            widest = field if high[field] - low[field] > high[widest] - low[widest] else widest
        middle, cut = low[widest] / 2 + high[widest] / 2, start
        for place in range(start, stop):
            row = unsigned(order[unsigned(place)])
            order[unsigned(place)] = order[unsigned(cut)]
            order[unsigned(cut)] = row
            cut += rows[row, unsigned(widest)] < middle
        stops[depth] = cut if start < cut < stop else (start + stop) // 2
        depth += 1
    return order


@kernel
def bound(rows: Floats, order: Ints, first: int, boxes: Floats) -> None:
    """Stretch `boxes`, in which infinity is empty, over rows that take the places from `first` on."""
    leaves = len(boxes) // 2
    for place in range(len(order)):
        row, node = unsigned(order[place]), unsigned(leaves + (first + place) // WIDTH)
        for field in range(rows.shape[1]):
            value, low, minus_high = (
                rows[row, field],
                boxes[node, LOW, field],
                boxes[node, MINUS_HIGH, field],
            )
            boxes[node, LOW, field] = value if value < low else low
            boxes[node, MINUS_HIGH, field] = -value if -value < minus_high else minus_high
    for parent in range(leaves - 1, 0, -1):
        for corner in range(2):
            for field in range(rows.shape[1]):
                left, right = boxes[2 * parent, corner, field], boxes[2 * parent + 1, corner, field]
                boxes[parent, corner, field] = left if left < right else right
