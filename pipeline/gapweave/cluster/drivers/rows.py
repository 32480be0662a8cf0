"""Preparing rows for kernels, and cutting them into shards for threads."""

from itertools import pairwise

import numpy as np

from gapweave._kernels.lanes import WIDTH
from gapweave._kernels.tiles import pack
from gapweave.panel import Floats

_SHARD_WORK = 1 << 20  # multiplications that repay handing a shard to a thread
_LEAST_WANTED = 4  # a smaller job ends before a sleeping thread repays waking it
_MOST_SHARDS = 32


def frozen(rows: Floats) -> Floats:
    """A read-only C-order view, so that each kernel is compiled for one kind of array."""
    view = np.ascontiguousarray(rows, np.float64).view()
    view.setflags(write=False)
    return view


def tiled(rows: Floats) -> Floats:
    return pack(frozen(rows), np.arange(len(rows)), 0)


def shards(count: int, work_each: int) -> list[slice]:
    """Whole tiles of `count` rows. The cuts ignore the thread count, so sums over shards do too."""
    wanted = count * work_each // _SHARD_WORK
    if wanted < _LEAST_WANTED:
        return [slice(0, count)]
    parts = min(1 << (wanted.bit_length() + 1) // 2, _MOST_SHARDS)
    size = -(-count // (parts * WIDTH)) * WIDTH
    return [slice(start, stop) for start, stop in pairwise([*range(0, count, size), count])]


def sample(rows: Floats, size: int, rng: np.random.Generator) -> Floats:
    return rows if len(rows) <= size else rows[np.sort(rng.choice(len(rows), size, replace=False))]


def field_means(rows: Floats) -> Floats:
    """NaN for a field with no observation."""
    with np.errstate(invalid="ignore"):
        means: Floats = np.nansum(rows, axis=0) / (~np.isnan(rows)).sum(axis=0)
    return means


def field_variances(rows: Floats) -> Floats:
    """0 for a field with no observation."""
    return np.nan_to_num(field_means((rows - field_means(rows)) ** 2))


def with_data(rows: Floats) -> Floats:
    """The rows that have an observed cell."""
    empty = np.isnan(rows).all(axis=1)
    return rows[~empty] if empty.any() else rows


def cover_fields(centres: Floats, rows: Floats) -> Floats:
    """A copy of `centres` whose unknown cells stand at the rows' means."""
    covered = np.array(centres, dtype=np.float64, order="C")
    fields = np.isnan(covered).any(axis=0)
    if fields.any():
        known = covered[:, fields]
        covered[:, fields] = np.where(np.isnan(known), field_means(rows[:, fields]), known)
    return covered


def widened(rows: Floats, count: int) -> Floats:
    """With `count` more fields, all gaps."""
    return np.pad(rows, ((0, 0), (0, count)), constant_values=np.nan)
