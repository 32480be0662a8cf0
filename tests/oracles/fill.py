"""Slow, obvious twins of the fill kernels and baselines."""

import numpy as np


def interpolate(values, times):
    seen = ~np.isnan(values)
    return np.interp(times, times[seen], values[seen])


def carry_forward(values):
    out = list(values)
    for row in range(1, len(out)):
        if np.isnan(out[row]):
            out[row] = out[row - 1]
    return np.array(out)


def guide(filled, near, starts, slots, weights):
    out = np.zeros(filled.shape[1])
    for entity in range(len(starts) - 1):
        for row in range(starts[entity], starts[entity + 1]):
            for (partner, channel, lag), weight in zip(slots, weights[entity], strict=True):
                moved = min(max(row + lag, starts[entity]), starts[entity + 1] - 1)
                out[row] += weight * filled[channel, near[partner, moved]]
    return out


def correction(example, linear, gates, blends, splits, leaves, contrasts):
    candidates = example[: linear.shape[1]]
    blend = candidates @ (linear[0] + example[-1] * linear[1])
    inputs = np.append(example / (1 + 0.4 * np.abs(example)), 1)
    total = blend + np.maximum(gates @ inputs, 0) @ (blends @ candidates)
    columns = np.concatenate([example, example[:contrasts] - blend, [blend]])
    for nodes, values in zip(splits, leaves, strict=True):
        node = 1
        while node < len(values):
            column, threshold = nodes[node]
            node = 2 * node + (columns[int(column)] > threshold)
        total += values[node - len(values)]
    return total
