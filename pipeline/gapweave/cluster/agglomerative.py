"""Hierarchical clustering."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from gapweave.cluster.base import Clusterer
from gapweave.cluster.drivers.hierarchy import MAX_LEAVES, merge_tree
from gapweave.cluster.inputs import require, require_choice, require_count, require_number
from gapweave.panel import Ints

_MOST_LEAVES = 30_000  # their distances take 7 GB


@dataclass(eq=False, repr=False)
class Agglomerative(Clusterer):
    """Bottom-up clustering by SciPy's linkage, with gaps filled from neighbours.

    `linkage_matrix_` is SciPy's, over the rows in `leaves_`. Those are all the rows, or past `max_leaves` a
    summary of them; `leaf_of_` gives each row's leaf. The tree is cut at `n_clusters`, or with
    `n_clusters=None` at `distance_threshold`.

    >>> model = Agglomerative(2, linkage="single").fit([[0, 0], [0, 1], [9, 9], [9, None]])
    >>> model.labels_.tolist(), model.cut(3).tolist()
    ([0, 0, 1, 1], [0, 1, 2, 2])
    """

    n_clusters: int | None = 2
    linkage: str = "ward"
    _: KW_ONLY
    distance_threshold: float | None = None
    max_leaves: int = MAX_LEAVES
    seed: int | None = 0

    def fit(self, X: Any, y: Any = None) -> Self:
        self._check_parameters()
        table = self._training_table(X, self.n_clusters or 1)
        self._tree = merge_tree(table.rows, self.linkage, self.max_leaves, self.seed)
        self.linkage_matrix_, self.leaves_, self.leaf_of_ = self._tree
        threshold = self.distance_threshold or 0
        self.n_clusters_ = self.n_clusters or int((self.linkage_matrix_[:, 2] >= threshold).sum()) + 1
        self._adopt_fields(table)
        self.labels_ = self.cut(self.n_clusters_)
        return self

    def cut(self, n_clusters: int) -> Ints:
        """Labels for another number of clusters from the same tree, numbered by their first rows."""
        self._require_fitted()
        leaves = len(self.leaves_)
        require_count("n_clusters", n_clusters)
        require(n_clusters <= leaves, "n_clusters", n_clusters, f"at most the number of leaves, {leaves}")
        return self._tree.cut(n_clusters)

    def _check_parameters(self) -> None:
        require_choice("linkage", self.linkage, ["single", "complete", "average", "ward"])
        if self.distance_threshold is None:
            require_count("n_clusters", self.n_clusters)
        else:
            require_number("distance_threshold", self.distance_threshold, 0, or_equal=True)
            require(self.n_clusters is None, "n_clusters", self.n_clusters, "None with a distance_threshold")
        if self.seed is not None:
            require_count("seed", self.seed, 0)
        require_count("max_leaves", self.max_leaves, max(self.n_clusters or 0, 2))
        require(self.max_leaves <= _MOST_LEAVES, "max_leaves", self.max_leaves, f"at most {_MOST_LEAVES}")
