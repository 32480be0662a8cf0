"""Continuous mean-field annealing (Lee, 2017): memberships are spins, sampled by Metropolis as they cool."""

from dataclasses import dataclass

import numpy as np

from gapweave._kernels.fuzzy import MODULUS, run_chains
from gapweave._kernels.lanes import WIDTH
from gapweave._kernels.pairs import squared_distances
from gapweave.cluster.drivers.ocs import FilledRows
from gapweave.cluster.drivers.rows import field_variances, frozen, tiled
from gapweave.panel import Floats

_FILL_BELOW = 1e-3  # fills made at higher temperatures would lock rows into the wrong clusters
# Heat makes all centres alike. A weak pull to the start decides which way they part, where the data does not.
_PULL = 0.1


@dataclass(frozen=True)
class Schedule:
    """Temperatures are in units of the data's total variance."""

    start_temperature: float = 1.0
    end_temperature: float = 1e-4
    cooling: float = 0.93
    chain_length: int = 8  # trades offered to each membership at each temperature
    sample_size: int = 2000

    @property
    def temperatures(self) -> Floats:
        steps = int(np.log(self.end_temperature / self.start_temperature) / np.log(self.cooling)) + 1
        return self.start_temperature * self.cooling ** np.arange(steps, dtype=np.float64)


def anneal(rows: Floats, centres: Floats, m: float, schedule: Schedule, rng: np.random.Generator) -> Floats:
    """The centres at the end of the schedule."""
    k, variance = len(centres), field_variances(rows).sum()
    if k == 1 or variance == 0:
        return centres
    gaps = np.isnan(rows)
    origin = centres.mean(axis=0)
    rows, centres = rows - origin, centres - origin
    start = centres.copy()
    first, _ = FilledRows(rows, k).finish(centres, m)
    spins = np.nan_to_num(tiled(first.memberships).transpose(1, 0, 2)).copy()
    tiles, values, counted = tiled(rows), np.where(gaps, 0, rows), (~gaps).astype(np.float64)
    for temperature in schedule.temperatures:
        partners = (np.arange(k) + rng.integers(1, k, (schedule.chain_length, k))) % k
        seeds = rng.integers(1, MODULUS, (len(tiles), WIDTH)).astype(np.float64)
        squares = squared_distances(tiles, frozen(centres))
        means = run_chains(spins, squares, float(m), temperature * variance, partners, seeds)
        weights = means.reshape(k, -1)[:, : len(rows)] ** m
        # einsum, because BLAS may round differently with another thread count.
        behind = np.einsum("kr,rf->kf", weights, counted)
        np.divide(np.einsum("kr,rf->kf", weights, values), behind, out=centres, where=behind > 0)
        if temperature >= _FILL_BELOW:
            centres += _PULL * (start - centres)
        elif gaps.any():
            fills = np.einsum("kr,kf->rf", weights / weights.sum(axis=0), centres)
            values, counted = np.where(gaps, fills, rows), np.ones_like(rows)
            tiles = tiled(values)
    annealed: Floats = centres + origin
    return annealed
