"""Statistics of series with gaps, for a whole fleet at once. NumPy's own NaN functions are slow, and warn."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gapweave.panel import Mask

Grid: TypeAlias = NDArray[np.floating[Any]]  # entities x fields x steps


def mean_of(values: Grid, axis: int | tuple[int, ...] = -1) -> Grid:
    """Of what is not NaN, and NaN if nothing is."""
    seen = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(seen, values, 0).sum(axis) / seen.sum(axis, values.dtype))


def block_means(values: Grid, length: int) -> Grid:
    return values if length == 1 else mean_of(values.reshape(*values.shape[:-1], -1, length))


def quantile(ordered: Grid, share: float) -> Grid:
    """Along the last axis, which is sorted and so has its NaN last."""
    count = (~np.isnan(ordered)).sum(axis=-1, keepdims=True)
    return np.take_along_axis(ordered, (share * (count - 1)).round().astype(int).clip(0), axis=-1)


def fleet_median(values: Grid, sound: Mask) -> Grid:
    """Over the entities whose series are sound; zero where none has a value."""
    kept = values.copy()
    kept[~sound] = np.nan
    ordered = np.sort(np.moveaxis(kept, 0, -1), axis=-1)
    return np.asarray(np.nan_to_num(quantile(ordered, 0.499) + quantile(ordered, 0.501))[..., 0] / 2)


def bridge(grid: Grid) -> Grid:
    """Each gap holds the nearest observed value; a series with none is zero."""
    steps = np.arange(grid.shape[2], dtype=np.int16)
    seen = ~np.isnan(grid)
    before = np.maximum.accumulate(np.where(seen, steps, -2 * len(steps)), axis=2)
    after = np.minimum.accumulate(np.where(seen, steps, 3 * len(steps))[..., ::-1], axis=2)[..., ::-1]
    nearest = np.where(steps - before <= after - steps, before, after).clip(0, len(steps) - 1)
    return np.asarray(np.nan_to_num(np.take_along_axis(grid, nearest, axis=2)))
