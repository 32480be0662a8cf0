"""A density window over rows with gaps, which are filled from neighbours as they enter."""

import numpy as np

from gapweave.cluster.drivers.density import NOISE
from gapweave.cluster.drivers.donors import Donors
from gapweave.cluster.drivers.rows import widened, with_data
from gapweave.cluster.drivers.window import DensityWindow
from gapweave.panel import Floats, Ints

_DONORS_ADDED = 256  # rows after which donors are chosen from the window again
_WELL_KNOWN = 1024  # observations of a field after which more would hardly change its fills


class GappyWindow:
    """A row with no observed cell has no place to be, so it stays out of the window."""

    def __init__(self, eps: float, min_samples: int, window: int, fields: int) -> None:
        self.density = DensityWindow(eps, min_samples, window, fields)
        self._gaps = np.empty((0, fields), bool)
        self._donors: Donors | None = None
        self._seen = np.zeros(fields, np.int64)  # observations of each field
        self._seen_at_refill = np.zeros(fields, np.int64)

    @property
    def observed(self) -> Floats:
        return np.where(self._gaps, np.nan, self.density.rows)

    def add_fields(self, count: int) -> None:
        self._gaps = np.pad(self._gaps, ((0, 0), (0, count)), constant_values=True)
        self._seen, self._seen_at_refill = (
            np.pad(self._seen, (0, count)),
            np.pad(self._seen_at_refill, (0, count)),
        )
        self._donors = None
        self.density.remeasure(np.nan_to_num(widened(self.density.rows, count)))

    def slide(self, rows: Floats) -> None:
        size, rows = self.density.window, with_data(rows)
        for start in range(0, len(rows), size):
            self._slide(rows[start : start + size])

    def _slide(self, rows: Floats) -> None:
        gaps = np.isnan(rows)
        self._seen += len(rows) - gaps.sum(axis=0)
        # While a field is young, the window's fills are made again each time that its observations double.
        young = (self._seen > 2 * self._seen_at_refill) & (self._seen_at_refill < _WELL_KNOWN)
        refill = young.any() and self._gaps[:, young].any()
        if not young.any() and self._donors and len(self._donors.added) + len(rows) <= _DONORS_ADDED:
            self._donors.add(rows)
        elif refill or gaps.any():
            self._donors = Donors(np.concatenate([self.observed, rows]))
        else:
            self._donors = None
        if self._donors and refill:
            self.density.remeasure(self._donors.complete(self.observed))
        if self._donors and gaps.any():
            rows = self._donors.complete(rows)
        if young.any():
            self._seen_at_refill = self._seen.copy()
        self.density.slide(rows)
        self._gaps = np.concatenate([self._gaps, gaps])[-self.density.window :]

    def predict(self, rows: Floats) -> Ints:
        rows = np.where(self._seen > 0, rows, np.nan)
        gaps = np.isnan(rows)
        labels = self.density.predict(
            (self._donors or Donors(self.observed)).complete(rows) if gaps.any() else rows
        )
        return np.where(gaps.all(axis=1), NOISE, labels)
