"""Density clusters and outliers.

DBSCAN runs on a bounded sample. Every row is then judged against that sample's core points, as a border point
is, so the cost is linear and all blocks agree. Each regime has its own eps: with one for all, either a loose
regime would be all noise or a spike in a tight one would pass.
"""

from dataclasses import replace

import numpy as np

from gapweave._kernels.regimes import CORES_IN_BLOCK, first_core_within
from gapweave.cluster.drivers.density import dbscan
from gapweave.cluster.drivers.rows import shards, tiled
from gapweave.cluster.drivers.starts import distance_table
from gapweave.columns import NOISE
from gapweave.panel import Floats, Ints, Mask, Panel
from gapweave.regimes.identity import inherit_ids
from gapweave.regimes.model import Cores, RegimeModel
from gapweave.threads import thread_map

MIN_SAMPLES = 8
SAMPLE_ROWS = 2_048
_ROWS_OF_EACH_REGIME = 64  # at least, so that a small regime is not taken for noise
_EPS_MARGIN = 1.4  # over the distance within which nine rows in ten would be core
_SPELLS = 16  # into which a regime's span is cut
_FEWEST_DONORS = 32
_LEAST_EPS = 0.05


class CoreSet:
    """Core points in features, laid out for searching. Earlier ones are tried first."""

    def __init__(self, features: Floats, ids: Ints, reach: Floats) -> None:
        count, width = -(-len(ids) // CORES_IN_BLOCK), features.shape[1]
        padded = np.resize(np.arange(len(ids)), count * CORES_IN_BLOCK)
        self._blocks = features[padded].reshape(count, CORES_IN_BLOCK, width).transpose(0, 2, 1).copy()
        self._ids, self._reach = (
            np.append(ids[padded], NOISE),
            reach[padded].reshape(count, CORES_IN_BLOCK) ** 2,
        )

    def label(self, *views: Floats) -> Ints:
        """Each row's density cluster, by the first of these views of it that lies within reach of a core."""
        found = np.full(len(views[0]), -1)

        def search(part: slice) -> None:
            for view in views:
                first_core_within(view[part], self._blocks, self._reach, found[part])

        thread_map(search, shards(len(found), views[0].shape[1] * CORES_IN_BLOCK))
        ids: Ints = self._ids[found]
        return ids


def density_labels(model: RegimeModel, panel: Panel, completed: Floats) -> Ints:
    """Each row's density cluster, or -1. Fills help to place a row, but only observed cells make it noise."""
    views = (model.scaling.features_of(values, panel.fields) for values in (completed, panel.values))
    return CoreSet(model.core_features, model.cores.ids, model.cores.reach).label(*views)


def _with_borrowed_cells(rows: Floats, donors: Floats, rng: np.random.Generator) -> Floats:
    """Gaps take values from random donors. Filled from the centre, a regime would look tighter than it is.

    A field with too few donors is left blank throughout, and makes no row of this regime an outlier.
    """
    rows = rows.copy()
    for column, offered in zip(rows.T, donors.T, strict=True):
        gaps, given = np.isnan(column), offered[~np.isnan(offered)]
        if len(given) < min(_FEWEST_DONORS, len(donors) / 8):
            column[:] = np.nan
        else:
            column[gaps] = rng.choice(given, gaps.sum())
    return rows


def _eps_and_cores(own: Floats, rows: Floats, own_time: Ints, time: Ints) -> tuple[float, Mask]:
    """The eps of one regime's rows among all `rows`, and which of them are core at it."""
    squares = distance_table(tiled(rows), len(rows), own)
    needed = min(MIN_SAMPLES, len(own))
    # Rows to come have no neighbours from their own hour, which slowly moving fields make the closest of all.
    tried = slice(2 * _ROWS_OF_EACH_REGIME)
    apart = np.abs(own_time[tried, None] - time) >= np.ptp(own_time) // _SPELLS
    apart |= apart[:, np.isin(time, own_time)].sum(axis=1, keepdims=True) < 2 * needed
    farthest = np.partition(np.where(apart, squares[tried], np.inf), needed - 1, axis=1)[:, needed - 1]
    # In one or two fields neighbours are so close that a regime's own tails would count as noise.
    radius = np.median(np.linalg.norm(own - np.median(own, axis=0), axis=1))
    eps = max(_EPS_MARGIN * np.sqrt(np.quantile(farthest, 0.9, method="lower")), 0.7 * radius, _LEAST_EPS)
    return float(eps), (squares <= eps**2).sum(axis=1) >= needed


def fit_density(
    model: RegimeModel, features: Floats, labels: Ints, time: Ints, rng: np.random.Generator
) -> RegimeModel:
    """The model with the eps and cores of these rows, whose regimes are `labels`. Density ids carry on."""
    share = min(1.0, SAMPLE_ROWS / len(features))
    groups = [features[labels == label] for label in np.unique(labels)]
    chosen = [rng.permutation(len(g))[: max(round(share * len(g)), _ROWS_OF_EACH_REGIME)] for g in groups]
    rows = np.vstack([_with_borrowed_cells(g[some], g, rng) for g, some in zip(groups, chosen, strict=True)])
    sizes = list(map(len, chosen))
    complete = np.nan_to_num(rows)
    times = [time[labels == label][some] for label, some in zip(np.unique(labels), chosen, strict=True)]
    parts = zip(np.split(complete, np.cumsum(sizes)[:-1]), times, strict=True)
    regimes = [_eps_and_cores(own, complete, own_time, np.concatenate(times)) for own, own_time in parts]
    core = rng.permutation(np.flatnonzero(np.concatenate([is_core for _, is_core in regimes])))
    cores, reach = rows[core], np.repeat([eps for eps, _ in regimes], sizes)[core]
    clusters = dbscan(complete[core], reach.max(), min_samples=1).labels

    earlier = CoreSet(model.core_features, model.cores.ids, model.cores.reach)
    ids = inherit_ids(clusters, earlier.label(cores), model.next_density_id)
    return replace(
        model,
        cores=Cores(model.scaling.unscale(cores), ids[clusters], reach),
        next_density_id=max(model.next_density_id, int(ids.max()) + 1),
    )
