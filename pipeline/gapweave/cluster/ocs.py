"""Fuzzy clustering that completes its rows."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from gapweave.cluster.base import CentreClusterer
from gapweave.cluster.drivers.annealing import Schedule
from gapweave.cluster.drivers.fuzzy import fit_fuzzy
from gapweave.cluster.drivers.gaussian import SHRINKAGE
from gapweave.cluster.inputs import require_choice, require_count, require_number
from gapweave.panel import Floats, Ints


@dataclass(eq=False, repr=False)
class OCS(OneToOneFeatureMixin, TransformerMixin, CentreClusterer):  # type: ignore[misc]
    """Fuzzy c-means with the optimal completion strategy (Hathaway and Bezdek, 2001).

    It minimises the energy, the sum of u^m |x - v|^2, over memberships u, centres v and the gaps of x. With
    `covariance="full"` Gaussian clusters then refine that fit, and the energy is the negative log-likelihood.

    >>> model = OCS(2, init=[0, 0, 1, 1]).fit([[0, 0], [0, 1], [9, 9], [9, None]])
    >>> model.labels_.tolist(), model.completed_[3].round(3).tolist()
    ([0, 0, 1, 1], [9.0, 9.0])
    """

    n_clusters: int = 8
    m: float = 2.0
    covariance: Literal["none", "full"] = "none"
    _: KW_ONLY
    init: Any = "k-means++"
    max_iter: int = 300
    tol: float = 1e-8
    shrinkage: float = SHRINKAGE
    seed: int | None = 0
    random_state: Any = None

    def _schedule(self) -> Schedule | None:
        return None

    def fit(self, X: Any, y: Any = None) -> Self:
        require_count("n_clusters", self.n_clusters)
        require_number("m", self.m, 1, 100)
        require_choice("covariance", self.covariance, ["none", "full"])
        require_count("max_iter", self.max_iter)
        require_number("tol", self.tol, 0, or_equal=True)
        require_number("shrinkage", self.shrinkage, 0, or_equal=True)
        schedule, rng = self._schedule(), self._generator()
        table = self._training_table(X, self.n_clusters)
        self._model, self.memberships_, self.completed_, self.energy_trace_ = fit_fuzzy(
            table.rows,
            self._first_centres(table, rng),
            method="cmfa" if schedule else "ocs",
            m=self.m,
            covariance=self.covariance,
            max_iter=self.max_iter,
            tol=self.tol,
            seed=rng,
            schedule=schedule,
            shrinkage=self.shrinkage,
        )
        self.labels_: Ints = self.memberships_.argmax(axis=1)
        self.cluster_centers_, self.covariances_ = self._model.centres, self._model.covariances
        self.weights_ = self._model.shares
        self.energy_, self.n_iter_ = float(self.energy_trace_[-1]), len(self.energy_trace_)
        self._adopt_fields(table)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Each row's memberships."""
        rows = self._rows(X)
        return self._model.complete(rows).memberships

    def predict(self, X: Any) -> Ints:
        labels: Ints = self.predict_proba(X).argmax(axis=1)
        return labels

    def transform(self, X: Any) -> Floats:
        """`X` with its gaps filled, and its columns in the fitted order."""
        rows = self._rows(X)
        return self._model.complete(rows).completed
