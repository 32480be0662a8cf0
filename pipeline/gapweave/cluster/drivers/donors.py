"""Completing rows from their neighbours, for the methods that need a metric.

A fill from a centre would pull rows off a curved cluster. A fill from a neighbour stays on it.
"""

import numpy as np

from gapweave._kernels.pairs import borrow
from gapweave.cluster.drivers.rows import field_means, shards, tiled
from gapweave.panel import Floats
from gapweave.threads import thread_map

_MOST_DONORS = 4096


class Donors:
    """The observed cells of up to 4,096 rows. Neither the choice nor any tie depends on row order."""

    def __init__(self, rows: Floats) -> None:
        # Mixing each row's bits gives it a pseudo-random rank of its own. Adding 0 turns -0 into 0.
        ranks = np.zeros(len(rows), np.uint64)
        for values in rows.T + 0.0:
            mixed = (ranks ^ values.view(np.uint64) ^ (ranks >> np.uint64(29))) * np.uint64(
                0x9E3779B97F4A7C15
            )
            ranks = np.where(np.isnan(values), ranks, mixed)
        chosen = rows[np.argsort(ranks)[:_MOST_DONORS]]
        self._tiles = tiled(chosen)
        self._chosen_tiles, self.added = len(self._tiles), rows[:0].copy()
        self._means = field_means(chosen)
        unseen = np.isnan(self._means)
        self._means[unseen] = np.nan_to_num(field_means(rows[:, unseen]))

    def add(self, rows: Floats) -> None:
        """A few more donors, without choosing again."""
        self.added = np.concatenate([self.added, rows])
        self._tiles = np.concatenate([self._tiles[: self._chosen_tiles], tiled(self.added)])

    def complete(self, rows: Floats) -> Floats:
        """A gap that no donor can fill takes its field's mean, or 0 if the field has no observation."""
        gappy = np.flatnonzero(np.isnan(rows).any(axis=1))
        filled = np.ascontiguousarray(rows[gappy])
        thread_map(lambda part: borrow(filled[part], self._tiles), shards(len(filled), self._tiles.size))
        completed = rows.copy()
        completed[gappy] = np.where(np.isnan(filled), self._means, filled)
        return completed


def completed(rows: Floats, donors: Floats) -> Floats:
    return Donors(donors).complete(rows) if np.isnan(rows).any() else rows
