"""Nearest centres over each row's observed cells: the loops of K-Means and mini-batch K-Means."""

import numpy as np

from gapweave._kernels.jit import exact_kernel, kernel
from gapweave._kernels.lanes import (
    EVERY_LANE,
    WIDTH,
    below,
    helper,
    larger,
    load,
    observed,
    smaller,
    spread,
    sqrt,
    store,
    where,
)
from gapweave._kernels.tiles import distances, pack_tile
from gapweave.panel import Floats, Ints

_BLOCK = 1024
_ROUNDING = 1 + 1e-9
LARGEST = 1e100  # squares of larger values could overflow when summed
OFFSETS, COUNTS = 0, 1  # a tally is (offsets from the centres, observed cells) x centres x fields
NEAREST, SECOND = 0, 1  # bounds are rows x (at least the distance to its centre, at most that to any other)


@helper
def _add_row(rows: Floats, row: int, centres: Floats, centre: int, sign: float, tally: Floats) -> None:
    for field in range(rows.shape[1]):
        offset = rows[row, field] - centres[centre, field]
        seen = offset == offset
        tally[OFFSETS, centre, field] += sign * offset if seen else 0.0
        tally[COUNTS, centre, field] += sign if seen else 0.0


@helper
def _two_nearest(tiles: Floats, centres: Floats, favourite: int, gappy: bool, found: Floats) -> None:
    best, second, label = spread(np.inf), spread(np.inf), spread(favourite)
    for turn in range(len(centres)):
        centre = favourite if turn == 0 else turn - (turn <= favourite)
        squares = distances(tiles, 0, centres, centre, gappy)
        second = smaller(larger(squares, best), second)
        label = where(below(squares, best), centre, label)
        best = smaller(squares, best)
    store(sqrt(best), found, NEAREST)
    store(sqrt(second), found, SECOND)
    store(label, found, 2)


@exact_kernel
def assign(
    rows: Floats, centres: Floats, favourite: int, shifts: Floats, labels: Ints, bounds: Floats, tally: Floats
) -> int:
    """Give each row its nearest centre, `favourite` in a tie, and return how many labels changed.

    With no `shifts` every row is new. Otherwise the centres have moved that far since the last call, and a row
    is looked at only if its bounds allow a change (Hamerly, 2010). That holds with gaps: within one row's own
    fields the distance is Euclidean, and a centre moves no further there than in all fields.
    Rows that change centre are moved in `tally`, unless it is empty.
    """
    tiles = np.empty((1, rows.shape[1], WIDTH))
    found = np.empty((3, WIDTH))
    pending = np.empty(_BLOCK + WIDTH, np.int64)
    fresh = len(shifts) == 0
    furthest = runner_up = 0.0
    for shift in shifts:
        runner_up = max(runner_up, min(shift, furthest))
        furthest = max(furthest, shift)
    unknown = False
    for value in centres.flat:
        unknown |= value != value
    changed = waiting = 0
    for block in range(0, len(rows), _BLOCK):
        stop = min(block + _BLOCK, len(rows))
        for row in range(block, stop):
            pending[waiting] = row
            if fresh:
                waiting += 1
            else:
                shift = shifts[labels[row]]
                bounds[row, NEAREST] += shift
                bounds[row, SECOND] -= runner_up if shift == furthest else furthest
                waiting += bounds[row, NEAREST] * _ROUNDING >= bounds[row, SECOND]
        while waiting >= WIDTH or (waiting > 0 and stop == len(rows)):
            start = max(waiting - WIDTH, 0)
            pack_tile(rows, pending, start, waiting, tiles, 0)
            sums = spread(0.0)
            for field in range(rows.shape[1]):
                sums = sums + load(tiles, 0, field)
            _two_nearest(tiles, centres, favourite, unknown or observed(sums) != EVERY_LANE, found)
            for lane in range(waiting - start):
                row, label = pending[start + lane], int(found[2, lane])
                bounds[row, NEAREST], bounds[row, SECOND] = found[NEAREST, lane], found[SECOND, lane]
                if fresh or label != labels[row]:
                    changed += 1
                    if len(tally):
                        _add_row(rows, row, centres, label, 1.0, tally)
                        if not fresh:
                            _add_row(rows, row, centres, labels[row], -1.0, tally)
                    labels[row] = label
            waiting = start
    return changed


@helper
def _lend_means(centres: Floats, weights: Floats, field: int) -> None:
    """Centres that have never seen a field stand at its mean, which favours none of them."""
    weighted = weight = 0.0
    for centre in range(len(centres)):
        if weights[centre, field] > 0:
            weighted += weights[centre, field] * centres[centre, field]
            weight += weights[centre, field]
    for centre in range(len(centres)):
        if weights[centre, field] == 0 and weight > 0:
            centres[centre, field] = weighted / weight


@exact_kernel
def absorb(centres: Floats, weights: Floats, tally: Floats, memory: float) -> Floats:
    """Move each cell of each centre to the mean of its past, worth `weights`, and a batch. Returns the shifts."""
    before = centres.copy()
    for field in range(centres.shape[1]):
        for centre in range(len(centres)):
            weight = weights[centre, field] + tally[COUNTS, centre, field]
            if weight > 0:
                centres[centre, field] += tally[OFFSETS, centre, field] / weight
            weights[centre, field] = min(weight, memory)
        _lend_means(centres, weights, field)
    shifts = np.empty(len(centres))
    for centre in range(len(centres)):
        square = 0.0
        for field in range(centres.shape[1]):
            step = centres[centre, field] - before[centre, field]
            square += step * step if step == step else 0.0
        shifts[centre] = np.sqrt(square)
    return shifts


@kernel
def survey(bounds: Floats, limit: float) -> tuple[int, float]:
    """How many rows' squared distances to their centres exceed `limit`, and their sum when clipped to it."""
    far, clipped = 0, 0.0
    for row in range(len(bounds)):
        cost = bounds[row, NEAREST] * bounds[row, NEAREST]
        far += cost > limit
        clipped += cost if cost < limit else limit
    return far, clipped


@kernel
def too_large(values: Floats) -> bool:
    found = False
    for index in range(len(values)):
        found |= abs(values[index]) > LARGEST
    return found


@kernel
def nearest_one(packed: bytes, centres: Floats) -> int:
    """The nearest centre to one row of packed floats, or -1 for a tie or a value that is too large."""
    row = np.frombuffer(packed, np.float64)
    label, best, tied = 0, np.inf, False
    for centre in range(len(centres)):
        square = 0.0
        for field in range(len(row)):
            step = row[field] - centres[centre, field]
            square += step * step if step == step else 0.0
        if square <= best:
            label, best, tied = centre, square, square == best
    return -1 if tied or too_large(row) else label


@kernel
def absorb_one(packed: bytes, centres: Floats, weights: Floats, memory: float) -> float:
    """Learn one row, and return its squared distance to its centre.

    Returns -1 and changes nothing if `nearest_one` does, or if that centre has never seen one of the fields.
    """
    row, centre = np.frombuffer(packed, np.float64), nearest_one(packed, centres)
    unseen = centre < 0
    for field in range(len(row)):
        unseen |= (weights[centre, field] == 0) & (row[field] == row[field])
    if unseen:
        return -1.0
    square = 0.0
    for field in range(len(row)):
        step = row[field] - centres[centre, field]
        if step == step:
            weight = weights[centre, field] + 1
            centres[centre, field] += step / weight
            weights[centre, field] = min(weight, memory)
            square += step * step
    return square
