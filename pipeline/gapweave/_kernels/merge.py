"""Readings into rows. Every result is the same in whatever order the readings come."""

import numpy as np
from numpy.typing import NDArray

from gapweave._kernels.jit import exact_kernel
from gapweave.panel import Floats, Ints

MEAN, SUM, MIN, MAX, LAST, DIRECTION = range(6)
TOTALS = 5  # numbers kept for each cell: the count, then what its aggregate needs
# Sums are kept at this exact fraction once a value is huge, so that they cannot overflow.
_HUGE, _SHRINK = 2.0**900, 2.0**-124


@exact_kernel
def find_rows(window: Ints, entity: Ints, slots: Ints, keys: Ints, count: int, row: Ints) -> int:
    """Give each reading the row of its window and entity, or -1 if its entity is -1. Returns the row count.

    `slots` is an open-addressed table of rows, and `keys` holds each row's window and entity.
    """
    mask = np.uint64(len(slots) - 1)
    for i in range(len(window)):
        row[i] = -1
        if entity[i] < 0:
            continue
        mixed = np.uint64(window[i] * 1_000_003 + entity[i]) * np.uint64(0x9E3779B97F4A7C15)
        slot = (mixed >> np.uint64(32)) & mask
        while slots[slot] >= 0 and (keys[slots[slot], 0] != window[i] or keys[slots[slot], 1] != entity[i]):
            slot = (slot + np.uint64(1)) & mask
        if slots[slot] < 0:
            slots[slot] = count
            keys[count, 0], keys[count, 1] = window[i], entity[i]
            count += 1
        row[i] = slots[slot]
    return count


@exact_kernel
def accumulate(
    how: int,
    period: float,
    values: Floats,
    present: Ints,
    row: Ints,
    order: Floats,
    totals: NDArray[np.float64],
) -> None:
    """Add the `present` readings of one field to their rows' totals. `order` ranks readings for LAST."""
    for i in present:
        r, value = row[i], values[i]
        if r < 0:
            continue
        first = totals[r, 0] == 0
        totals[r, 0] += 1
        if how in (MEAN, SUM):
            if abs(value) > _HUGE and totals[r, 3] == 0:
                totals[r, 1], totals[r, 2], totals[r, 3] = totals[r, 1] * _SHRINK, totals[r, 2] * _SHRINK, 1
            if totals[r, 3]:
                value *= _SHRINK
            # Knuth's two-sum keeps what rounding drops, which is what makes order not matter.
            total = value if first else totals[r, 1] + value
            taken = total - totals[r, 1]
            totals[r, 2] += (totals[r, 1] - (total - taken)) + (value - taken)
            totals[r, 1] = total
        elif how == LAST:
            if first or (order[i, 0], order[i, 1]) > (totals[r, 2], totals[r, 3]):
                totals[r, 1], totals[r, 2], totals[r, 3] = value, order[i, 0], order[i, 1]
        else:
            totals[r, 1] = value if first else min(totals[r, 1], value)
            totals[r, 2] = value if first else max(totals[r, 2], value)
            if how == DIRECTION:
                # On a grid of 2^-36 the sums are exact.
                angle = value % period / period * 2 * np.pi
                totals[r, 3] += np.rint(np.sin(angle) * 2.0**36)
                totals[r, 4] += np.rint(np.cos(angle) * 2.0**36)


@exact_kernel
def conclude(how: int, period: float, totals: Floats, rows: Ints, out: Floats) -> None:
    """Write the aggregate of each of `rows` into `out`; NaN where there was no reading."""
    for i in range(len(rows)):
        count, a, b, c, d = (
            totals[rows[i], 0],
            totals[rows[i], 1],
            totals[rows[i], 2],
            totals[rows[i], 3],
            totals[rows[i], 4],
        )
        value = a
        if count == 0:
            value = np.nan
        elif how in (MEAN, SUM):
            if count > 1:
                value = a + b if how == SUM else _divide(a, b, count)
            if c:
                value /= _SHRINK
            if np.isinf(value):
                value = np.nan
        elif how == MAX:
            value = b
        elif how == DIRECTION and a != b:
            if np.hypot(c, d) < 2 * count:  # opposite directions have no mean
                value = np.nan
            else:
                value = np.rint(np.arctan2(c, d) / (2 * np.pi) * period * 1e7) / 1e7 + 0.0
                if value < 0 <= a:
                    value = np.rint((value + period) * 1e7) / 1e7
        out[i] = value


@exact_kernel
def _divide(high: float, low: float, count: float) -> float:
    """(high + low) / count, rounded once, so that the mean of equal values is that value."""
    quotient = high / count
    split = quotient * 134_217_729.0
    top = split - (split - quotient)
    return quotient + (((high - top * count) - (quotient - top) * count) + low) / count
