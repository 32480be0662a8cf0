"""The two learners that correct a fill: a gating network and boosted trees, both for absolute error.

An example is one row of float32: the candidate corrections, their context, and last how far it is from
what is known, from 0 to 1. Inner loops take their lengths from arrays, because a loop of constant length
is unrolled and then not vectorised.
"""

from typing import NamedTuple

import numpy as np

from gapweave._kernels.fill_types import Bytes, Singles
from gapweave._kernels.jit import inline, kernel
from gapweave.panel import Floats, Ints

DEPTH = 5
LEAVES = 1 << DEPTH
BINS = 32
CONTRASTS = 24  # the trees also see how far this many candidates lie from the linear blend
_SLICE = 64  # products this small stay on the calling thread in OpenBLAS
_SLICES = 3  # to a step of Adam
BATCH = _SLICE * _SLICES
_ONE, _ZERO = np.float32(1), np.float32(0)


class Learners(NamedTuple):
    """Fitted learners, stacked along the first axis of every array."""

    linear: Singles  # 2 x candidates: their weights, and how those change with distance
    gates: Singles  # hidden units x (inputs + 1)
    blends: Singles  # hidden units x candidates
    splits: Singles  # trees x LEAVES x (input, threshold); node n has children 2n and 2n + 1
    leaves: Singles  # trees x LEAVES
    doubt: Singles  # inputs + 1: the log of the error to expect, from the inputs' sizes


@inline
def _squash(value: np.float32) -> np.float32:
    return np.float32(value / (_ONE + np.float32(0.4) * abs(value)))


@kernel
def squash(examples: Singles) -> Singles:
    """The network's inputs: bounded, so that no single one can run away with it."""
    out = np.empty(examples.shape, np.float32)
    for row in range(examples.shape[0]):
        for column in range(examples.shape[1]):
            out[row, column] = _squash(examples[row, column])
    return out


@kernel
def _adam(state: Singles, rate: float, decay: float, step: int) -> None:
    """One step on `state`: the weights, their gradient (which is then cleared) and its two moments."""
    size = np.float32(rate * np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    keep = np.float32(1 - rate * decay)
    weights, gradient, mean, square = state[0].ravel(), state[1].ravel(), state[2].ravel(), state[3].ravel()
    for i in range(len(weights)):
        mean[i] += np.float32(0.1) * (gradient[i] - mean[i])
        square[i] += np.float32(0.01) * (gradient[i] * gradient[i] + np.float32(1e-20) - square[i])
        weights[i] = keep * weights[i] - size * mean[i] / np.sqrt(square[i])
        gradient[i] = 0


@kernel
def train_gates(
    inputs: Singles,
    candidates: Singles,
    target: Singles,
    weight: Singles,
    draws: Ints,
    gates: Singles,
    blends: Singles,
    rate: float,
    decay: float,
) -> None:
    """Fit `relu(inputs @ gates[0]) . (candidates @ blends[0])` to `target`, on the rows in `draws`.

    Each hidden unit is a blend of the candidates, and a gate that says when to trust that blend.
    """
    x = np.empty((_SLICE, inputs.shape[1]), np.float32)
    c = np.empty((_SLICE, candidates.shape[1]), np.float32)
    steps, hidden = len(draws) // BATCH, gates.shape[2]
    for part in range(steps * _SLICES):
        rows = draws[part * _SLICE : (part + 1) * _SLICE]
        for b in range(_SLICE):
            row = np.uint64(rows[b])
            for i in range(x.shape[1]):
                x[b, i] = inputs[row, i]
            for i in range(c.shape[1]):
                c[b, i] = candidates[row, i]
        opening, blend = np.dot(x, gates[0]), np.dot(c, blends[0])
        for b in range(_SLICE):
            error = -target[rows[b]]
            for h in range(hidden):
                error += max(opening[b, h], _ZERO) * blend[b, h]
            pull = weight[rows[b]] * min(max(np.float32(20) * error, -_ONE), _ONE)
            for h in range(hidden):
                blend[b, h] = pull * blend[b, h] if opening[b, h] > 0 else _ZERO
                opening[b, h] = pull * max(opening[b, h], _ZERO)
        for state, gradient in ((gates, np.dot(x.T, blend)), (blends, np.dot(c.T, opening))):
            for i in range(len(gradient)):
                for h in range(hidden):
                    state[1, i, h] += gradient[i, h]
            if part % _SLICES == _SLICES - 1:
                step = part // _SLICES + 1
                _adam(state, rate * min(step / 20, 1.0) * (1 - step / (steps + 1)), decay, step)


@kernel
def bin_columns(examples: Singles, edges: Singles, out: Bytes) -> None:
    """Into `out` (columns x rows), how many of its column's edges each value exceeds."""
    values, counts = np.empty(256, np.float32), np.empty(256, np.int32)
    for first in range(0, len(examples), 256):
        block = examples[first : first + 256]
        for column in range(block.shape[1]):
            for i in range(len(block)):
                values[i], counts[i] = block[i, column], 0
            for edge in range(0, BINS, 4):
                a, b = edges[column, edge], edges[column, edge + 1]
                c, d = edges[column, edge + 2], edges[column, edge + 3]
                for i in range(len(block)):
                    counts[i] += (values[i] > a) + (values[i] > b) + (values[i] > c) + (values[i] > d)
            for i in range(len(block)):
                out[column, np.uint64(first + i)] = counts[i]


@kernel
def grow_tree(
    bins: Bytes,
    rows: Ints,
    columns: Ints,
    residual: Singles,
    weight: Singles,
    rate: float,
    prior: float,
    splits: Ints,
    leaves: Singles,
) -> None:
    """Grow one tree on these rows and columns, and take what it explains off every row's residual.

    `splits` gets each node's column and bin. `prior` is the weight that holds a leaf at zero.
    """
    count = len(rows)
    node = np.ones(count, np.uint32)
    # A row's weight and its signed pull share one integer, so that a histogram takes one addition.
    packed = np.empty(count, np.int64)
    for i in range(count):
        pull = min(max(20 * residual[rows[i]], -1.0), 1.0) * weight[rows[i]]
        packed[i] = (np.int64(256 * pull) << 32) + np.int64(256 * weight[rows[i]])
    sample = np.empty((len(columns), count), np.uint8)
    for j in range(len(columns)):
        source = bins[columns[j]]
        for i in range(count):
            sample[j, i] = source[np.uint64(rows[i])]
    sums = np.zeros((len(columns), LEAVES * BINS), np.int64)
    chosen = np.zeros(LEAVES, np.int64)
    members, slots, loads = np.empty(count, np.uint32), np.empty(count, np.uint32), np.empty(count, np.int64)
    counted = np.ones(2 * LEAVES, np.bool_)  # the lighter child is counted, its sibling found by subtraction
    for level in range(DEPTH):
        size = 0
        for i in range(count):
            members[size], slots[size], loads[size] = i, node[i] * BINS, packed[i]
            size += counted[node[i]]
        for j in range(len(columns)):
            histogram, values = sums[j], sample[j]
            for i in range(size):
                histogram[np.uint64(slots[i] + values[members[i]])] += loads[i]
        for n in range(1 << level, 2 << level):
            best, splits[n, 0], splits[n, 1] = 0.0, 0, BINS
            counted[2 * n], counted[2 * n + 1] = False, True
            for j in range(len(columns)):
                total, left = 0, 0
                for b in range(BINS):
                    if not counted[n]:
                        sums[j, n * BINS + b] = sums[j, n // 2 * BINS + b] - sums[j, (n ^ 1) * BINS + b]
                    total += sums[j, n * BINS + b]
                whole = float(total >> 32) ** 2 / ((total & 0xFFFFFFFF) + 256 * prior)
                for b in range(BINS - 1):
                    left += sums[j, n * BINS + b]
                    below, above = left & 0xFFFFFFFF, (total - left) & 0xFFFFFFFF
                    gain = float(left >> 32) ** 2 / (below + 256 * prior) - whole
                    gain += float((total - left) >> 32) ** 2 / (above + 256 * prior)
                    if gain > best:
                        best, chosen[n], splits[n, 0], splits[n, 1] = gain, j, columns[j], b
                        counted[2 * n], counted[2 * n + 1] = below < above, below >= above
        for i in range(count):
            node[i] = 2 * node[i] + (sample[chosen[node[i]], i] > splits[node[i], 1])
    for _ in range(3):  # reweighted means approach each leaf's median
        moments = np.zeros((LEAVES, 2))
        for i in range(count):
            leaf = node[i] - LEAVES
            share = weight[rows[i]] / max(abs(residual[rows[i]] - leaves[leaf]), np.float32(0.1))
            moments[leaf, 0] += share * residual[rows[i]]
            moments[leaf, 1] += share
        for leaf in range(LEAVES):
            leaves[leaf] = moments[leaf, 0] / (moments[leaf, 1] + prior)
    for leaf in range(LEAVES):
        leaves[leaf] *= rate
    place = np.ones(len(residual), np.uint8)
    for n in range(1, LEAVES):  # over bytes, 31 vectorised passes beat 5 that jump between columns
        source, here, edge = bins[splits[n, 0]], np.uint8(n), np.uint8(splits[n, 1])
        for i in range(len(place)):
            child = np.uint8(here + here + np.uint8(source[i] > edge))
            place[i] = max(place[i], np.uint8(child * np.uint8(place[i] == here)))
    for i in range(len(residual)):
        residual[i] -= leaves[np.uint8(place[i] - LEAVES)]


@inline
def _multiply(matrices: Singles, m: int, vector: Singles, out: Singles) -> None:
    for h in range(0, len(out), 4):
        a = b = c = d = _ZERO
        for i in range(matrices.shape[2]):
            a, b = a + matrices[m, h, i] * vector[i], b + matrices[m, h + 1, i] * vector[i]
            c, d = c + matrices[m, h + 2, i] * vector[i], d + matrices[m, h + 3, i] * vector[i]
        out[h], out[h + 1], out[h + 2], out[h + 3] = a, b, c, d


@kernel
def predict(learners: Learners, which: Ints, examples: Singles) -> Floats:
    """For each example, by its own learner: the correction, and the error to expect of it."""
    weights, gates, blends, splits, leaves, doubts = learners
    width, hidden = examples.shape[1], gates.shape[1]
    out = np.empty((2, len(examples)))
    x, squashed = np.empty(width + CONTRASTS + 1, np.float32), np.ones(width + 1, np.float32)
    opening, blend = np.empty(hidden, np.float32), np.empty(hidden, np.float32)
    node = np.empty(leaves.shape[1], np.uint32)
    for row in range(len(examples)):
        m = which[row]
        total = doubt = _ZERO
        for i in range(width):
            x[i], squashed[i] = examples[row, i], _squash(examples[row, i])
        far = x[width - 1]
        for i in range(weights.shape[2]):
            total += (weights[m, 0, i] + far * weights[m, 1, i]) * x[i]
        for i in range(width + 1):
            doubt += doubts[m, i] * abs(squashed[i])
        for i in range(CONTRASTS):
            x[width + i] = x[i] - total
        x[width + CONTRASTS] = total
        _multiply(gates, m, squashed, opening)
        _multiply(blends, m, x, blend)
        for h in range(hidden):
            total += max(opening[h], _ZERO) * blend[h]
        for tree in range(len(node)):
            node[tree] = 1
        for _ in range(DEPTH):
            for tree in range(len(node)):
                n = node[tree]
                node[tree] = n + n + (x[np.uint32(splits[m, tree, n, 0])] > splits[m, tree, n, 1])
        for tree in range(len(node)):
            total += leaves[m, tree, node[tree] - np.uint32(LEAVES)]
        out[0, row], out[1, row] = total, np.exp(min(max(float(doubt), -8.0), 8.0))
    return out
