"""What every estimator shares: scikit-learn's interface, and matching columns to fields by name."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import NotFittedError

from gapweave.cluster.drivers.rows import frozen
from gapweave.cluster.drivers.starts import centres_of, random_centres, start_centres
from gapweave.cluster.inputs import (
    Table,
    by_name,
    read_labels,
    read_table,
    require,
    require_choice,
    require_count,
)
from gapweave.cluster.records import is_records
from gapweave.errors import InputError
from gapweave.panel import Floats


class Clusterer(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    n_features_in_: int
    _names: list[Hashable] | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_in_")

    @property
    def feature_names_in_(self) -> Any:
        if not self._names or not all(isinstance(name, str) for name in self._names):
            raise AttributeError("feature_names_in_ needs a fit on fields with names.")
        return np.array(self._names, dtype=object)

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} has seen no rows yet. Call fit first.")

    def _training_table(self, X: Any, clusters: int = 1) -> Table:
        table = read_table(X)
        if len(table.rows) < clusters:
            raise InputError(
                f"n_samples={len(table.rows)} is too few: {type(self).__name__} needs at least {clusters}, "
                "one for each cluster."
            )
        if np.isnan(table.rows[0]).all() and np.isnan(table.rows).all():
            raise InputError("Every value is missing, so there is nothing to cluster.")
        return table

    def _adopt_fields(self, table: Table) -> None:
        self._names, self.n_features_in_ = table.names, table.rows.shape[1]

    def _rows(self, X: Any) -> Floats:
        """Rows for a fitted model. Only dicts may leave a field out: in a frame, that is likelier a slip."""
        self._require_fitted()
        table = read_table(X)
        if table.names is not None and self._names is not None:
            unknown = [name for name in table.names if name not in self._names]
            absent = [] if is_records(X) else [name for name in self._names if name not in table.names]
            if unknown or absent:
                raise InputError(
                    f"The columns differ from those fitted: {unknown} are new and {absent} are absent. "
                    "Drop new columns, and add absent ones as NaN."
                )
        return self._aligned(table, self._names, self.n_features_in_)

    def _aligned(self, table: Table, names: list[Hashable] | None, width: int) -> Floats:
        """By name where both sides have names, with gaps for absent fields. Otherwise by position."""
        rows = table.rows
        if not len(rows):
            return frozen(np.empty((0, width)))
        if table.names is None or names is None:
            if rows.shape[1] != width:
                raise InputError(
                    f"X has {rows.shape[1]} features, but {type(self).__name__} is expecting {width} "
                    "features as input. Fields are matched by name only if every call names them."
                )
            return rows
        return by_name(table, names)


class CentreClusterer(Clusterer):
    """A clusterer with `n_clusters` centres and a random start."""

    n_clusters: int
    init: Any
    seed: int | None
    random_state: Any

    def _generator(self) -> np.random.Generator:
        """river looks for `seed` and scikit-learn for `random_state`, which wins if it is set."""
        if isinstance(self.random_state, np.random.RandomState | np.random.Generator):
            return np.random.default_rng(list(self.random_state.bytes(16)))
        name, seed = ("seed", self.seed) if self.random_state is None else ("random_state", self.random_state)
        if seed is not None:
            require_count(name, seed, 0)
        return np.random.default_rng(seed)

    def _first_centres(self, table: Table, rng: np.random.Generator) -> Floats:
        rows, k = table.rows, self.n_clusters
        if isinstance(self.init, str):
            require_choice("init", self.init, ["k-means++", "random"])
            return (random_centres if self.init == "random" else start_centres)(rows, k, rng)
        require(hasattr(self.init, "__len__"), "init", self.init, '"k-means++", "random", centres or labels')
        if np.ndim(self.init) == 1 and not is_records(self.init):
            labels, distinct = read_labels(self.init, len(rows), "init")
            require(distinct == k, "The number of labels in init", distinct, f"n_clusters, {k}")
            return centres_of(rows, labels, k)
        given, shape = read_table(self.init), (k, rows.shape[1])
        require(
            given.rows.shape == shape, "The shape of init", given.rows.shape, f"clusters x fields, {shape}"
        )
        if given.names and table.names and set(given.names) == set(table.names):
            return by_name(given, table.names)
        return given.rows
