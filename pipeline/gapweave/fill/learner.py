"""Learning, from hidden cells, how to blend a field's candidate corrections.

A linear blend comes first. A gating network and boosted trees each learn what it misses, and are averaged.
"""

import numpy as np

from gapweave._kernels import fill_learner as kernels
from gapweave._kernels.fill_guides import solve_ridge, weighted_gram
from gapweave._kernels.fill_learner import BINS, CONTRASTS, LEAVES, Learners
from gapweave._kernels.fill_types import Singles
from gapweave.panel import Floats, Ints, Mask
from gapweave.threads import thread_map

FEWEST = 400  # examples; with fewer, only the first candidate is weighed
_PIECE = 1_024  # examples for one thread at a time
_HEAVIEST = 20  # an example's weight, in mean weights
_SHARES = np.array([0.55, 0.2])  # of each learner's correction: about half, or little if they overfit
_HIDDEN, _DRAWS, _EPOCHS, _RATE, _DECAY = 32, 150_000, 8, 0.008, 0.4
_TREES, _TREE_ROWS, _TREE_COLUMNS, _TREE_RATE, _LEAF_PRIOR = 64, 7_000, 24, 0.2, 30.0


def learn(
    examples: Singles,
    candidates: int,
    target: Floats,
    weight: Floats,
    checking: Mask,
    random: np.random.Generator,
) -> Learners:
    """A learner of `target`, for the least weighted absolute error. It is not fitted to `checking`."""
    width = examples.shape[1]
    shapes = [
        (2, candidates),
        (_HIDDEN, width + 1),
        (_HIDDEN, candidates),
        (_TREES, LEAVES, 2),
        (_TREES, LEAVES),
    ]
    learner = Learners(*(np.zeros((1, *shape), np.float32) for shape in [*shapes, (width + 1,)]))
    if checking.all():
        if len(target) >= 20:
            first = examples[:, 0].astype(np.float64)
            learner.linear[0, 0, 0] = _best_share(np.array([0, 0.5, 1]), first, target, weight)
        return learner
    x, y = examples[~checking], target[~checking].astype(np.float32)
    w = np.minimum(weight[~checking] / weight[~checking].mean(), _HEAVIEST).astype(np.float32)
    some = slice(None, None, 1 + len(x) // 12_000)
    offers, far = x[:, :candidates], x[:, -1:]
    design = np.column_stack([offers[some], offers[some] * far[some], y[some]]).T.copy()
    learner.linear[0] = _least_absolute(design, w[some]).reshape(2, -1)
    near, change = (np.einsum("ij,j->i", offers, weights) for weights in learner.linear[0])
    linear = near + far[:, 0] * change
    typical = float(np.average(np.abs(y - linear), weights=w)) + 1e-6
    residual = (y - linear) / typical
    inputs = kernels.squash(x)
    learner.gates[0], learner.blends[0] = _network(inputs, offers / typical, residual, w, random)
    contrasts = np.column_stack([x[:, :CONTRASTS] - linear[:, None], linear])
    learner.splits[0], learner.leaves[0] = _trees([x, contrasts], residual, w, random)
    learner.leaves[0] *= typical
    plain = learner._replace(blends=np.zeros_like(learner.blends), leaves=np.zeros_like(learner.leaves))
    check = np.flatnonzero(checking)[:: 1 + np.count_nonzero(checking) // 2_000]
    base, full = (correct(one, examples[check])[0] for one in (plain, learner))
    share = _best_share(_SHARES, full - base, target[check] - base, weight[check])
    learner.blends[0] *= share
    learner.leaves[0] *= share
    learner.doubt[0] = _doubt(inputs[some], y[some] - correct(learner, np.ascontiguousarray(x[some]))[0])
    return learner


def correct(learners: Learners, examples: Singles, which: Ints | None = None) -> Floats:
    """Each example's correction, and the error to expect of it. `which` says by which learner."""
    chosen = np.zeros(len(examples), np.int64) if which is None else which
    pieces = [slice(first, first + _PIECE) for first in range(0, len(examples) or 1, _PIECE)]
    return np.hstack(
        thread_map(lambda piece: kernels.predict(learners, chosen[piece], examples[piece]), pieces)
    )


def _ridge(design: Singles, weight: Singles, penalty: float) -> Singles:
    """Regress the last row on the others. BLAS would start threads of its own inside ours."""
    gram = weighted_gram(design, np.sqrt(weight), np.arange(len(weight)))
    return solve_ridge(gram, penalty * gram.diagonal()[: len(design) - 1] + 1e-6).astype(np.float32)


def _least_absolute(design: Singles, weight: Singles) -> Singles:
    miss = np.abs(design[-1]) + np.abs(design[-1]).mean()
    for _ in range(4):
        solution = _ridge(design, weight / np.maximum(miss, 0.1 * miss.mean() + 1e-6), 1e-4 + 5 / len(miss))
        miss = np.abs(design[-1] - np.einsum("i,ij->j", solution, design[:-1]))
    return solution


def _best_share(shares: Floats, change: Floats, target: Floats, weight: Floats) -> float:
    return float(shares[np.argmin((np.abs(shares[:, None] * change - target) * weight).sum(axis=1))])


def _network(
    inputs: Singles, candidates: Singles, target: Singles, weight: Singles, random: np.random.Generator
) -> tuple[Singles, Singles]:
    sample = slice(None, None, 1 + len(inputs) // 4_000)
    centre, spread = inputs[sample].mean(axis=0), inputs[sample].std(axis=0) + 0.2
    gain = (0.25 / np.maximum(np.abs(candidates[sample]).mean(axis=0), 1)).astype(np.float32)
    standard = np.ones((len(inputs), len(centre) + 1), np.float32)
    np.divide(inputs - centre, spread, standard[:, :-1])
    gates, blends = (np.zeros((4, size, _HIDDEN), np.float32) for size in (len(centre) + 1, len(gain)))
    gates[0, :-1] = random.normal(0, len(centre) ** -0.5, (len(centre), _HIDDEN))
    gates[0, -1, 0] = 1
    draws = random.integers(len(target), size=min(_DRAWS, _EPOCHS * len(target)))
    kernels.train_gates(standard, candidates * gain, target, weight, draws, gates, blends, _RATE, _DECAY)
    gates[0, :-1] /= spread[:, None]
    gates[0, -1] -= centre @ gates[0, :-1]
    return gates[0].T, blends[0].T * gain


def _trees(
    parts: list[Singles], target: Singles, weight: Singles, random: np.random.Generator
) -> tuple[Singles, Singles]:
    sample = np.sort(np.hstack([part[:: 1 + len(target) // 2_000] for part in parts]).T)
    # Edges crowd towards both ends, where few cells carry much of the error.
    ranks = (1 - np.cos(np.pi * np.arange(1, BINS) / BINS)) / 2
    edges = np.full((len(sample), BINS + 1), np.inf, np.float32)
    edges[:, : BINS - 1] = sample[:, (ranks * sample.shape[1]).astype(np.int64)]
    bins, first = np.empty((len(edges), len(target)), np.uint8), 0
    for part in parts:
        kernels.bin_columns(part, edges[first:], bins[first:])
        first += part.shape[1]
    varying = np.flatnonzero(sample[:, 0] < sample[:, -1])
    splits, leaves = np.zeros((_TREES, LEAVES, 2), np.int64), np.zeros((_TREES, LEAVES), np.float32)
    residual, share = target.copy(), min(0.6, _TREE_ROWS / len(target))
    for tree in range(min(_TREES, len(target) // 60)):
        rows = np.flatnonzero(random.random(len(target), np.float32) < share)
        columns = random.permutation(varying)[:_TREE_COLUMNS]
        kernels.grow_tree(
            bins, rows, columns, residual, weight, _TREE_RATE, _LEAF_PRIOR, splits[tree], leaves[tree]
        )
    return np.stack([splits[..., 0], edges[splits[..., 0], splits[..., 1]]], -1).astype(np.float32), leaves


def _doubt(inputs: Singles, miss: Floats) -> Singles:
    sizes = np.abs(inputs)
    centre = sizes.mean(axis=0)
    logs = np.log(np.abs(miss) + 0.2 * np.abs(miss).mean() + 1e-6).astype(np.float32)
    slopes = _ridge(
        np.column_stack([sizes - centre, logs - logs.mean()]).T.copy(),
        np.ones_like(logs),
        0.02 + 200 / len(logs),
    )
    return np.append(slopes, logs.mean() - centre @ slopes)
