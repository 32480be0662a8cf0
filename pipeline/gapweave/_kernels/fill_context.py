"""Describing a gap from both its sides: candidate corrections to the straight line, and their context."""

import numpy as np

from gapweave._kernels.fill_types import Singles
from gapweave._kernels.jit import inline, kernel
from gapweave.panel import Floats, Ints

GUIDES = 5  # the first is flat, so that what it misses is the series itself
OWN, PARTNERS, REGIMES, CLOCK = 10, 6, 8, 4
_FIRST_RELATED = 8 + 6 * GUIDES
CANDIDATES = _FIRST_RELATED + OWN + PARTNERS + 2
WIDTH = CANDIDATES + 2 * GUIDES + 7 + 2 * OWN + 2 * PARTNERS + CLOCK + REGIMES + 1
_LEANING = CANDIDATES + 2 * GUIDES + 6  # towards the regime before the gap, or the one after
_FAR = 1e4  # the distance to a side that has no observation


@inline
def _order(a: float, b: float) -> tuple[float, float]:
    return min(a, b), max(a, b)


@kernel
def describe(
    observed: Singles,
    filled: Singles,
    channel: int,
    guides: Singles,
    related: Ints,
    near: Ints,
    position: Floats,
    seen: Ints,
    cells: Ints,
    sides: Ints,
    distances: Singles,
    centres: Singles,
    sharpness: float,
) -> tuple[Singles, Floats]:
    """An example for each of `cells`, with the line's value there and the unit of its candidates.

    `seen` lists the channel's observed rows. `sides` indexes it: for each cell, its series' first
    observation, those on either side, and the last. `related` holds OWN then PARTNERS (partner, channel).
    """
    x = filled[channel]
    # Running sums of each guide's miss, of its steps' sizes, and of what gives the guide's local gain.
    miss, sums = np.empty((len(seen), GUIDES)), np.zeros((len(seen) + 1, 4, GUIDES))
    for i in range(len(seen)):
        row, before = seen[i], seen[max(i - 1, 0)]
        for g in range(GUIDES):
            miss[i, g] = x[row] - guides[g, row]
            step, rise = miss[i, g] - miss[max(i - 1, 0), g], guides[g, row] - guides[g, before]
            sums[i + 1, 0, g] = sums[i, 0, g] + miss[i, g]
            sums[i + 1, 1, g] = sums[i, 1, g] + abs(step)
            sums[i + 1, 2, g] = sums[i, 2, g] + step * np.sign(rise)
            sums[i + 1, 3, g] = sums[i, 3, g] + abs(rise) + 0.3 * abs(step)
    examples, frame = np.empty((len(cells), WIDTH), np.float32), np.empty((2, len(cells)))
    shares, out = np.empty((3, len(centres))), np.empty(WIDTH)
    for cell in range(len(cells)):
        row = cells[cell]
        for column in range(WIDTH):
            out[column] = 0
        first, i, j, last = sides[cell, 0], sides[cell, 1], sides[cell, 2], sides[cell, 3]
        left, right, i2, j2 = seen[i], seen[j], max(i - 1, first), min(j + 1, last)
        back = position[row] - position[left] if left < row else _FAR
        ahead = position[right] - position[row] if right > row else _FAR
        w = back / (back + ahead)
        line = (1 - w) * x[left] + w * x[right]
        # A slow field's gaps lie nearer to its observations than any hidden cell can. They are described
        # as if they lay as far, with less of what the series' own shape offers.
        spacing = min(position[seen[j2]] - position[right], position[left] - position[seen[i2]])
        spacing = min(max(spacing, 1.0), back + ahead)
        shape = min(1.0, 2 * back * (1 - w) / spacing + 0.1)

        k = CANDIDATES
        for reach in (3, 16):
            low, high = max(i - reach, first) + 1, min(j + reach, last) + 1
            for g in range(GUIDES):
                out[k] = (sums[high, 1, g] - sums[low, 1, g]) / max(high - low, 1)
                k += 1
        low, high = max(i - 40, first) + 1, min(j + 40, last) + 1
        for g in range(1, GUIDES):
            bend = guides[g, row] - (1 - w) * guides[g, left] - w * guides[g, right]
            gain = (sums[high, 2, g] - sums[low, 2, g]) / (sums[high, 3, g] - sums[low, 3, g] + 1e-3)
            out[g], out[8 + 5 * GUIDES + g] = bend, bend * gain
        unit = 0.5 * (out[CANDIDATES] + out[CANDIDATES + GUIDES]) + 0.3 * abs(out[2]) + 0.01
        # Deep in a gap, how calm the series was at its ends says little.
        distance = max(back * (1 - w), spacing / 2)
        usual = (sums[last + 1, 1, 0] - sums[first + 1, 1, 0]) / max(last - first, 1)
        unit += distance / (distance + 20) * (usual + 0.1 - unit / 2)
        out[0], out[WIDTH - 1] = x[row] - line, distance / (distance + 6)
        for g in range(GUIDES):
            level = (1 - w) * miss[i, g] + w * miss[j, g]
            for q, reach in enumerate((4, 24, 150)):
                low, high = max(i + 1 - reach, first), min(j + reach, last + 1)
                even = w if q == 0 or i == j else 0.25 + 0.5 * w
                mean = (1 - even) * (sums[i + 1, 0, g] - sums[low, 0, g]) / (i + 1 - low)
                mean += even * (sums[high, 0, g] - sums[j, 0, g]) / (high - j)
                out[8 + q * GUIDES + g] = shape * (mean - level)
            out[8 + 3 * GUIDES + g] = shape * (1 - w) * (miss[i2, g] - miss[i, g])
            out[8 + 4 * GUIDES + g] = shape * w * (miss[j2, g] - miss[j, g])
        out[5] = (x[right] - x[left]) * min(w, 1 - w)
        out[6] = (miss[j, 1] - miss[i, 1]) * min(w, 1 - w)
        a, b = _order(miss[i2, 0], miss[i, 0])
        c, d = _order(miss[j, 0], miss[j2, 0])
        out[7] = (max(a, c) + min(b, d)) / 2 - line
        out[8 + 5 * GUIDES] = unit

        out[k], out[k + 1], out[k + 2] = 0.5 * np.log(unit) + 1, line, 2 * w - 1
        out[k + 3], out[k + 4] = np.log(max(back, spacing)), np.log(max(ahead, spacing))
        out[k + 5] = (min(a, c) - line) / unit
        k += 7
        for slot in range(OWN + PARTNERS):
            partner, source = related[slot, 0], related[slot, 1]
            if source >= 0:
                here = near[partner, row]
                at_left, at_right = filled[source, near[partner, left]], filled[source, near[partner, right]]
                out[_FIRST_RELATED + slot] = filled[source, here] - (1 - w) * at_left - w * at_right
                out[k], out[k + 1] = np.isnan(observed[source, here]), filled[source, here]
                if slot >= OWN:  # of a partner, how well it has kept step with the series around here
                    apart = abs(at_right - at_left - x[right] + x[left])
                    apart += 0.5 * abs(
                        filled[source, near[partner, seen[i2]]] - at_left - miss[i2, 0] + x[left]
                    )
                    apart += 0.5 * abs(
                        filled[source, near[partner, seen[j2]]] - at_right - miss[j2, 0] + x[right]
                    )
                    out[k + 1] = apart / unit
            k += 2
        for hand in range(CLOCK):
            out[k + hand] = filled[len(filled) - CLOCK + hand, row]
        # Memberships here and on either side, judged without this channel.
        for side in range(3):
            at = row if side == 0 else left if side == 1 else right
            least, total, mean = np.inf, 1e-30, 0.0
            for regime in range(len(centres)):
                shares[side, regime] = distances[at, regime] - sharpness * (x[at] - centres[regime]) ** 2
                least = min(least, shares[side, regime])
            for regime in range(len(centres)):
                shares[side, regime] = (8 / (8 + shares[side, regime] - least)) ** 8
                total += shares[side, regime]
            for regime in range(len(centres)):
                shares[side, regime] /= total
                mean += shares[side, regime] * centres[regime]
            out[CANDIDATES - 1] += mean * (1 if side == 0 else w - 1 if side == 1 else -w)
            if side == 0:
                out[CANDIDATES - 2] = mean - line
        for regime in range(len(centres)):
            out[_LEANING] += 2 * shares[0, regime] * (shares[2, regime] - shares[1, regime])
            if regime < REGIMES:
                out[k + CLOCK + regime] = shares[0, regime]
        for column in range(WIDTH):
            examples[cell, column] = out[column] * (2 / unit if column < CANDIDATES + 2 * GUIDES else 1)
        frame[0, cell], frame[1, cell] = line, unit / 2
    return examples, frame
