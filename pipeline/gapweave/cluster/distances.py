"""Distances between rows. Each one's `is_metric` says whether an index or a neighbourhood may rest on it.

Two rows give a number, a row and a table give a vector, and two tables give a matrix.

>>> partial([0, 0], [0, None]), partial([0, None], [0, 9]), partial([0, 0], [0, 9]), partial.is_metric
(0.0, 0.0, 9.0, False)
"""

from collections.abc import Callable, Mapping
from functools import update_wrapper
from typing import Any

import numpy as np

from gapweave.cluster.drivers.rows import tiled
from gapweave.cluster.drivers.starts import distance_table
from gapweave.cluster.inputs import Table, by_name, read_table, require
from gapweave.cluster.records import is_records
from gapweave.errors import InputError
from gapweave.panel import Floats


def _read_side(data: Any) -> tuple[Table, bool]:
    """The rows, and whether they were given as one row. A dict or a pandas Series names its fields."""
    single = isinstance(data, Mapping) or (np.ndim(data) == 1 and not is_records(data))
    if single and hasattr(data, "keys"):
        names = list(data.keys())
        return Table(read_table([[data[name] for name in names]]).rows, names), True
    return read_table([data] if single else data), single


class Distance:
    def __init__(self, between: Callable[..., Floats], is_metric: bool) -> None:
        self._between, self.is_metric = between, is_metric
        update_wrapper(self, between)

    def __call__(self, a: Any, b: Any, *more: Any, **named: Any) -> Any:
        (left, single_a), (right, single_b) = _read_side(a), _read_side(b)
        if left.names and right.names:
            names = list(dict.fromkeys(left.names + right.names))
            left, right = (Table(by_name(side, names), names) for side in (left, right))
        rows = right.rows
        require(rows.shape[1] == left.rows.shape[1], "b's number of fields", rows.shape[1], "the same as a's")
        table = self._between(left.rows, rows, *more, **named)
        table = table[0 if single_a else slice(None), 0 if single_b else slice(None)]
        return float(table) if single_a and single_b else table


def _distance(*, is_metric: bool) -> Callable[[Callable[..., Floats]], Distance]:
    return lambda between: Distance(between, is_metric)


def _squares(a: Floats, b: Floats) -> Floats:
    return distance_table(tiled(a), len(a), b).T


def _complete_squares(a: Floats, b: Floats) -> Floats:
    if np.isnan(a).any() or np.isnan(b).any():
        raise InputError("This distance needs complete rows. Fill the gaps first, or use `partial`.")
    return _squares(a, b)


@_distance(is_metric=True)
def euclidean(a: Floats, b: Floats) -> Floats:
    """Between complete rows."""
    return np.sqrt(_complete_squares(a, b))


@_distance(is_metric=False)
def squared_euclidean(a: Floats, b: Floats) -> Floats:
    """Between complete rows. It breaks the triangle inequality: 0, 1 and 2 give 1 + 1 < 4."""
    return _complete_squares(a, b)


@_distance(is_metric=False)
def partial(a: Floats, b: Floats) -> Floats:
    """Euclidean over the fields that both rows have, scaled up to all fields (Dixon, 1979); NaN if none.

    Right for choosing a centre, but a row with a gap can be at distance 0 from two rows that are far apart.
    """
    shared = (~np.isnan(a)).astype(np.float64) @ ~np.isnan(b).T
    return np.where(shared > 0, np.sqrt(_squares(a, b) * (a.shape[1] / shared.clip(1))), np.nan)


@_distance(is_metric=True)
def wasserstein(a: Floats, b: Floats, a_deviation: Any = 0.0, b_deviation: Any = 0.0) -> Floats:
    """The 2-Wasserstein distance between completed rows, taken as Gaussians with independent cells.

    The deviations are each cell's standard deviation, 0 if it was observed.
    """
    sides = []
    for rows, given in ((a, a_deviation), (b, b_deviation)):
        deviations = np.broadcast_to(np.asarray(given, np.float64), rows.shape)
        require(bool((deviations >= 0).all()), "A standard deviation", deviations.min(initial=0), "0 or more")
        sides.append(np.hstack([rows, deviations]))
    return np.sqrt(_complete_squares(*sides))


@_distance(is_metric=True)
def mahalanobis(a: Floats, b: Floats, covariance: Any) -> Floats:
    """Between complete rows, in the units of one covariance matrix, such as a fitted cluster's."""
    matrix, shape = np.asarray(covariance, np.float64), (a.shape[1],) * 2
    require(matrix.shape == shape, "The shape of covariance", matrix.shape, str(shape))
    try:
        whitening = np.linalg.inv(np.linalg.cholesky(matrix))
    except np.linalg.LinAlgError:
        raise InputError("covariance must be positive definite. Add a little to its diagonal.") from None
    a, b = (np.einsum("rf,gf->rg", rows - b[:1].sum(axis=0), whitening) for rows in (a, b))
    return np.sqrt(_complete_squares(a, b))
