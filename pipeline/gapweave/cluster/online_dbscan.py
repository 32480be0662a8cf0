"""DBSCAN for streams."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapweave._kernels.centres import too_large
from gapweave.cluster.drivers.density import NOISE
from gapweave.cluster.drivers.gappy_window import GappyWindow
from gapweave.cluster.inputs import Table, require_count, require_number
from gapweave.cluster.online import OnlineClusterer
from gapweave.cluster.records import Record
from gapweave.panel import Floats, Ints

_MOST_WAITING = 512


@dataclass(eq=False, repr=False)
class OnlineDBSCAN(OnlineClusterer):
    """Exact DBSCAN over the last `window` rows, with cluster ids that last.

    Core rows, their clusters and the noise (-1) are what batch DBSCAN gives on `completed_`, the window with
    its gaps filled from neighbours. A merge keeps the older id, a split leaves it with the larger part, and
    no id is reused. `labels_` covers the whole window, oldest first.

    >>> model = OnlineDBSCAN(eps=1.5, min_samples=2, window=4)
    >>> model.learn_many([[0, 0], [1, 0], [9, 9]])
    >>> model.labels_.tolist()
    [0, 0, -1]
    >>> model.learn_many([[9, 8], [9, None]])
    >>> model.labels_.tolist()
    [-1, 1, 1, 1]
    """

    eps: float = 0.5
    min_samples: int = 5
    window: int = 10_000

    @property
    def labels_(self) -> Ints:
        return self._current().density.labels()

    @property
    def core_sample_indices_(self) -> Ints:
        return np.flatnonzero(self._current().density.core)

    @property
    def completed_(self) -> Floats:
        return self._current().density.rows.copy()

    def fit_predict(self, X: Any, y: Any = None) -> Ints:
        """A label for every row of `X`, by the last window. `labels_` has only those still in it."""
        return self.fit(X).predict(X)

    def learn_one(self, x: Record) -> None:
        """Rows wait, and enter together when there are 512 or when a result is asked for."""
        packed = self._packer.pack(x)
        if not packed or too_large(np.frombuffer(packed)):
            self.partial_fit([x])
            return
        self._waiting.append(packed)
        if len(self._waiting) >= _MOST_WAITING:
            self._current()

    def predict_one(self, x: Record) -> int:
        """The cluster of the nearest core row within `eps`, or -1."""
        packed = self._packer.pack(x)
        if packed and not too_large(row := np.frombuffer(packed)):
            return int(self._predict(row[None])[0])
        return int(self.predict([x])[0]) if self.__sklearn_is_fitted__() else NOISE

    def __getstate__(self) -> Any:
        if self.__sklearn_is_fitted__():
            self._current()
        return super().__getstate__()

    def _current(self) -> GappyWindow:
        self._require_fitted()
        if self._waiting:
            self._state.slide(np.frombuffer(b"".join(self._waiting)).reshape(len(self._waiting), -1))
            self._waiting.clear()
        return self._state

    def _begin(self, table: Table) -> None:
        require_number("eps", self.eps, 0)
        require_count("min_samples", self.min_samples)
        require_count("window", self.window, self.min_samples)
        self._state = GappyWindow(self.eps, self.min_samples, self.window, table.rows.shape[1])
        self._waiting: list[bytes] = []

    def _add_fields(self, count: int) -> None:
        self._current().add_fields(count)

    def _learn(self, rows: Floats, check: Callable[[], None]) -> None:
        check()
        self._current().slide(rows)

    def _predict(self, rows: Floats) -> Ints:
        return self._current().predict(rows)
