"""The expectation step of Gaussian clusters over rows with gaps.

With P a cluster's precision matrix and r a row's offset from its centre (0 at gaps), sweeping the gaps' block
of [[P, Pr], [r'P, r'Pr]] gives their conditional mean and covariance and the density of the observed cells.
Its cost is cubic in the row's gaps, not in its fields.
"""

import numpy as np

from gapweave._kernels.jit import exact_kernel
from gapweave._kernels.lanes import (
    WIDTH,
    Lanes,
    below,
    first_lane,
    helper,
    larger,
    load,
    multiply_add,
    observed,
    spread,
    store,
    total,
    unsigned,
    where,
)
from gapweave._kernels.tiles import exp, log, pack_tile
from gapweave.panel import Floats, Ints

_NEGLIGIBLE = 1e-14


@helper
def _cell(a: int, b: int) -> int:
    """Where a symmetric matrix, stored as its lower triangle, keeps row `a` and column `b` <= `a`."""
    return (a * (a + 1) >> 1) + b


@helper
def _list_gaps(tiles: Floats, used: int, gaps: Ints) -> int:
    """Each lane's missing fields, padded to the longest list with made-up fields that affect nothing."""
    fields, longest = tiles.shape[1], 0
    for lane in range(WIDTH):
        found = 0
        for field in range(fields if lane < used else 0):
            gaps[found, lane] = field
            found += np.isnan(tiles[0, field, lane])
        for place in range(found, len(gaps)):
            gaps[place, lane] = fields + place
        longest = max(longest, found)
    return longest


@helper
def _sweep(systems: Floats, cluster: int, size: int, column: Floats) -> Lanes:
    """Sweep the first `size` pivots, which negates and inverts their block. Returns its log determinant."""
    log_determinant = spread(0.0)
    for pivot in range(size):
        for a in range(size + 1):
            store(load(systems, cluster, _cell(max(a, pivot), min(a, pivot))), column, a)
        log_determinant = log_determinant + log(load(column, pivot))
        inverse = 1.0 / load(column, pivot)
        for a in range(size + 1):
            if a != pivot:
                factor = load(column, a) * inverse
                for b in range(a + 1):
                    cell = _cell(a, b)
                    store(load(systems, cluster, cell) - factor * load(column, b), systems, cluster, cell)
        for a in range(size + 1):
            store(load(column, a) * inverse, systems, cluster, _cell(max(a, pivot), min(a, pivot)))
        store(0.0 - inverse, systems, cluster, _cell(pivot, pivot))
    return log_determinant


@helper
def _set_up(
    offsets: Floats, precisions: Floats, cluster: int, gaps: Ints, size: int, pulls: Floats, systems: Floats
) -> None:
    fields = offsets.shape[1] - len(gaps)
    square = spread(0.0)
    for a in range(fields):
        pull = spread(0.0)
        for b in range(fields):
            pull = multiply_add(load(offsets, cluster, b), precisions[cluster, a, b], pull)
        store(pull, pulls, a)
        square = multiply_add(pull, load(offsets, cluster, a), square)
    store(square, systems, cluster, _cell(size, size))
    for a in range(size):
        for lane in range(WIDTH):
            field = unsigned(gaps[a, lane])
            systems[cluster, unsigned(_cell(size, a)), lane] = pulls[field, lane]
            for b in range(a + 1):
                entry = precisions[cluster, field, unsigned(gaps[b, lane])]
                systems[cluster, unsigned(_cell(a, b)), lane] = entry


@helper
def _add_moments(
    offsets: Floats, shares: Floats, cluster: int, gaps: Ints, size: int, systems: Floats, moments: Floats
) -> None:
    share, last = load(shares, cluster), moments.shape[1] - 1
    counted = below(_NEGLIGIBLE, share)
    if not counted:
        return
    moments[cluster, last, last] += total(share)
    for a in range(offsets.shape[1] - len(gaps)):
        weighted = share * load(offsets, cluster, a)
        moments[cluster, last, a] += total(weighted)
        for b in range(a + 1):
            moments[cluster, a, b] += total(weighted * load(offsets, cluster, b))
    while counted:
        lane = first_lane(counted)
        counted &= counted - 1
        for a in range(size):
            for b in range(a + 1):
                covariance = -systems[cluster, unsigned(_cell(a, b)), lane]
                moments[cluster, unsigned(gaps[a, lane]), unsigned(gaps[b, lane])] += (
                    shares[cluster, lane] * covariance
                )


@exact_kernel
def expect(
    rows: Floats,
    order: Ints,
    centres: Floats,
    precisions: Floats,
    log_weights: Floats,
    moments: Floats,
    memberships: Floats,
    completed: Floats,
) -> float:
    """The log-likelihood of the rows that `order` names, without the 2 pi terms.

    `precisions` are padded with an identity block one longer than the most gaps in a row. Unless they are
    empty, `moments` gains the lower triangle of each cluster's expected products of offsets (with sums and
    weight in an extra last row), and `memberships` and the gaps of `completed` are set.
    """
    clusters, fields = centres.shape
    padded = precisions.shape[1]
    tiles = np.empty((1, fields, WIDTH))
    gaps = np.empty((padded - fields, WIDTH), np.int64)
    offsets = np.zeros((clusters, padded, WIDTH))
    systems = np.empty((clusters, _cell(len(gaps), 0), WIDTH))
    pulls, column = np.zeros((padded, WIDTH)), np.empty((padded, WIDTH))
    shares = np.empty((clusters, WIDTH))
    likelihood = 0.0
    for start in range(0, len(order), WIDTH):
        used = min(WIDTH, len(order) - start)
        pack_tile(rows, order, start, start + used, tiles, 0)
        size = _list_gaps(tiles, used, gaps)
        best = spread(-np.inf)
        for cluster in range(clusters):
            for field in range(fields):
                offset = load(tiles, 0, field) - centres[cluster, field]
                store(where(observed(offset), offset, 0.0), offsets, cluster, field)
            _set_up(offsets, precisions, cluster, gaps, size, pulls, systems)
            log_determinant = _sweep(systems, cluster, size, column)
            density = log_weights[cluster] - 0.5 * (
                log_determinant + load(systems, cluster, _cell(size, size))
            )
            store(density, shares, cluster)
            best = larger(density, best)
            for a in range(size):
                for lane in range(WIDTH):
                    offsets[cluster, unsigned(gaps[a, lane]), lane] = -systems[cluster, _cell(size, a), lane]
        summed = spread(0.0)
        for cluster in range(clusters):
            store(exp(load(shares, cluster) - best), shares, cluster)
            summed = summed + load(shares, cluster)
        likelihood += total(where((1 << used) - 1, best + log(summed), 0.0))
        scale = where((1 << used) - 1, 1.0 / summed, 0.0)
        for cluster in range(clusters):
            store(load(shares, cluster) * scale, shares, cluster)
            if len(moments):
                _add_moments(offsets, shares, cluster, gaps, size, systems, moments)
        for lane in range(used if len(memberships) else 0):
            row = order[start + lane]
            for cluster in range(clusters):
                memberships[row, cluster] = shares[cluster, lane]
            for a in range(size):
                field, fill = gaps[a, lane], 0.0
                if field < fields:
                    for cluster in range(clusters):
                        fill += shares[cluster, lane] * (
                            centres[cluster, field] + offsets[cluster, field, lane]
                        )
                    completed[row, field] = fill
    return likelihood
