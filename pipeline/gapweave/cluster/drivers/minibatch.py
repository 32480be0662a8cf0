"""Mini-batch K-Means with gaps (after Sculley, 2010)."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from gapweave._kernels.centres import absorb, heaviest
from gapweave.cluster.drivers.lloyd import Assignment, nearest_centres
from gapweave.cluster.drivers.rows import cover_fields, widened
from gapweave.cluster.drivers.starts import fit_kmeans
from gapweave.panel import Arrays, Floats, Ints

MEMORY = 1000.0


@dataclass
class MiniBatchState:
    """Each cell of each centre is a running mean whose past is worth at most `memory` values.

    A centre forgets only as it gets new rows, so it follows drift and stays put while its regime is quiet.
    """

    centres: Floats  # NaN in a field that has had no observation
    weights: Floats  # values behind each cell
    memory: float = MEMORY

    @classmethod
    def start(cls, rows: Floats, k: int, seed: int | None = 0, memory: float = MEMORY) -> Self:
        fit = fit_kmeans(rows, k, seed)
        return cls(fit.centres, np.minimum(fit.counts, memory), memory)

    @classmethod
    def at(cls, centres: Floats, weight: float | Floats = MEMORY, memory: float = MEMORY) -> Self:
        """Given centres, each worth `weight` rows (one number, or one for each centre)."""
        weights = np.minimum(np.reshape(weight, (-1, 1)), memory) * ~np.isnan(centres)
        return cls(cover_fields(centres, centres), np.ascontiguousarray(weights, dtype=np.float64), memory)

    @property
    def has_unseen_field(self) -> bool:
        return math.isnan(sum(self.centres[0].tolist()))

    def add_fields(self, count: int) -> None:
        """Append fields, which count for nothing until they are observed."""
        self.centres = widened(self.centres, count)
        self.weights = np.pad(self.weights, ((0, 0), (0, count)))

    def predict(self, rows: Floats) -> Ints:
        """Each row's nearest centre. A row with no observed cell gets the heaviest."""
        return nearest_centres(rows, self.centres, heaviest(self.weights)).labels

    def learn(self, rows: Floats) -> Ints:
        """Move the centres towards a batch, and return what `predict` now gives for it."""
        return self.absorb(*self.assign(rows))

    def assign(self, rows: Floats) -> tuple[Assignment, Floats]:
        """The first half of `learn`. A field seen for the first time starts at the batch's mean."""
        if self.has_unseen_field:
            self.centres = cover_fields(self.centres, rows)
        assignment = Assignment(rows, len(self.centres))
        return assignment, assignment.update(self.centres)[1]

    def absorb(self, assignment: Assignment, tally: Floats) -> Ints:
        erosion = absorb(self.centres, self.weights, tally, float(self.memory))
        assignment.update(self.centres, erosion, favourite=heaviest(self.weights), tally=False)
        return assignment.labels

    def to_arrays(self) -> Arrays:
        return {
            "centres": self.centres.copy(),
            "weights": self.weights.copy(),
            "memory": np.array(self.memory),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["centres"].copy(), arrays["weights"].copy(), arrays["memory"].item())
