"""What the two streaming estimators share: river's interface, and fields that come and go by name."""

from collections.abc import Callable, Hashable
from copy import deepcopy
from typing import Any, Self

import river.base

from gapweave.cluster.base import Clusterer
from gapweave.cluster.inputs import Table, check_sizes, read_unchecked
from gapweave.cluster.records import RecordPacker, is_records
from gapweave.errors import InputError
from gapweave.panel import Floats, Ints


@river.base.Clusterer.register
class OnlineClusterer(Clusterer, river.base.Base):  # type: ignore[misc]
    # river's Clusterer is registered and not inherited: it has a `_more_tags`, which scikit-learn forbids.
    __or__ = river.base.Estimator.__or__
    __ror__ = river.base.Estimator.__ror__
    _unit_test_skips = river.base.Estimator._unit_test_skips
    _supervised = False
    _tags: set[str] = set()

    _packer = RecordPacker([])

    def _begin(self, table: Table) -> None:
        """Check the parameters and make an empty state."""
        raise NotImplementedError

    def _add_fields(self, count: int) -> None:
        raise NotImplementedError

    def _learn(self, rows: Floats, check: Callable[[], None]) -> None:
        """`check` refuses values that are too large. Call it before any change, unless there can be none."""
        raise NotImplementedError

    def _predict(self, rows: Floats) -> Ints:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Self:
        """Forget everything, and learn `X` as one batch."""
        table = self._training_table(X)
        self._begin(table)
        self._adopt_fields(table)
        self._learn(table.rows, lambda: None)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn a batch. A new column name adds a field, and an absent one is a gap."""
        table = self._read(X)
        if not self.__sklearn_is_fitted__():
            if not table.rows.size:
                return self
            check_sizes(table)
            self._begin(table)
            self._adopt_fields(table)
        elif (
            table.names
            and self._names
            and (new := [name for name in table.names if name not in self._packer.names])
        ):
            check_sizes(table)
            self._add_fields(len(new))
            self._name_fields([*self._names, *new])
        self._learn(self._aligned(table, self._names, self.n_features_in_), lambda: check_sizes(table))
        return self

    def predict(self, X: Any) -> Ints:
        """Each row's cluster. Nothing is learned, and fields that the model has not met are ignored."""
        self._require_fitted()
        table = self._read(X)
        check_sizes(table)
        if table.names and self._names and not is_records(X) and self._packer.names.isdisjoint(table.names):
            raise InputError(
                f"None of the columns {table.names} is among the fields, {self._names}. Rename them."
            )
        return self._predict(self._aligned(table, self._names, self.n_features_in_))

    def learn_many(self, X: Any) -> None:
        self.partial_fit(X)

    def predict_many(self, X: Any) -> Ints:
        return self.predict(X)

    def __setstate__(self, state: Any) -> None:
        # Dask, Ray and joblib may hand back read-only arrays, and learning writes to them.
        super().__setstate__(deepcopy(state))

    def _read(self, X: Any) -> Table:
        if is_records(X) and X and self._names is None and self.__sklearn_is_fitted__():
            raise InputError(
                f"This {type(self).__name__} began on an array, so its fields have no names to match "
                "keys to. Begin on a frame or on dicts, or pass arrays throughout."
            )
        return read_unchecked(X)

    def _adopt_fields(self, table: Table) -> None:
        super()._adopt_fields(table)
        self._name_fields(table.names)

    def _name_fields(self, names: list[Hashable] | None) -> None:
        self._names, self._packer = names, RecordPacker(names or [])
        self.n_features_in_ = len(names) if names else self.n_features_in_
