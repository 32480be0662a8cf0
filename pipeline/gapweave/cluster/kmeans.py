"""K-Means for rows at rest."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from gapweave._kernels.centres import heaviest
from gapweave.cluster import distances
from gapweave.cluster.base import CentreClusterer
from gapweave.cluster.drivers.lloyd import lloyd, nearest_centres
from gapweave.cluster.inputs import require_count, require_number
from gapweave.panel import Floats, Ints


@dataclass(eq=False, repr=False)
class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CentreClusterer):  # type: ignore[misc]
    """Lloyd's K-Means. `inertia_`, which it minimises, is the sum of squares over observed cells.

    `init` is "k-means++" (greedy, then mended by swaps), "random", an array of centres, or a label for each
    row.

    >>> model = KMeans(2, init=[[0, 0], [9, 9]]).fit([[0, 1], [2, None], [8, 8], [None, 10]])
    >>> model.labels_.tolist(), model.cluster_centers_.tolist()
    ([0, 0, 1, 1], [[1.0, 1.0], [8.0, 9.0]])
    """

    n_clusters: int = 8
    _: KW_ONLY
    init: Any = "k-means++"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    seed: int | None = 0
    random_state: Any = None

    def fit(self, X: Any, y: Any = None) -> Self:
        starts: Any = 1 if self.n_init == "auto" else self.n_init
        require_count("n_clusters", self.n_clusters)
        require_count("n_init", starts)
        require_count("max_iter", self.max_iter)
        require_number("tol", self.tol, 0, or_equal=True)
        table, rng = self._training_table(X, self.n_clusters), self._generator()
        fits = (
            lloyd(table.rows, self._first_centres(table, rng), self.max_iter, self.tol)
            for _ in range(starts if isinstance(self.init, str) else 1)
        )
        best = min(fits, key=lambda fit: fit.inertia)
        self._adopt_fields(table)
        self.cluster_centers_, self.labels_ = best.centres, best.labels
        self.inertia_, self.n_iter_ = best.inertia, best.steps
        self._favourite, self._n_features_out = heaviest(best.counts), self.n_clusters
        return self

    def predict(self, X: Any) -> Ints:
        """Each row's nearest centre. A row with no observed cell gets the largest cluster."""
        return nearest_centres(self._rows(X), self.cluster_centers_, self._favourite).labels

    def transform(self, X: Any) -> Floats:
        """The partial distance from each row to each centre."""
        table: Floats = distances.partial(self._rows(X), self.cluster_centers_)
        return table

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the sum of squares."""
        return -float(nearest_centres(self._rows(X), self.cluster_centers_).costs.sum())
