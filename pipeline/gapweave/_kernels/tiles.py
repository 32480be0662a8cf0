"""Tiles, and the arithmetic that the clustering kernels share.

A tile is `WIDTH` rows turned on their side, so that each field is one set of lanes. Unused lanes hold NaN.
"""

import math

import numpy as np

from gapweave._kernels.jit import exact_kernel
from gapweave._kernels.lanes import (
    WIDTH,
    Lanes,
    add_shared_square,
    add_square,
    below,
    exponent,
    helper,
    larger,
    load,
    multiply_add,
    observed,
    power_of_two,
    rint,
    spread,
    unsigned,
    where,
)
from gapweave.panel import Floats, Ints

TINY = 1e-300
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_LOG_SERIES = tuple(2 / power for power in range(19, 0, -2))
_LN2 = math.log(2)


@helper
def exp(a: Lanes) -> Lanes:
    """For `a` up to 700, with a relative error under 1e-13. Zero below -700."""
    bounded = larger(a, -700.0)
    twos = rint(bounded * (1 / _LN2))
    rest = multiply_add(twos, -_LN2, bounded)
    series = spread(0.0)
    for term in _EXP_SERIES:
        series = multiply_add(series, rest, term)
    return where(below(a, -700.0), 0.0, series * power_of_two(twos))


@helper
def log(a: Lanes) -> Lanes:
    """Anything under `TINY` counts as `TINY`."""
    bounded = larger(a, TINY)
    twos = exponent(bounded * math.sqrt(2.0))
    near_one = bounded * power_of_two(0.0 - twos)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    square = ratio * ratio
    series = spread(0.0)
    for term in _LOG_SERIES:
        series = multiply_add(series, square, term)
    return multiply_add(twos, _LN2, series * ratio)


@helper
def distances(tiles: Floats, tile: int, points: Floats, point: int, gappy: bool) -> Lanes:
    """Squared distances from a tile's rows to one point; if `gappy`, over the fields that both have."""
    squares = spread(0.0)
    if gappy:
        for field in range(tiles.shape[1]):
            squares = add_shared_square(squares, load(tiles, tile, field), points[point, field])
    else:
        for field in range(tiles.shape[1]):
            squares = add_square(squares, load(tiles, tile, field), points[point, field])
    return squares


@helper
def overlap(tiles: Floats, tile: int, points: Floats, point: int) -> Lanes:
    """How many fields each of a tile's rows shares with one point."""
    shared = spread(0.0)
    for field in range(tiles.shape[1]):
        shared = shared + where(observed(load(tiles, tile, field) - points[point, field]), 1.0, 0.0)
    return shared


@helper
def pack_tile(rows: Floats, order: Ints, start: int, stop: int, tiles: Floats, tile: int) -> None:
    """Lay the rows `order[start:stop]` into one tile."""
    for lane in range(stop - start):
        row = unsigned(order[start + lane])
        for field in range(rows.shape[1]):
            tiles[tile, field, lane] = rows[row, field]
    for lane in range(stop - start, WIDTH):
        for field in range(rows.shape[1]):
            tiles[tile, field, lane] = np.nan


@exact_kernel
def pack(rows: Floats, order: Ints, room: int) -> Floats:
    """The rows that `order` names, and empty lanes for `room` more, as tiles x fields x lanes."""
    tiles = np.empty(((len(order) + room + WIDTH - 1) // WIDTH, rows.shape[1], WIDTH))
    for tile in range(len(tiles)):
        start = min(tile * WIDTH, len(order))
        pack_tile(rows, order, start, min(start + WIDTH, len(order)), tiles, tile)
    return tiles


@exact_kernel
def unpack(tiles: Floats, rows: Floats) -> None:
    for row in range(len(rows)):
        for field in range(rows.shape[1]):
            rows[row, field] = tiles[row // WIDTH, field, row % WIDTH]
