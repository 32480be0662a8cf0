"""The optimal completion strategy (Hathaway and Bezdek, 2001): fuzzy c-means that also fills gaps."""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from gapweave._kernels.fuzzy import find_gaps, step
from gapweave._kernels.lanes import WIDTH
from gapweave._kernels.tiles import unpack
from gapweave.cluster.drivers.rows import shards, tiled
from gapweave.panel import Floats, Ints
from gapweave.threads import thread_map

SETTLING_ROUNDS = 100
_NO_SUMS = np.empty((0, 0))
_NOT_KEPT = np.empty((0, 0, WIDTH))


class Completion(NamedTuple):
    memberships: Floats  # rows x clusters; each row sums to 1
    completed: Floats  # the rows with their gaps filled


@dataclass(frozen=True)
class Statistics:
    """All that a step needs from some rows. Those taken at the same centres add with `+`."""

    offsets: Floats  # sum of u^m (x - centre), clusters x fields
    weights: Floats  # sum of u^m
    energy: float

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            self.offsets + other.offsets, self.weights + other.weights, self.energy + other.energy
        )

    def moved(self, centres: Floats) -> Floats:
        """The next centres, given those at which the statistics were taken."""
        return centres + self.offsets / np.where(self.weights > 0, self.weights, 1)[:, None]


class FilledRows:
    """Rows and their current fills, laid out for the kernel. Centres must be known in every field."""

    def __init__(self, rows: Floats, clusters: int) -> None:
        def lay_out(part: slice) -> tuple[slice, Floats, Ints]:
            tiles = tiled(rows[part])
            return part, tiles, find_gaps(tiles)

        self._shape = rows.shape
        self._shards = thread_map(lay_out, shards(len(rows), 3 * rows.shape[1] * (clusters + 4)))

    def step(self, centres: Floats, m: float, rounds: int = 1) -> Statistics:
        """Set the best memberships, then the best fills, `rounds` times."""

        def work(shard: tuple[slice, Floats, Ints]) -> Statistics:
            sums = np.zeros((len(centres), centres.shape[1] + 1))
            energy = step(shard[1], shard[2], centres, float(m), rounds, sums, _NOT_KEPT)
            return Statistics(sums[:, :-1], sums[:, -1], energy)

        return reduce(add, thread_map(work, self._shards))

    def finish(self, centres: Floats, m: float, rounds: int = 1) -> tuple[Completion, float]:
        """As `step`, but returns the memberships and fills, and their energy."""
        result = Completion(np.empty((self._shape[0], len(centres))), np.empty(self._shape))

        def work(shard: tuple[slice, Floats, Ints]) -> float:
            part, tiles, gaps = shard
            memberships = np.empty((len(tiles), len(centres), WIDTH))
            energy = step(tiles, gaps, centres, float(m), rounds, _NO_SUMS, memberships)
            unpack(memberships, result.memberships[part])
            unpack(tiles, result.completed[part])
            return energy

        return result, sum(thread_map(work, self._shards))


def has_converged(trace: list[float], tolerance: float) -> bool:
    """Whether the last step changed the energy by `tolerance` or less."""
    return len(trace) > 1 and abs(trace[-2] - trace[-1]) <= tolerance


def descend(
    rows: Floats, centres: Floats, m: float, max_iter: int, tol: float
) -> tuple[Floats, Completion, list[float]]:
    """The centres, the completion and the energy after each step. `tol` = 0 takes all `max_iter` steps."""
    filled = FilledRows(rows, len(centres))
    trace: list[float] = []
    while len(trace) < max_iter - 1 and not (tol and trace and has_converged(trace, tol * trace[-1])):
        statistics = filled.step(centres, m)
        centres = statistics.moved(centres)
        trace.append(statistics.energy)
    completion, energy = filled.finish(centres, m)
    return centres, completion, [*trace, energy]
