"""K-Means for streams."""

from collections.abc import Callable, Hashable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gapweave.cluster.base import CentreClusterer
from gapweave.cluster.drivers.minibatch import MEMORY
from gapweave.cluster.drivers.streaming import KMeansStream, one_row
from gapweave.cluster.inputs import Table, require_count, require_number
from gapweave.cluster.online import OnlineClusterer
from gapweave.cluster.records import Record
from gapweave.panel import Floats, Ints


@dataclass(eq=False, repr=False)
class MiniBatchKMeans(OnlineClusterer, CentreClusterer):
    """Mini-batch K-Means (Sculley, 2010) over each row's observed cells.

    Each cell of a centre is a running mean whose past is worth at most `memory` values, so centres follow
    drift and a quiet regime keeps its centre. A regime that first appears late takes a centre from two that
    overlap. `labels_` belongs to the last batch.

    >>> model = MiniBatchKMeans(2)
    >>> for x in [{"a": 0, "b": 0}, {"a": 9, "b": 9}, {"a": 1}, {"b": 8, "c": 5}]:
    ...     model.learn_one(x)
    >>> model.predict_one({"a": 0.5}), model.predict_one({"a": None, "b": 7})
    (0, 1)
    """

    n_clusters: int = 8
    _: KW_ONLY
    init: Any = "k-means++"
    memory: float = MEMORY
    seed: int | None = 0
    random_state: Any = None

    @property
    def cluster_centers_(self) -> Floats:
        self._require_fitted()
        return self._stream.state.centres.copy()

    @property
    def centers(self) -> dict[int, dict[Hashable, float]]:
        """The centres by field name, as river's clusterers give them."""
        if not self.__sklearn_is_fitted__():
            return {}
        names = self._names or range(self.n_features_in_)
        return dict(
            enumerate(dict(zip(names, centre, strict=True)) for centre in self.cluster_centers_.tolist())
        )

    def learn_one(self, x: Record) -> None:
        packed = self._packer.pack(x)
        if not (packed and self._stream.learn_packed(packed)):
            batch_labels = getattr(self, "labels_", np.empty(0, np.int64))
            self.partial_fit([x])
            self.labels_: Ints = batch_labels

    def predict_one(self, x: Record) -> int:
        """The nearest centre; 0 before anything has been learned."""
        packed = self._packer.pack(x)
        label: int = one_row.nearest(packed, self._stream.state.centres) if packed else -1
        if label >= 0:
            return label
        return int(self.predict([x])[0]) if self.__sklearn_is_fitted__() else 0

    def _begin(self, table: Table) -> None:
        require_count("n_clusters", self.n_clusters)
        require_number("memory", self.memory, 1, or_equal=True)
        rng = self._generator()
        stream = KMeansStream(self.n_clusters, table.rows.shape[1], self.memory, rng)
        if not (isinstance(self.init, str) and self.init == "k-means++"):
            stream.start_at(self._first_centres(table, rng))
        self._stream = stream

    def _add_fields(self, count: int) -> None:
        self._stream.add_fields(count)

    def _learn(self, rows: Floats, check: Callable[[], None]) -> None:
        self.labels_ = self._stream.learn(rows, check) if len(rows) else np.empty(0, np.int64)

    def _predict(self, rows: Floats) -> Ints:
        return self._stream.state.predict(rows)
