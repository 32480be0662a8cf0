"""DBSCAN for rows at rest."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gapweave.cluster.base import Clusterer
from gapweave.cluster.drivers.density import NOISE, dbscan
from gapweave.cluster.drivers.donors import completed
from gapweave.cluster.inputs import require_count, require_number
from gapweave.panel import Floats, Ints


@dataclass(eq=False, repr=False)
class DBSCAN(Clusterer):
    """DBSCAN (Ester, Kriegel, Sander and Xu, 1996) by Euclidean distance, with gaps filled from neighbours.

    A row is core if `min_samples` rows, itself included, lie within `eps`. A border row takes the cluster of
    its nearest core row, so no partition depends on row order. A row with no observed cell is noise.

    >>> model = DBSCAN(eps=10, min_samples=4).fit([[x] for x in (0, 1, 2, 8, 17, 26, 32, 33, 34, 90)])
    >>> model.labels_.tolist()
    [0, 0, 0, 0, 0, 1, 1, 1, 1, -1]
    >>> model.border_clusters_
    {4: [0, 1]}
    """

    eps: float = 0.5
    min_samples: int = 5

    def fit(self, X: Any, y: Any = None) -> Self:
        require_number("eps", self.eps, 0)
        require_count("min_samples", self.min_samples)
        table = self._training_table(X)
        self._observed = table.rows.copy()
        self.completed_: Floats = completed(self._observed, self._observed)
        placed = slice(None) if self.completed_ is self._observed else ~np.isnan(table.rows).all(axis=1)
        self._fit = dbscan(self.completed_[placed], self.eps, self.min_samples)
        self.labels_: Ints = np.full(len(table.rows), NOISE)
        self.labels_[placed] = self._fit.labels
        self.core_sample_indices_: Ints = np.arange(len(table.rows))[placed][self._fit.core]
        self._adopt_fields(table)
        return self

    @property
    def components_(self) -> Floats:
        """The core rows."""
        self._require_fitted()
        return self.completed_[self.core_sample_indices_]

    @property
    def kinds_(self) -> NDArray[np.str_]:
        """For each row, "core", "border" or "noise"."""
        self._require_fitted()
        kinds = np.where(self.labels_ == NOISE, "noise", "border")
        kinds[self.core_sample_indices_] = "core"
        return kinds

    @property
    def border_clusters_(self) -> dict[int, list[int]]:
        """For each border row's index, every cluster with a core row within `eps` of it."""
        border = np.flatnonzero(self.kinds_ == "border")
        touched = np.full((len(border), min(self.labels_.max() + 1, self._fit.min_samples)), NOISE)
        self._fit.predict(self.completed_[border], touched)
        return {
            row: sorted(set(clusters) - {NOISE})
            for row, clusters in zip(border.tolist(), touched.tolist(), strict=True)
        }

    def predict(self, X: Any) -> Ints:
        """The cluster of each row's nearest core row within `eps`, or -1."""
        rows = self._rows(X)
        rows = np.where(np.isnan(self._observed).all(axis=0), np.nan, rows)
        return np.where(np.isnan(rows).all(axis=1), NOISE, self._fit.predict(completed(rows, self._observed)))
