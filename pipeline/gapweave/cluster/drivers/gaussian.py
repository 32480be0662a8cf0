"""Clusters with full covariance, by expectation-maximisation over the observed cells."""

from typing import NamedTuple

import numpy as np

from gapweave._kernels.gaussian import expect
from gapweave.cluster.drivers.ocs import Completion, has_converged
from gapweave.cluster.drivers.rows import field_means, field_variances, frozen, shards
from gapweave.panel import Floats, Ints
from gapweave.threads import thread_map

SHRINKAGE = 20.0  # rows, spread as the pooled covariance is, that each cluster is credited with
_RIDGE = 1e-6
_START_ROWS = 4096
_NOTHING = np.empty((0, 0))


class Gaussians(NamedTuple):
    centres: Floats
    covariances: Floats
    shares: Floats


class GroupedRows:
    """Rows in order of their number of gaps, so that those in one tile need the same work."""

    def __init__(self, rows: Floats, clusters: int) -> None:
        self._rows = frozen(rows)
        gaps = np.isnan(rows).sum(axis=1)
        self.observed_cells = int(rows.size - gaps.sum())
        self._empty = gaps == rows.shape[1]
        self._padding = int(gaps[~self._empty].max(initial=0)) + 1
        self._shards: list[Ints] = []
        for part in shards(len(rows), clusters * (rows.shape[1] + 4) ** 2):
            order = np.argsort(gaps[part].astype(np.uint16), kind="stable") + part.start
            self._shards.append(order[~self._empty[order]])

    def expect(self, model: Gaussians, result: Completion | None = None) -> tuple[Floats, float]:
        """Each cluster's moments (or instead `result` is set), and the negative log-likelihood."""
        clusters, fields = model.centres.shape
        padded = fields + self._padding
        precisions = np.tile(np.eye(padded), (clusters, 1, 1))
        scales = np.sqrt(np.einsum("kff->kf", model.covariances))
        products = scales[:, :, None] * scales[:, None, :]
        correlations = model.covariances / products
        precisions[:, :fields, :fields] = np.linalg.inv(correlations) / products
        log_weights = (
            np.log(model.shares) - np.linalg.slogdet(correlations)[1] / 2 - np.log(scales).sum(axis=1)
        )

        def work(order: Ints) -> tuple[Floats, float]:
            moments = np.zeros((0 if result else clusters, padded + 1, padded + 1))
            outputs = result or (_NOTHING, _NOTHING)
            return moments, expect(
                self._rows, order, model.centres, precisions, log_weights, moments, *outputs
            )

        moments, likelihoods = zip(*thread_map(work, self._shards), strict=True)
        return np.sum(moments, axis=0), self.observed_cells * np.log(2 * np.pi) / 2 - sum(likelihoods)

    def finish(self, model: Gaussians) -> tuple[Completion, float]:
        result = Completion(np.zeros((len(self._rows), len(model.centres))), self._rows.copy())
        return result, self.expect(model, result)[1]


def maximise(model: Gaussians, moments: Floats, ridge: Floats, shrinkage: float) -> Gaussians:
    fields = len(ridge)
    weights = moments[:, -1, -1] + 1e-10
    moves = moments[:, -1, :fields] / weights[:, None]
    lower = moments[:, :fields, :fields]
    scatters = lower + np.tril(lower, -1).transpose(0, 2, 1)
    scatters -= weights[:, None, None] * (moves[:, :, None] * moves[:, None, :])
    pooled = scatters.sum(axis=0) / weights.sum()
    covariances = (scatters + shrinkage * pooled) / (weights + shrinkage)[:, None, None]
    # The second term keeps a cluster invertible when a wild row has stretched it along one line.
    diagonals = np.einsum("kff->kf", covariances)
    diagonals += ridge + 1e-10 * diagonals
    return Gaussians(model.centres + moves, covariances, (weights + shrinkage) / (weights + shrinkage).sum())


def _first_variances(rows: Floats, centres: Floats) -> Floats:
    """Of each field about the rows' own centres, and above 0 even if it is constant in each cluster."""
    ordered, seen = np.sort(rows, axis=0), (~np.isnan(rows)).sum(axis=0)
    low, high = (ordered[place, np.arange(len(seen))] for place in (seen // 20, seen - 1 - seen // 20))
    spread = np.where(high > low, (high - low) ** 2, field_variances(rows - low))
    within = np.nan_to_num(field_means((rows - centres) ** 2))
    return np.where(spread > 0, within + _RIDGE * spread, np.maximum(within, 1))


def refine(
    rows: Floats,
    centres: Floats,
    memberships: Floats,
    max_iter: int,
    tol: float,
    shrinkage: float = SHRINKAGE,
) -> tuple[Gaussians, Completion, list[float]]:
    """From a plain fit: the model, the completion and the negative log-likelihood after each step."""
    some = slice(None, None, len(rows) // _START_ROWS + 1)
    within = _first_variances(rows[some], centres[memberships[some].argmax(axis=1)])
    shares = memberships[some].mean(axis=0) + 1e-10
    model = Gaussians(centres, np.tile(np.diag(within), (len(centres), 1, 1)), shares / shares.sum())
    grouped = GroupedRows(rows, len(centres))
    trace: list[float] = []
    while len(trace) < max_iter - 1 and not (tol and has_converged(trace, tol**0.5 * len(rows))):
        moments, energy = grouped.expect(model)
        model = maximise(model, moments, _RIDGE * within, shrinkage)
        trace.append(energy)
    completion, energy = grouped.finish(model)
    return model, completion, [*trace, energy]
