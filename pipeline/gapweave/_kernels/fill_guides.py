"""Guides: linear predictions of a series from its related series, and lines drawn along them.

Arrays are channels x rows, with each entity's rows together and in time order. A slot names one related
series as (partner, channel, lag). `near[partner, row]` is that partner's row at the same moment, and
partner 0 is the entity itself.
"""

import numpy as np

from gapweave._kernels.fill_types import Singles
from gapweave._kernels.jit import kernel
from gapweave.panel import Floats, Ints, Mask

_CHUNK = 256
_ROUNDING = 1e-10  # a variance, in standard units


@kernel
def bridge(observed: Singles, guide: Singles, position: Floats, starts: Ints, out: Singles) -> None:
    """Fill each gap with the guide, plus a straight line between its misses on either side."""
    for entity in range(len(starts) - 1):
        first, end = starts[entity], starts[entity + 1]
        before = first - 1
        for row in range(first, end + 1):
            if row < end:
                if np.isnan(observed[row]):
                    continue
                out[row] = observed[row]
            left, right = before if before >= first else row, row if row < end else before
            for gap in range(before + 1, row):
                if right < first:
                    out[gap] = 0
                    continue
                span = position[right] - position[left]
                share = (position[gap] - position[left]) / span if span > 0 else 0.0
                miss = (1 - share) * (observed[left] - guide[left]) + share * (observed[right] - guide[right])
                out[gap] = guide[gap] + miss
            before = row


@kernel
def trace(filled: Singles, near: Ints, aligned: Mask, starts: Ints, slots: Ints, weights: Singles) -> Singles:
    """One channel's guide, from `weights` (entities x slots)."""
    guide = np.zeros(filled.shape[1], np.float32)
    for entity in range(len(starts) - 1):
        first, count = starts[entity], starts[entity + 1] - starts[entity]
        out = guide[first : first + count]
        for slot in range(len(slots)):
            weight, partner, lag = weights[entity, slot], slots[slot, 0], slots[slot, 2]
            if weight == 0:
                continue
            source, rows = filled[slots[slot, 1]], near[partner, first : first + count]
            low, high = 0, 0
            if aligned[partner, entity] and abs(lag) < count:
                low, high = max(0, -lag), min(count, count - lag)
                into, run = out[low:high], source[rows[0] + low + lag : rows[0] + high + lag]
                for i in range(high - low):
                    into[i] += weight * run[i]
            for i in range(low):
                out[i] += weight * source[rows[0]]
            for i in range(high, count):
                out[i] += weight * source[rows[min(max(i + lag, 0), count - 1)]]
    return guide


@kernel
def weighted_gram(design: Singles, root: Singles, columns: Ints) -> Floats:
    """The lower triangle of the weighted products of `design`'s rows, over these columns."""
    size = len(design)
    gram = np.zeros((size + 3, size + 3))
    chunk = np.zeros((size + 3, _CHUNK), np.float32)
    for first in range(0, len(columns), _CHUNK):
        count = min(_CHUNK, len(columns) - first)
        for i in range(size):
            for t in range(count):
                column = np.uint64(columns[first + t])
                chunk[i, t] = design[i, column] * root[column]
        for i in range(0, size, 2):
            for j in range(0, i + 2, 4):
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = np.float32(0)
                for t in range(count):
                    a, b = chunk[i, t], chunk[i + 1, t]
                    a0, b0 = a0 + a * chunk[j, t], b0 + b * chunk[j, t]
                    a1, b1 = a1 + a * chunk[j + 1, t], b1 + b * chunk[j + 1, t]
                    a2, b2 = a2 + a * chunk[j + 2, t], b2 + b * chunk[j + 2, t]
                    a3, b3 = a3 + a * chunk[j + 3, t], b3 + b * chunk[j + 3, t]
                for k, (upper, lower) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3))):
                    gram[i, j + k] += upper
                    gram[i + 1, j + k] += lower
    return gram


@kernel
def solve_ridge(gram: Floats, penalty: Floats) -> Floats:
    """Regress the last variable on the others, by Cholesky in place."""
    size = len(penalty)
    for i in range(size + 1):
        for j in range(min(i + 1, size)):
            total = gram[i, j]
            for k in range(np.uint64(j)):
                total -= gram[i, k] * gram[j, k]
            gram[i, j] = total / gram[j, j] if j < i else np.sqrt(max(total, 0.0) + penalty[i])
    solution = np.zeros(size)
    for i in range(size - 1, -1, -1):
        solution[i] = gram[size, i] / gram[i, i]
        for k in range(i):
            gram[size, k] -= gram[i, k] * solution[i]
    return solution


@kernel
def _regress(design: Singles, absent: Mask, hidden: Ints, overlap: float, out: Floats) -> None:
    """Robust, sparse weights for `design`'s last row: one set for each pass, without the cells it hides.

    `overlap` is how many neighbouring columns count as one independent observation.
    """
    size, count = len(design) - 1, design.shape[1]
    variance, penalty = np.empty(size + 1), np.empty(size)
    for i in range(size + 1):
        total = np.float32(0)
        for t in range(count):
            total += design[i, t] * design[i, t]
        variance[i] = total / count + 1e-12
        if i < size and variance[i] < _ROUNDING:  # such as the time of day, for a field read once a day
            for t in range(count):
                design[i, t] = 0
    root, miss, doubt = np.ones(count, np.float32), np.empty(count, np.float32), np.empty(count, np.float32)
    columns = np.arange(0, count, 1 + count // 1500)
    for i in range(size):
        penalty[i] = 5 * variance[i]
    for _ in range(2):
        solution = solve_ridge(weighted_gram(design, root, columns), penalty)
        for t in range(count):
            miss[t], doubt[t] = design[size, t], 0
        for i in range(size):
            weight, cost = np.float32(solution[i]), np.float32(solution[i] ** 2 * variance[i])
            for t in range(count):
                miss[t] -= weight * design[i, t]
                doubt[t] += cost * absent[i, t]
        typical, noise, mass = 1e-6, 0.0, 0.0
        for t in range(count):
            typical += abs(miss[t]) / count
        # Large misses count less, as for absolute error; so do moments when a related series was a guess.
        for t in range(count):
            trust = typical / max(abs(miss[t]), 0.3 * typical) / (1 + 0.5 * doubt[t] / typical**2)
            root[t], noise, mass = np.sqrt(trust), noise + trust * miss[t] ** 2, mass + trust
        noise *= 2 * overlap / max(count - size, count / 4)
        for i in range(size):
            expected = solution[i] ** 2 + 0.002 * variance[size] / variance[i]
            penalty[i] = noise / expected + 1e-6 * mass * variance[i]
    columns = np.arange(0, count, 1)
    gram = weighted_gram(design, root, columns)
    for hold in range(len(out)):
        held = 0
        for t in range(count):
            columns[held] = t
            held += hidden[t] >> hold & 1
        rest = weighted_gram(design, root, columns[:held])
        for i in range(size + 1):
            for j in range(i + 1):
                rest[i, j] = gram[i, j] - rest[i, j]
        solution = solve_ridge(rest, penalty)
        for i in range(size):
            out[hold, i] = solution[i]


@kernel
def fit_guide(
    observed: Singles,
    filled: Singles,
    near: Ints,
    rows: Ints,
    bounds: Ints,
    hidden: Ints,
    slots: Ints,
    reach: int,
    weights: Singles,
) -> None:
    """Fit `weights` (passes x entities x slots) to how the last slot departs from its mean over +-`reach`.

    `rows[bounds[e] : bounds[e + 1]]` are entity e's observed rows. Bit p of `hidden` is pass p.
    """
    for entity in range(len(bounds) - 1):
        own = rows[bounds[entity] : bounds[entity + 1]]
        if len(own) < 8:
            continue
        stride = min(reach, 1 + len(own) // 2500)
        count = len(own) // stride
        design, absent = np.empty((len(slots), count), np.float32), np.empty((len(slots), count), np.bool_)
        sums, source_rows = np.zeros(len(own) + 1), np.empty(len(own), np.uint64)
        for slot in range(len(slots)):
            partner, lag = near[slots[slot, 0]], slots[slot, 2]
            source, seen, total = filled[slots[slot, 1]], observed[slots[slot, 1]], 0.0
            first, last = own[0], own[-1]
            for i in range(len(own)):
                source_rows[i] = partner[np.uint64(min(max(own[i] + lag, first), last))]
                total += source[source_rows[i]]
                sums[i + 1] = total
            for t in range(count):
                at = np.uint64(t * stride)
                low, high = max(t * stride - reach, 0), min(t * stride + reach + 1, len(own))
                mean = np.float32(sums[np.uint64(high)] - sums[np.uint64(low)]) / np.float32(high - low)
                design[slot, t], absent[slot, t] = (
                    source[source_rows[at]] - mean,
                    np.isnan(seen[source_rows[at]]),
                )
        held = np.empty(count, np.int64)
        for t in range(count):
            i = t * stride
            held[t] = hidden[own[i]]
            if reach == 1:
                held[t] |= hidden[own[max(i - 1, 0)]] | hidden[own[min(i + 1, len(own) - 1)]]
        fitted = np.empty((len(weights), len(slots) - 1))
        _regress(design, absent, held, max(min(reach, 30) / stride, 1.0), fitted)
        for hold in range(len(weights)):
            for slot in range(len(slots) - 1):
                weights[hold, entity, slot] = fitted[hold, slot]
