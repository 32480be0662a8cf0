"""How many regimes there are, and where the fit starts."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from gapweave.cluster.drivers.lloyd import lloyd, nearest_centres
from gapweave.cluster.drivers.rows import field_means, sample
from gapweave.cluster.drivers.silhouette import choose_k
from gapweave.cluster.drivers.starts import fit_kmeans
from gapweave.panel import Floats, Ints
from gapweave.regimes.modes import find_modes

_SEARCH_ROWS = 8_192
_PARTS = range(2, 7)  # into which a continuum may be divided
_NEARLY = 0.85  # of the best silhouette: more parts say more, if they are about as clear
# The share of all variance that one group must hold to be divided, and to stay divided.
_DOMINANT, _STILL_DOMINANT = 0.6, 0.3
_MANY, _MOSTLY = 5, 0.5
_QUANTILES = np.linspace(0.025, 0.975, 39)
_NORMAL = np.array([NormalDist().inv_cdf(quantile) for quantile in _QUANTILES])


class Start(NamedTuple):
    centres: Floats
    divided: bool = False


def _is_plain_noise(rows: Floats) -> bool:
    """Whether each field is about normal, so that any division would be arbitrary."""
    for column in rows.T:
        seen = column[~np.isnan(column)]
        if len(seen) and (shape := np.quantile(seen, _QUANTILES)).std() > 1e-9:
            misfit = ((shape - shape.mean()) / shape.std() - _NORMAL / _NORMAL.std()).std()
            if misfit > 0.15 + 3 / np.sqrt(len(seen)):
                return False
    return True


def _without_sensor_faults(modes: Floats, rows: Floats, entity: Ints, known: Floats) -> Floats:
    """Less each new group in which one entity of many departs from another group in one field of many."""
    if len(modes) < 2 or len(np.unique(entity)) < _MANY or (~np.isnan(rows)).any(axis=0).sum() < _MANY:
        return modes
    labels = nearest_centres(rows, modes).labels
    was = nearest_centres(modes, known).labels if len(known) else np.zeros(len(modes))
    faulty: list[int] = []
    for group in np.unique(labels).tolist():
        squares = (modes - modes[group]) ** 2
        other = np.where(np.arange(len(modes)) == group, np.inf, squares.sum(axis=1)).argmin()
        showing = entity[(labels == group) & ~np.isnan(rows[:, squares[other].argmax()])]
        one_entity = np.unique(showing, return_counts=True)[1].max(initial=0) > _MOSTLY * len(showing)
        one_field = squares[other].max() > _MOSTLY * squares[other].sum()
        if one_entity and one_field and other not in faulty and was[group] == was[other]:
            faulty.append(group)
    return np.delete(modes, faulty, axis=0)


def automatic_start(
    rows: Floats, entity: Ints, known: Floats, was_divided: bool, rng: np.random.Generator
) -> Start:
    """A regime for each group that a gap sets apart. Data with no real gaps is divided by silhouette."""
    some = rng.permutation(len(rows))[:_SEARCH_ROWS]
    rows = rows[some]
    modes = _without_sensor_faults(np.nan_to_num(find_modes(rows, known, rng)), rows, entity[some], known)
    nearest = nearest_centres(rows, modes)
    variance = np.bincount(nearest.labels, nearest.costs, len(modes))
    widest = int(variance.argmax())
    inside = rows[nearest.labels == widest]
    total = np.nansum((rows - field_means(rows)) ** 2)
    if variance[widest] <= (_STILL_DOMINANT if was_divided else _DOMINANT) * total:
        return Start(modes)
    parts = known[nearest_centres(known, modes).labels == widest] if was_divided else known[:0]
    if 2 <= len(parts) <= 2 * _PARTS.stop:
        parts = lloyd(inside, parts).centres
    elif _is_plain_noise(inside):
        return Start(modes)
    else:
        seed = int(rng.integers(2**32))
        scores = choose_k(inside, _PARTS, seed).scores
        k = max((k for k, score in scores.items() if score >= _NEARLY * max(scores.values())), default=1)
        parts = fit_kmeans(inside, k, seed).centres
    return Start(np.nan_to_num(np.vstack([np.delete(modes, widest, axis=0), parts])), divided=True)


def fixed_start(rows: Floats, k: int, known: Floats, rng: np.random.Generator) -> Start:
    """`k` centres: the groups that gaps set apart, if there are so many, or else those of K-Means.

    Its known centres stay, unless a fresh search does clearly better.
    """
    some = sample(rows, _SEARCH_ROWS, rng)
    modes = find_modes(some, known, rng)
    if len(modes) > k:
        modes = find_modes(some, known, rng, plain=True)
    if len(modes) == k:
        return Start(np.nan_to_num(modes))
    best = fit_kmeans(rows, min(k, len(rows)), rng)
    if len(known) == k and (warm := lloyd(rows, known)).inertia * 0.9 <= best.inertia:
        best = warm
    return Start(np.nan_to_num(best.centres[np.unique(best.labels)]))
