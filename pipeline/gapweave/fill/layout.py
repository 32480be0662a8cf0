"""A panel rearranged into series: each entity's rows together, in time order."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapweave.panel import Floats, Ints, Mask, Panel


class Sides(NamedTuple):
    """The observations around some cells of one field."""

    seen: Ints  # the field's observed rows
    cells: Ints  # the cells' rows; those of a series with no observation are left out
    around: Ints  # cells x 4, into `seen`: the series' first, before the cell, after it, the series' last

    @property
    def left(self) -> Ints:
        """The row observed before each cell; at the start of a series, the one after it."""
        return self.seen[self.around[:, 1]]

    @property
    def right(self) -> Ints:
        return self.seen[self.around[:, 2]]


@dataclass(frozen=True)
class Layout:
    order: Ints  # the panel's row at each of ours
    entities: Ints  # the panel's numbers for the entities that have rows, by name
    entity: Ints  # each row's index into `entities`
    starts: Ints  # each entity's first row, then the number of rows
    time: Ints
    position: Floats  # time in windows
    values: Floats  # fields x rows

    @classmethod
    def of(cls, panel: Panel, step: int) -> "Layout":
        present = np.flatnonzero(np.bincount(panel.entity))
        entities = np.array(
            sorted(present.tolist(), key=lambda number: panel.entities[number]), dtype=np.int64
        )
        rank = np.zeros(len(panel.entities), np.int64)
        rank[entities] = np.arange(len(entities))
        order = np.lexsort((panel.time, rank[panel.entity]))
        entity, time = rank[panel.entity[order]], panel.time[order]
        starts = np.searchsorted(entity, np.arange(len(entities) + 1))
        values = np.ascontiguousarray(panel.values[order].T)
        return cls(order, entities, entity, starts, time, (time - time.min()) / step, values)

    def __len__(self) -> int:
        return len(self.order)

    def restore(self, values: Mask) -> Mask:
        """Fields x our rows, as the panel's rows x fields."""
        out = np.empty(values.shape[::-1], values.dtype)
        out[self.order] = values.T
        return out

    def sides(self, observed: Mask, wanted: Mask) -> Sides:
        seen, cells = np.flatnonzero(observed), np.flatnonzero(wanted)
        bounds = np.searchsorted(seen, self.starts)
        cells = cells[np.diff(bounds)[self.entity[cells]] > 0]
        first, last = bounds[self.entity[cells]], bounds[self.entity[cells] + 1] - 1
        after = np.searchsorted(seen, cells)
        return Sides(
            seen, cells, np.stack([first, np.maximum(after - 1, first), np.minimum(after, last), last], 1)
        )

    def share(self, sides: Sides) -> Floats:
        """How far each cell lies from its left side towards its right, from 0 to 1."""
        left = self.position[sides.left]
        span = self.position[sides.right] - left
        share: Floats = np.divide(
            self.position[sides.cells] - left, span, np.zeros(len(span)), where=span > 0
        )
        return share

    def distance(self, sides: Sides) -> Floats:
        """How far each cell is from what is known, in windows: the variance of a random walk tied there."""
        reach: Floats = np.abs(self.position[sides.cells] - self.position[sides.left]) * (
            1 - self.share(sides)
        )
        return reach
