"""What each regime says of each channel, in a form that can judge a row with some cells hidden."""

from typing import NamedTuple

import numpy as np

from gapweave._kernels.fill_types import Singles
from gapweave.panel import Floats


class RegimeMeans(NamedTuple):
    """Memberships that were computed before cells were hidden would give those cells away."""

    centres: Singles  # channels x regimes, largest regime first
    sharpness: Singles  # by channel, half the inverse variance about the centres

    @classmethod
    def of(cls, observed: Singles, memberships: Floats) -> "RegimeMeans":
        if memberships.shape[1] < 2:
            return cls(np.zeros((len(observed), 0), np.float32), np.zeros(len(observed), np.float32))
        shares = np.nan_to_num(memberships).astype(np.float32)
        shares = shares.T[np.argsort(-shares.sum(axis=0), kind="stable")].copy()

        def by_regime(series: Singles) -> Singles:
            sums: Singles = np.einsum("cr,kr->ck", series, shares)
            return sums

        values = np.nan_to_num(observed)
        mass = (
            by_regime((~np.isnan(observed)).astype(np.float32)) + 5
        )  # five rows' pull towards the whole series
        centres = by_regime(values) / mass
        variance = (by_regime(np.square(values)) + 5) / mass - centres**2
        pooled = np.average(variance, axis=1, weights=mass)
        return cls(centres, (0.5 / (pooled + 0.05)).astype(np.float32))

    def distances(self, filled: Singles) -> Singles:
        """Rows x regimes, less an amount that is the same across each row."""
        pulls = self.sharpness[:, None] * self.centres
        distances: Singles = (pulls * self.centres).sum(axis=0) - np.einsum(
            "ck,cr->kr", 2 * pulls, filled[: len(pulls)]
        ).T
        return np.ascontiguousarray(distances)
