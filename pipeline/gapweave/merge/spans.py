"""Cutting history into spans of a bounded number of rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gapweave.panel import Ints


@dataclass(frozen=True)
class Occupancy:
    """The windows that have readings, ascending, and how many each has."""

    window: int
    starts: Ints
    readings: Ints

    @classmethod
    def of(cls, times: Iterable[Ints], window: int) -> "Occupancy":
        tallies = [np.unique(time // window, return_counts=True) for time in times]
        none = np.zeros(0, np.int64)
        numbers, where = np.unique(np.concatenate([none, *(t[0] for t in tallies)]), return_inverse=True)
        counts = np.bincount(where, np.concatenate([none, *(t[1] for t in tallies)]))
        return cls(window, numbers * window, counts.astype(np.int64))

    def most_rows(self, entities: int, max_silence: int) -> Ints:
        """For each window, a bound on the rows up to the next one, counting those of silent entities."""
        reach = max_silence + 1
        to_next = np.diff(self.starts, append=self.starts[-1:] + self.window) // self.window
        rows: Ints = np.minimum(self.readings * reach, entities * np.minimum(to_next, reach))
        return rows

    def cut(self, start: int, end: int, rows: Ints, budget: int) -> list[tuple[int, int]]:
        """`start` to `end` in even spans of about `budget` rows at most. A window is never split."""
        low, high = np.searchsorted(self.starts, [start, end])
        before = np.cumsum(rows[low:high]) - rows[low:high]
        total = int(rows[low:high].sum())
        pieces = max(-(-total // budget), 1)
        first = np.flatnonzero(np.diff(before * pieces // max(total, 1))) + 1
        edges = [start, *self.starts[low + first].tolist(), end]
        return list(pairwise(edges))
