"""Nearest centres over each row's observed cells: the loops of K-Means and mini-batch K-Means.

Distances are first taken in single precision, which is twice as fast, with a bound on their error. A row
whose two nearest centres that cannot tell apart is done again in double precision, so the labels are exact.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gapweave._kernels.jit import exact_kernel, kernel
from gapweave._kernels.lanes import (
    EVERY_LANE,
    QUAD,
    WIDTH,
    Lanes,
    add_observed_square,
    add_square,
    below,
    first_lane,
    helper,
    lane_count,
    larger,
    load,
    load_part,
    load_quad,
    narrow,
    observed,
    prefetch,
    quad_place,
    smaller,
    spread,
    sqrt,
    store,
    total,
    transpose,
    unsigned,
    where,
)
from gapweave.panel import Floats, Ints

Singles: TypeAlias = NDArray[np.float32]

LARGEST = 1e100  # squares of larger values could overflow when summed
OFFSETS, COUNTS = 0, 1  # a tally is (offsets from the centres, observed cells) x centres x fields
_NEAREST, _MARGIN, _LABEL = 0, 1, 2
_SINGLE_ROUNDING, _SINGLE_FLOOR, _SINGLE_CEILING = 2.0**-23, 1e-17, 1e38
_LINE = 8  # doubles in a cache line
_STRIDE = 64  # rows whose margins are checked together


@helper
def _offsets(rows: Floats, row: int, centres: Floats, centre: int, block: int) -> Lanes:
    """Four fields of a row, less its centre's; NaN at a gap."""
    start, fields = QUAD * block, rows.shape[1]
    return load_part(rows, row, start, fields) - load_part(centres, centre, start, fields)


@helper
def _cost(rows: Floats, row: int, centres: Floats, centre: int) -> float:
    squares = load_part(rows, row, 0, 0)
    for block in range((rows.shape[1] + QUAD - 1) // QUAD):
        squares = add_observed_square(squares, _offsets(rows, row, centres, centre, block), 0.0)
    return total(squares)


@helper
def _add_row(rows: Floats, row: int, centres: Floats, centre: int, sign: float, sums: Floats) -> None:
    signs = load_part(rows, row, 0, 0) + sign
    for block in range(sums.shape[1]):
        step = _offsets(rows, row, centres, centre, block)
        offsets = load_quad(sums, centre, block, OFFSETS) + where(observed(step), step * sign, 0.0)
        counts = load_quad(sums, centre, block, COUNTS) + where(observed(step), signs, 0.0)
        store(offsets, sums, centre, block, OFFSETS)
        store(counts, sums, centre, block, COUNTS)


@helper
def _stage(rows: Floats, lanes: Ints, centres: Floats, staged: Singles) -> None:
    """Lay the rows that `lanes` names into a tile of single floats, relative to the first centre."""
    for block in range(len(staged)):
        origin = load_part(centres, 0, QUAD * block, rows.shape[1])
        for place in range(WIDTH):
            store(
                narrow(load_part(rows, lanes[place], QUAD * block, rows.shape[1]) - origin),
                staged,
                block,
                place,
            )
    for block in range(len(staged)):
        transpose(staged, block)


@helper
def _measure(tile: Singles, singles: Singles, table: Singles, rows: Floats, next_row: int) -> None:
    """Squared distances to two centres at a time, which keeps the arithmetic units busy.

    Meanwhile a tile of rows from `next_row` on is fetched from memory.
    """
    gaps = fetched = 0
    lines = 2 * WIDTH * rows.shape[1] // (_LINE * len(singles)) + 1
    for field in range(singles.shape[1]):
        gaps |= EVERY_LANE & ~observed(load(tile, field))
    for centre in range(0, len(singles), 2):
        for _ in range(lines):
            prefetch(rows, next_row, fetched)
            fetched += _LINE
        a = b = narrow(spread(0.0))
        here, there = unsigned(centre), unsigned(centre + 1)
        if gaps:
            for field in range(singles.shape[1]):
                cells = load(tile, field)
                a = add_observed_square(a, cells, singles[here, field])
                b = add_observed_square(b, cells, singles[there, field])
        else:
            for field in range(singles.shape[1]):
                a = add_square(a, load(tile, field), singles[here, field])
                b = add_square(b, load(tile, field), singles[there, field])
        store(a, table, here)
        store(b, table, there)


@helper
def _screen(table: Singles, clusters: int, fields: int, found: Singles) -> int:
    """Set `found` from single-precision distances, and return the lanes where they are not conclusive."""
    best = second = narrow(spread(_SINGLE_CEILING))
    label = narrow(spread(0.0))
    for centre in range(clusters):
        squares = load(table, centre)
        second = smaller(larger(squares, best), second)
        label = larger(where(below(squares, best), centre, narrow(spread(0.0))), label)
        best = smaller(squares, best)
    best, second = sqrt(best), sqrt(second)
    error = (4.0 * sqrt(load(table, 0)) + (fields + 4.0) * second) * _SINGLE_ROUNDING + _SINGLE_FLOOR
    margin = second - best - error
    store(best, found, _NEAREST)
    store(margin, found, _MARGIN)
    store(label, found, _LABEL)
    return EVERY_LANE & ~below(0.0, margin)


@helper
def _exactly(rows: Floats, row: int, centres: Floats, favourite: int) -> tuple[int, float, float]:
    label, best, second = 0, np.inf, np.inf
    for centre in range(len(centres)):
        cost = _cost(rows, row, centres, centre)
        second = min(second, max(cost, best))
        if cost < best or (cost == best and centre == favourite):
            label, best = centre, cost
    return label, np.sqrt(best), np.sqrt(second) * (1 - 1e-12) - np.sqrt(best)


@helper
def _prepare(centres: Floats, singles: Singles) -> bool:
    """Returns whether single precision can be used: a field must be known to all centres, or to none."""
    usable = True
    for centre in range(len(centres)):
        for field in range(centres.shape[1]):
            singles[centre, field] = centres[centre, field] - centres[0, field]
            usable &= np.isnan(centres[centre, field]) == np.isnan(centres[0, field])
    return usable


@exact_kernel
def assign(
    rows: Floats, centres: Floats, favourite: int, erosion: Floats, labels: Ints, state: Floats, tally: Floats
) -> int:
    """Give each row its nearest centre, `favourite` in a tie, and return how many labels changed.

    `state` is rows x (distance to its centre, how much further the next is at least). With no `erosion` every
    row is new. Otherwise it is how much of that margin each centre's rows may have lost since the last call,
    and only rows with none left are looked at (Hamerly, 2010). That holds with gaps: within one row's own
    fields the distance is Euclidean, and a centre moves no further there than in all fields. Rows that change
    centre are moved in `tally`, unless it is empty.
    """
    clusters, fields = centres.shape
    blocks, fresh = (fields + QUAD - 1) // QUAD, len(erosion) == 0
    sums = np.zeros((clusters, blocks, 2, QUAD))
    singles = np.zeros((clusters + clusters % 2, fields), np.float32)
    table = np.empty((len(singles), WIDTH), np.float32)
    usable = _prepare(centres, singles)
    staged = np.zeros((blocks, WIDTH, QUAD), np.float32)
    tile, found = staged.reshape((blocks * QUAD, WIDTH)), np.empty((3, WIDTH), np.float32)
    pending, chosen = np.empty(_STRIDE + WIDTH, np.int64), np.empty(WIDTH, np.int64)
    changed = waiting = 0
    for start in range(0, len(rows), _STRIDE):
        count = min(_STRIDE, len(rows) - start)
        if fresh:
            for place in range(count):
                pending[place] = start + place
            waiting = count
        else:
            spent = 0
            for place in range(count):
                row = unsigned(start + place)
                margin = state[row, _MARGIN] - erosion[unsigned(labels[row])]
                state[row, _MARGIN] = margin
                spent |= (not margin > 0) << place
            while spent:
                pending[waiting] = start + first_lane(spent)
                spent &= spent - 1
                waiting += 1
        done = 0
        while waiting - done >= WIDTH or (waiting > done and start + count == len(rows)):
            used = min(WIDTH, waiting - done)
            for lane in range(WIDTH):
                chosen[unsigned(quad_place(lane))] = pending[unsigned(done + min(lane, used - 1))]
            _stage(rows, chosen, centres, staged)
            _measure(tile, singles, table, rows, start + done + (WIDTH if fresh else 2 * _STRIDE))
            unsure = (_screen(table, clusters, fields, found) if usable else EVERY_LANE) & ((1 << used) - 1)
            moved = (1 << used) - 1 if fresh else 0
            for lane in range(used):
                row = unsigned(pending[unsigned(done + lane)])
                state[row, _NEAREST], state[row, _MARGIN] = found[_NEAREST, lane], found[_MARGIN, lane]
                chosen[lane] = found[_LABEL, lane]
            while unsure:
                lane = first_lane(unsure)
                unsure &= unsure - 1
                row = unsigned(pending[done + lane])
                chosen[lane], state[row, _NEAREST], state[row, _MARGIN] = _exactly(
                    rows, row, centres, favourite
                )
            for lane in range(0 if fresh else used):
                moved |= (chosen[lane] != labels[unsigned(pending[unsigned(done + lane)])]) << lane
            changed += lane_count(moved)
            if len(tally):
                for lane in range(0 if fresh else used):
                    if moved >> lane & 1:
                        row = unsigned(pending[done + lane])
                        _add_row(rows, row, centres, labels[row], -1.0, sums)
                while moved:
                    place = unsigned(first_lane(moved))
                    moved &= moved - 1
                    _add_row(rows, pending[unsigned(done) + place], centres, chosen[place], 1.0, sums)
            for lane in range(used):
                labels[unsigned(pending[unsigned(done + lane)])] = chosen[lane]
            done += used
        waiting -= done
        for place in range(waiting if done else 0):
            pending[place] = pending[done + place]
    for part in range(len(tally)):
        for centre in range(clusters):
            for field in range(fields):
                tally[part, centre, field] = sums[centre, unsigned(field >> 2), part, field & 3]
    return changed


@exact_kernel
def own_costs(rows: Floats, centres: Floats, labels: Ints, costs: Floats) -> None:
    """Each row's squared distance to its centre."""
    for row in range(len(rows)):
        costs[row] = _cost(rows, row, centres, labels[row])


@exact_kernel
def erosions(before: Floats, after: Floats) -> Floats:
    """For each centre, its own move plus the longest of any other's."""
    moves = np.empty(len(after))
    longest = runner_up = 0.0
    for centre in range(len(after)):
        moves[centre] = np.sqrt(_cost(before, centre, after, centre))
        runner_up = max(runner_up, min(moves[centre], longest))
        longest = max(longest, moves[centre])
    for centre in range(len(after)):
        moves[centre] = (moves[centre] + (runner_up if moves[centre] == longest else longest)) * (1 + 1e-12)
    return moves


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
    """Move each centre to the mean of its past, worth `weights`, and a batch. Returns `erosions`."""
    before, unseen = centres.copy(), False
    for centre in range(len(centres)):
        for field in range(centres.shape[1]):
            weight = weights[centre, field] + tally[COUNTS, centre, field]
            centres[centre, field] += tally[OFFSETS, centre, field] / (weight if weight > 0 else 1.0)
            weights[centre, field] = weight if weight < memory else memory
            unseen |= weight == 0
    for field in range(centres.shape[1] if unseen else 0):
        _lend_means(centres, weights, field)
    return erosions(before, centres)


@kernel
def heaviest(weights: Floats) -> int:
    """The centre with the most data, which takes ties and rows with no observed cell."""
    best, most = 0, 0.0
    for centre in range(len(weights)):
        weight = 0.0
        for field in range(weights.shape[1]):
            weight += weights[centre, field]
        if weight > most:
            best, most = centre, weight
    return best


@kernel
def survey(state: Floats, limit: float, wild: float) -> tuple[int, int, float]:
    """How many rows' squared distances exceed each bound, and their sum clipped to `limit`."""
    past_limit, past_wild, clipped = 0, 0, 0.0
    for row in range(len(state)):
        cost = state[row, _NEAREST] * state[row, _NEAREST]
        past_limit += cost > limit
        past_wild += cost > wild
        clipped += cost if cost < limit else limit
    return past_limit, past_wild, clipped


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
def absorb_one(packed: bytes, centres: Floats, weights: Floats, memory: float, limit: float) -> float:
    """Learn one row, and return its squared distance to its centre.

    Returns -1 and changes nothing if `nearest_one` does, if that would exceed `limit`, or if the centre has
    never seen one of the row's fields.
    """
    row, centre = np.frombuffer(packed, np.float64), nearest_one(packed, centres)
    unseen, square = centre < 0, 0.0
    for field in range(len(row)):
        step = row[field] - centres[centre, field]
        unseen |= (weights[centre, field] == 0) & (row[field] == row[field])
        square += step * step if step == step else 0.0
    if unseen or square > limit:
        return -1.0
    for field in range(len(row)):
        step = row[field] - centres[centre, field]
        weight = weights[centre, field] + (step == step)
        centres[centre, field] += step / weight if step == step else 0.0
        weights[centre, field] = weight if weight < memory else memory
    return square
