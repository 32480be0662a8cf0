"""Loops over every pair of rows: distance tables, silhouettes and fills from neighbours."""

import numpy as np

from gapweave._kernels.jit import exact_kernel
from gapweave._kernels.lanes import (
    WIDTH,
    at_most,
    below,
    helper,
    larger,
    load,
    multiply_add,
    observed,
    smaller,
    spread,
    sqrt,
    store,
    total,
    unsigned,
    where,
)
from gapweave._kernels.tiles import distances, overlap
from gapweave.panel import Floats, Ints


@exact_kernel
def squared_distances(tiles: Floats, points: Floats) -> Floats:
    """Over the fields that both have, not rescaled, as points x tiles x lanes."""
    table = np.empty((len(points), len(tiles), WIDTH))
    for tile in range(len(tiles)):
        for point in range(len(points)):
            store(distances(tiles, tile, points, point, True), table, point, tile)
    return table


@exact_kernel
def cluster_distances(
    tiles: Floats, count: int, members: Floats, starts: Ints, gappy: bool
) -> tuple[Floats, Floats]:
    """Sums of distances between `count` tiled rows and `members`, each with how many pairs it covers.

    The first result is 2 x clusters x tiles x lanes, where cluster c is `members[starts[c]:starts[c + 1]]`.
    The second is 2 x members. If `gappy`, distances are partial, and pairs that share no field are left out.
    """
    ahead, back = np.zeros((2, len(starts) - 1, len(tiles), WIDTH)), np.zeros((2, len(members)))
    for cluster in range(len(starts) - 1):
        for tile in range(len(tiles)):
            used = min(count - tile * WIDTH, WIDTH)
            if not gappy:
                store(spread(starts[cluster + 1] - starts[cluster]), ahead, 1, cluster, tile)
            for member in range(unsigned(starts[cluster]), unsigned(starts[cluster + 1])):
                if gappy:
                    shared = overlap(tiles, tile, members, member)
                    squares = (
                        distances(tiles, tile, members, member, True) * tiles.shape[1] / larger(shared, 1.0)
                    )
                    store(load(ahead, 1, cluster, tile) + smaller(shared, 1.0), ahead, 1, cluster, tile)
                    back[1, member] += total(smaller(shared, 1.0))
                else:
                    squares = distances(tiles, tile, members, member, False)
                    back[1, member] += used
                lengths = sqrt(larger(squares, 0.0))  # unused lanes give NaN, which becomes 0
                store(load(ahead, 0, cluster, tile) + lengths, ahead, 0, cluster, tile)
                back[0, member] += total(lengths)
    return ahead, back


@helper
def _best_donor(
    donors: Floats, field: int, scores: Floats, shared: Floats, needed: int, found: Floats
) -> float:
    """The value of `field` in the nearest donor that has it and shares `needed` fields, or NaN."""
    best, values = spread(np.inf), spread(np.nan)
    for tile in range(len(donors)):
        score, offered = load(scores, tile), load(donors, tile, field)
        better = below(score, best) & observed(offered) & at_most(needed, load(shared, tile))
        best, values = where(better, score, best), where(better, offered, values)
    store(best, found, 0)
    store(values, found, 1)
    winner = 0
    for lane in range(WIDTH):
        winner = lane if found[0, lane] < found[0, winner] else winner
    return found[1, winner]  # type: ignore[no-any-return]


@exact_kernel
def borrow(rows: Floats, donors: Floats) -> None:
    """Fill each gap in `rows` from the nearest row in the tiles `donors` that has the field.

    Donors that share more than half of the row's fields come first, since few fields can agree by chance.
    """
    scores, shared = np.empty((len(donors), WIDTH)), np.empty((len(donors), WIDTH))
    found, fields = np.empty((2, WIDTH)), np.empty(rows.shape[1], np.int64)
    for row in range(len(rows)):
        seen = 0
        for field in range(rows.shape[1]):
            fields[seen] = field
            seen += not np.isnan(rows[row, field])
        for tile in range(len(donors)):
            squares, count = spread(0.0), spread(0.0)
            for place in range(seen):
                step = load(donors, tile, fields[place]) - rows[row, fields[place]]
                count = count + where(observed(step), 1.0, 0.0)
                step = where(observed(step), step, 0.0)
                squares = multiply_add(step, step, squares)
            store(squares / count, scores, tile)
            store(count, shared, tile)
        for field in range(rows.shape[1]):
            for needed in (seen // 2 + 1, 1):
                if np.isnan(rows[row, field]):
                    rows[row, field] = _best_donor(donors, field, scores, shared, needed, found)
