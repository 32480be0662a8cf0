"""What a series' neighbours leave unexplained. They are its entity's other fields, and other entities."""

import numpy as np

from gapweave.health.grids import Grid, fleet_median, mean_of
from gapweave.panel import Mask

_NEIGHBOURS = 4
_CHANCE = 3.5
_RIDGE = 0.03
_STATES = 24
_PRIOR = 10  # steps' weight for "nothing is left in this state"


def unexplained(grid: Grid, bridged: Grid, level: Grid, sound: Mask) -> Grid:
    """Each series less its prediction from the `sound` ones.

    `grid` holds each series about its own `level`, and `bridged` is the same without gaps.
    """
    remainder = _beside_own_fields(grid, bridged, sound)
    remainder = _beside_like_states(remainder, bridged + level[..., None], sound)
    return _beside_neighbours(remainder, sound)


def _beside_own_fields(grid: Grid, bridged: Grid, sound: Mask) -> Grid:
    """What each series' other fields leave unexplained. An entity's own later half is not learnt from."""
    half = grid.shape[2] // 2
    seen = ~np.isnan(grid)
    seen[~sound, half:] = False

    def products(cells: Grid) -> Grid:
        early, late = (part @ part.transpose(0, 2, 1) for part in (cells[..., :half], cells[..., half:]))
        return np.asarray((early + late).sum(axis=0) - late, np.float64)

    covariance = products(np.where(seen, grid, 0)) / np.maximum(products(seen.astype(np.float32)), 1)
    # Taken pair by pair, it need not be positive definite.
    sizes, directions = np.linalg.eigh(covariance)
    covariance = (directions * (sizes.clip(0) + _RIDGE)[:, None]) @ directions.transpose(0, 2, 1)
    quarters = seen.reshape(*sound.shape, 4, -1).mean(axis=3)
    predicts = sound & (quarters.min(axis=2) > 0.4 * quarters.max(axis=2))
    both = predicts[:, :, None] & predicts[:, None]
    identity = np.eye(sound.shape[1])
    precision = np.linalg.inv(np.where(both, covariance, identity)) * both
    diagonal = np.where(predicts, precision.diagonal(axis1=1, axis2=2), 1)
    weights = np.where(
        predicts[..., None], identity - precision / diagonal[..., None], covariance @ precision
    )
    return np.asarray(grid - weights.astype(np.float32) @ bridged)


def _beside_like_states(remainder: Grid, values: Grid, sound: Mask) -> Grid:
    """Less what is left when other entities are in a like state, which no one linear relation covers."""
    if len(values) < 3:
        return remainder
    centres = _states(values[sound.sum(axis=1) >= np.median(sound.sum(axis=1))])
    weight = sound.astype(np.float32)
    distance = (weight @ centres.T**2)[..., None] - 2 * centres @ (values * weight[..., None])
    member = np.eye(len(centres), dtype=np.float32)[distance.argmin(axis=1)]
    seen = ~np.isnan(remainder) & sound[..., None]
    total, count = np.where(seen, remainder, 0) @ member, seen.astype(np.float32) @ member
    usual = (total.sum(axis=0) - total) / (count.sum(axis=0) - count + _PRIOR)
    return np.asarray(remainder - usual @ member.transpose(0, 2, 1))


def _states(values: Grid) -> Grid:
    """A few steps of K-Means on a sample. The library's own would cost `status` the start of a compiler."""
    random = np.random.default_rng(0)
    rows = values[random.integers(len(values), size=1_500), :, random.integers(values.shape[2], size=1_500)]
    centres = rows[:_STATES].copy()
    for _ in range(6):
        nearest = ((centres**2).sum(axis=1) - 2 * rows @ centres.T).argmin(axis=1)
        member = np.eye(_STATES, dtype=np.float32)[nearest]
        centres = (member.T @ rows + centres) / (member.sum(axis=0)[:, None] + 1)
    return centres


def _beside_neighbours(remainder: Grid, sound: Mask) -> Grid:
    """What the best-correlated entities leave unexplained."""
    entities, fields, steps = remainder.shape
    count = min(_NEIGHBOURS, entities - 1)
    if not count:
        return remainder
    result = np.empty_like(remainder)
    own = np.arange(entities)[:, None]
    # The best of many series resembles any other by chance, the more so over few steps.
    telling = max(0.3, min(_CHANCE * np.sqrt(np.log(entities) / steps), 0.9))
    for field in range(fields):
        series = remainder[:, field]
        # Where a neighbour has a gap, the fleet stands in for it.
        known = np.where(np.isnan(series), fleet_median(series, sound[:, field]), series)
        early = np.nan_to_num(series - mean_of(series[:, : steps // 2])[:, None])[:, : steps // 2]
        covariance = (early @ early.T).astype(np.float64)
        spread = np.sqrt(covariance.diagonal()) + 1e-9
        closeness = covariance / spread / spread[:, None] * sound[:, field] - 2 * np.eye(entities)
        near = np.argpartition(-closeness, count - 1, axis=1)[:, :count]
        among = covariance[near[:, :, None], near[:, None]]
        among += np.eye(count) * (_RIDGE * spread[near] ** 2 + 1e-9)[:, None]
        wanted = covariance[own, near] * (closeness[own, near] > telling)
        among *= (wanted > 0)[:, :, None] & (wanted > 0)[:, None] | np.eye(count, dtype=bool)
        weights = np.linalg.solve(among, wanted[..., None])[..., 0]
        result[:, field] = series - np.einsum("en,ens->es", weights.astype(np.float32), known[near])
    return result
