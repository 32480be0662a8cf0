"""Density clusters and outliers.

DBSCAN runs on a bounded sample. Every row is then judged against that sample's core points, as a border point
is, so the cost is linear and all blocks agree.
"""

from dataclasses import replace

import numpy as np

from gapweave._kernels.regimes import CORES_IN_BLOCK, first_core_within
from gapweave.cluster.drivers.density import dbscan
from gapweave.cluster.drivers.rows import shards, tiled
from gapweave.cluster.drivers.starts import distance_table
from gapweave.columns import NOISE
from gapweave.panel import Floats, Ints, Panel
from gapweave.regimes.identity import inherit_ids
from gapweave.regimes.model import Cores, RegimeModel
from gapweave.threads import thread_map

MIN_SAMPLES = 8
SAMPLE_ROWS = 2_048
_ROWS_OF_EACH_REGIME = 64  # at least, so that a small regime is not taken for noise
_EPS_MARGIN = 1.3  # over the distance within which nine rows in ten would be core
_LEAST_EPS = 0.05


class CoreSet:
    """Core points in features, laid out for searching. Earlier ones are tried first."""

    def __init__(self, features: Floats, ids: Ints, eps: float) -> None:
        count, width = -(-len(ids) // CORES_IN_BLOCK), features.shape[1]
        padded = np.resize(np.arange(len(ids)), count * CORES_IN_BLOCK)
        self._blocks = features[padded].reshape(count, CORES_IN_BLOCK, width).transpose(0, 2, 1).copy()
        self._ids, self._reach = np.append(ids[padded], NOISE), eps**2

    def label(self, *views: Floats) -> Ints:
        """Each row's density cluster, by the first of these views of it that lies within eps of a core."""
        found = np.full(len(views[0]), -1)

        def search(part: slice) -> None:
            for view in views:
                first_core_within(view[part], self._blocks, self._reach, found[part])

        thread_map(search, shards(len(found), views[0].shape[1] * CORES_IN_BLOCK))
        return self._ids[found]


def density_labels(model: RegimeModel, panel: Panel, completed: Floats) -> Ints:
    """Each row's density cluster, or -1. Fills help to place a row, but only its observed cells make it noise."""
    views = (model.scaling.features_of(values, panel.fields) for values in (completed, panel.values))
    return CoreSet(model.core_features, model.cores.ids, model.eps).label(*views)


def _with_borrowed_cells(rows: Floats, donors: Floats, rng: np.random.Generator) -> Floats:
    """Gaps take values from random donors. Filled from the centre, a regime would look tighter than it is."""
    rows = rows.copy()
    for column, given in zip(rows.T, donors.T, strict=True):
        if (gaps := np.isnan(column)).any() and len(given := given[~np.isnan(given)]):
            column[gaps] = rng.choice(given, gaps.sum())
    return rows


def _eps(rows: Floats, labels: Ints, min_samples: int) -> float:
    """Wide enough for the sparsest regime."""
    tiles, eps = tiled(rows), _LEAST_EPS
    for label in np.unique(labels):
        some = rows[labels == label][: 2 * _ROWS_OF_EACH_REGIME]
        neighbours = min(min_samples, len(some)) - 1
        squares = np.partition(distance_table(tiles, len(rows), some), neighbours, axis=1)[:, neighbours]
        # In one or two fields neighbours are so close that a regime's own tails would count as noise.
        radius = np.median(np.linalg.norm(some - np.median(some, axis=0), axis=1))
        eps = max(eps, _EPS_MARGIN * np.sqrt(np.quantile(squares, 0.9, method="lower")), 0.7 * radius)
    return float(eps)


def fit_density(model: RegimeModel, features: Floats, labels: Ints, rng: np.random.Generator) -> RegimeModel:
    """The model with the eps and cores of these rows, whose regimes are `labels`. Density ids carry on."""
    share = min(1.0, SAMPLE_ROWS / len(features))
    groups = [features[labels == label] for label in np.unique(labels)]
    chosen = [rng.permutation(len(g))[: max(round(share * len(g)), _ROWS_OF_EACH_REGIME)] for g in groups]
    rows = np.vstack([_with_borrowed_cells(g[some], g, rng) for g, some in zip(groups, chosen, strict=True)])
    rows = np.nan_to_num(_with_borrowed_cells(rows, features, rng))
    min_samples = min(MIN_SAMPLES, max(map(len, chosen)))
    eps = _eps(rows, np.repeat(np.arange(len(groups)), list(map(len, chosen))), min_samples)

    fit = dbscan(rows, eps, min_samples)
    core = rng.permutation(np.flatnonzero(fit.core))
    shared = ~np.isnan(model.core_features).any(axis=0)
    earlier = CoreSet(model.core_features[:, shared], model.cores.ids, eps).label(
        rows[core].compress(shared, axis=1)
    )
    ids = inherit_ids(fit.labels[core], earlier, model.next_density_id)
    return replace(
        model,
        eps=eps,
        cores=Cores(model.scaling.unscale(rows[core]), ids[fit.labels[core]]),
        next_density_id=max(model.next_density_id, int(ids.max()) + 1),
    )
