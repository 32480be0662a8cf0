"""Following every series window by window, and describing each gap from what has been seen so far.

The state is in the fields' own units and owes nothing to a model, so a model can change between windows.
"""

from typing import NamedTuple

import numpy as np

from gapweave._kernels.fill_types import Singles
from gapweave._kernels.jit import inline, kernel
from gapweave.panel import Floats, Ints, Mask

GUIDES, REGIMES = 4, 8
OWN, PARTNERS, CROSSED = 16, 12, 4  # slots
_SHOWN_OWN, _SHOWN = 8, 12  # slots that the learner also sees one by one; the rest are partners
# A series' habits: its last step, its lead over a fast and a slow mean, the size of its steps
# lately and usually, how far it usually roams, how often it was seen, and wild readings in a row.
STEP, FAST, SLOW, JITTER, UNREST, ROAM, COUNT, STRIKES = range(8)
HABITS = 8
CARRIED = 4 * GUIDES + 3
CANDIDATES = 4 + CARRIED + GUIDES + _SHOWN + 5
WIDTH = CANDIDATES + 10 + 3 * _SHOWN + REGIMES + 1
_MEDIUM, _SLOWEST, _OUTSIDE = 1, 2, 3  # guides
_WILD_RUN = 2
_JUMP = 5  # usual steps that make a change of level
_LIMIT = 200.0  # standard deviations
_DAY = 86_400_000_000


class State(NamedTuple):
    """Entities x channels."""

    now: Floats  # observed or estimated; NaN until first observed
    before: Floats  # the same as `now` between windows
    habits: Singles
    last: Floats  # the last observation
    heard: Ints  # its time
    carried: Singles  # inside a gap, what each guide has made of it so far; NaN first otherwise


class Wiring(NamedTuple):
    """The models, numbered as the stream numbers entities and channels. -1 stands for none."""

    series: Ints  # entities x channels, into the arrays by series
    partners: Ints  # entities x partners; the first is the entity itself
    learner: Ints  # by series, into the arrays by learner
    norms: (
        Floats  # by series: centre, scale, the limits past which a reading is wild, and those it has kept to
    )
    weights: Singles  # series x slots x GUIDES
    slots: Ints  # learners x slots x (partner, channel)
    regimes: Singles  # learners x (REGIMES centres, sharpness)
    step: Floats  # by learner, the usual µs between observations


@inline
def _bounded(value: float, limit: float = _LIMIT) -> float:
    return min(max(value, -limit), limit)


@inline
def _is_new(norms: Floats, series: int, value: float) -> bool:
    return bool(value < norms[series, 4] or value > norms[series, 5])


@kernel
def _gather(state: State, wiring: Wiring, entity: int, series: int, related: Floats, sums: Floats) -> None:
    """Each slot's step, last step, leads over its means, level and last time; and the guides' sums."""
    now, before, habits, norms, slots = state.now, state.before, state.habits, wiring.norms, wiring.slots
    learner, weights = wiring.learner[series], wiring.weights
    for slot in range(slots.shape[1]):
        e, c = wiring.partners[entity, slots[learner, slot, 0]], slots[learner, slot, 1]
        if e < 0 or c < 0 or wiring.series[e, c] < 0 or np.isnan(before[e, c]):
            for q in range(6):
                related[slot, q] = 0
            continue
        other = wiring.series[e, c]
        shrink = 1 / norms[other, 1]
        step = _bounded((now[e, c] - before[e, c]) * shrink)
        related[slot, 0], related[slot, 1] = step, _bounded(habits[e, c, STEP] * shrink)
        related[slot, 2] = step + _bounded(habits[e, c, FAST] * shrink)
        related[slot, 3] = step + _bounded(habits[e, c, SLOW] * shrink)
        related[slot, 4] = _bounded((now[e, c] - norms[other, 0]) * shrink)
        related[slot, 5] = state.heard[e, c]
    for q in range(len(sums)):
        s0 = s1 = s2 = s3 = 0.0
        for slot in range(slots.shape[1]):
            value = related[slot, q]
            s0, s1 = s0 + value * weights[series, slot, 0], s1 + value * weights[series, slot, 1]
            s2, s3 = s2 + value * weights[series, slot, 2], s3 + value * weights[series, slot, 3]
        sums[q, 0], sums[q, 1], sums[q, 2], sums[q, 3] = s0, s1, s2, s3


@kernel
def _estimate(state: State, wiring: Wiring, gaps: Ints, count: int, guide: int) -> None:
    """Move each gap's working value along one guide."""
    now, before, norms, slots = state.now, state.before, wiring.norms, wiring.slots
    for gap in range(count):
        entity, channel, series = gaps[gap, 1], gaps[gap, 2], gaps[gap, 3]
        if series < 0 or gaps[gap, 5]:
            continue
        learner, step = wiring.learner[series], 0.0
        for slot in range(slots.shape[1]):
            weight = wiring.weights[series, slot, guide]
            if weight != 0:
                e, c = wiring.partners[entity, slots[learner, slot, 0]], slots[learner, slot, 1]
                if e >= 0 and c >= 0 and wiring.series[e, c] >= 0 and not np.isnan(before[e, c]):
                    step += weight * _bounded((now[e, c] - before[e, c]) / norms[wiring.series[e, c], 1])
        value, last, scale = before[entity, channel], state.last[entity, channel], norms[series, 1]
        if not np.isnan(state.carried[entity, channel, 0]):
            value += 0.05 * (last + state.carried[entity, channel, 2 * GUIDES + _SLOWEST] - value)
        value += step * scale
        now[entity, channel] = min(max(value, min(norms[series, 2], last)), max(norms[series, 3], last))


@kernel
def _carry(state: State, entity: int, channel: int, scale: float, sums: Floats) -> None:
    """Bring up to this window each guide's offer: from the last observation, and from the two means."""
    carried, habits = state.carried, state.habits
    if np.isnan(carried[entity, channel, 0]):
        step, fast, slow = (
            habits[entity, channel, STEP],
            habits[entity, channel, FAST],
            habits[entity, channel, SLOW],
        )
        for g in range(GUIDES):
            carried[entity, channel, g] = sums[0, g] * scale
            carried[entity, channel, GUIDES + g] = sums[2, g] * scale - fast
            carried[entity, channel, 2 * GUIDES + g] = sums[3, g] * scale - slow
            carried[entity, channel, 3 * GUIDES + g] = sums[1, g] * scale - step
        for q in range(3):
            carried[entity, channel, 4 * GUIDES + q] = -habits[entity, channel, q]
    else:
        for q in range(3 * GUIDES):
            carried[entity, channel, q] += sums[0, q % GUIDES] * scale


@kernel
def _memberships(state: State, wiring: Wiring, entity: int, shares: Floats) -> None:
    for k in range(len(shares)):
        shares[k] = 0
    for channel in range(wiring.series.shape[1]):
        series = wiring.series[entity, channel]
        if series >= 0 and not np.isnan(state.now[entity, channel]):
            learner = wiring.learner[series]
            level = _bounded((state.now[entity, channel] - wiring.norms[series, 0]) / wiring.norms[series, 1])
            for k in range(REGIMES):
                shares[k] += wiring.regimes[learner, REGIMES] * (level - wiring.regimes[learner, k]) ** 2
    least, total = np.inf, 0.0
    for k in range(REGIMES):
        least = min(least, shares[k])
    for k in range(REGIMES):
        shares[k] = (8 / (8 + shares[k] - least)) ** 8
        total += shares[k]
    for k in range(REGIMES):
        shares[k] /= total


@inline
def _remember(
    now: Floats,
    before: Floats,
    habits: Singles,
    e: int,
    c: int,
    observed: bool,
    modelled: bool,
    new_level: bool,
) -> None:
    step = 0.0 if np.isnan(before[e, c]) else _bounded(now[e, c] - before[e, c], 1e30)
    before[e, c] = now[e, c]
    count, unrest = habits[e, c, COUNT], habits[e, c, UNREST]
    cap = 30 * unrest if count > 8 and unrest > 1e-30 else 1e30
    if not modelled:  # nothing else keeps wild readings out yet
        step = _bounded(step, cap)
    if observed and new_level and count > 8 and abs(step) > _JUMP * max(unrest, habits[e, c, ROAM]):
        # A jump to or from a level that the model has not seen.
        # Means that remembered the old one would pull every fill back to it.
        step = _bounded(step, _JUMP * unrest)
        habits[e, c, FAST] = habits[e, c, SLOW] = -step
    # The tiny constant keeps a resting series' habits from decaying into slow subnormal numbers.
    habits[e, c, STEP] = step
    habits[e, c, FAST] = 0.75 * (habits[e, c, FAST] + step) + 1e-36
    habits[e, c, SLOW] = 0.97 * (habits[e, c, SLOW] + step) + 1e-36
    if observed:
        rate, size = 1 / max(count, 1), min(abs(step), cap) + 1e-36
        habits[e, c, JITTER] += max(rate, 0.25) * (size - habits[e, c, JITTER])
        habits[e, c, UNREST] += rate * (size - unrest)
        habits[e, c, ROAM] += rate * (min(abs(habits[e, c, SLOW]), cap) - habits[e, c, ROAM])
        habits[e, c, COUNT] = min(count + 1, 32)


@kernel
def follow(
    state: State,
    wiring: Wiring,
    entity: Ints,
    time: Ints,
    values: Floats,
    wanted: Mask,
    trials: int,
    cells: Ints,
    frames: Floats,
    examples: Singles,
) -> int:
    """Take rows in time order, and count the `wanted` gaps of series that have been observed.

    For each, `cells` gets (row, channel, series, µs since the last observation), and `frames` gets that
    observation and the candidates' unit, or with no model the usual step and roaming. Those with a model
    also fill the next row of `examples`. In each window and channel, up to `trials` observations that end
    a gap are described too, as if the gap had gone on, so that the intervals can be tried on them.
    """
    now, before, habits, last, heard, carried = state
    norms, channels = wiring.norms, values.shape[1]
    gaps = np.empty((min(len(now), len(time)) * channels, 6), np.int64)
    anchors, tried = np.empty(len(gaps)), np.empty(channels, np.int64)
    related, sums = np.empty((wiring.slots.shape[1], 6)), np.empty((5, GUIDES))
    shares, out = np.empty(REGIMES), np.empty(WIDTH)
    found = described = end = 0
    while end < len(time):
        first, count, moment = end, 0, time[end]
        for c in range(channels):
            tried[c] = 0
        while end < len(time) and time[end] == moment:
            e = entity[end]
            for c in range(channels):
                value, series = values[end, c], wiring.series[e, c]
                if series >= 0 and not np.isnan(value):
                    low, high = norms[series, 2], norms[series, 3]
                    wild = value < low or value > high
                    habits[e, c, STRIKES] = min(habits[e, c, STRIKES] + 1, _WILD_RUN + 1) if wild else 0
                    if wild and habits[e, c, STRIKES] <= _WILD_RUN and not np.isnan(last[e, c]):
                        value = np.nan
                    elif not wild and max(abs(habits[e, c, SLOW]), habits[e, c, JITTER]) > high - low:
                        before[e, c] = np.nan  # a wild value got in, before the model or by lasting
                        for q in range(HABITS):
                            habits[e, c, q] = 0
                observed, trial = not np.isnan(value), False
                if observed and not np.isnan(carried[e, c, 0]):
                    trial = series >= 0 and tried[c] < trials and not np.isnan(before[e, c])
                    tried[c] += trial
                    if not trial:
                        carried[e, c, 0] = np.nan
                if trial or not (observed or np.isnan(last[e, c])):
                    gaps[count, 0], gaps[count, 1], gaps[count, 2], gaps[count, 3] = end, e, c, series
                    gaps[count, 4], gaps[count, 5], anchors[count] = heard[e, c], trial, last[e, c]
                    count += 1
                if observed:
                    now[e, c], last[e, c], heard[e, c] = value, value, moment
            end += 1
        if len(norms):
            for guide in (_OUTSIDE, _MEDIUM):
                _estimate(state, wiring, gaps, count, guide)

        judged = -1
        for gap in range(count):
            row, e, c, series = gaps[gap, 0], gaps[gap, 1], gaps[gap, 2], gaps[gap, 3]
            since, trial, anchor = gaps[gap, 4], gaps[gap, 5], anchors[gap]
            if series >= 0:
                _gather(state, wiring, e, series, related, sums)
                _carry(state, e, c, norms[series, 1], sums)
            if not (wanted[row, c] or trial):
                continue
            cells[found, 0], cells[found, 1], cells[found, 2] = row, c, series
            cells[found, 3], frames[found, 0] = moment - since, anchor
            frames[found, 1] = habits[e, c, UNREST] if habits[e, c, COUNT] > 1 else np.nan
            frames[found, 2] = habits[e, c, ROAM]
            found += 1
            if series < 0:
                continue
            if row != judged:
                judged = row
                _memberships(state, wiring, e, shares)
            learner, shrink = wiring.learner[series], 1 / norms[series, 1]
            level = _bounded((anchor - norms[series, 0]) * shrink)
            out[0] = (
                (before[e, c] - anchor) * shrink + sums[0, _MEDIUM]
                if trial
                else (now[e, c] - anchor) * shrink
            )
            out[1], out[2], out[3] = sums[4, _SLOWEST] - level, -level, -level
            for k in range(REGIMES):
                out[3] += shares[k] * wiring.regimes[learner, k] if shares[k] > 1e-6 else 0.0
                out[WIDTH - 1 - REGIMES + k] = shares[k]
            if _is_new(norms, series, anchor):
                # The model has never seen the series here, so the recent mean stands in for its centres.
                out[1] = out[2] = out[3] = carried[e, c, 2 * GUIDES + _SLOWEST] * shrink
            # A slow field's gaps come sooner than any hidden cell can, and get less of the pull to a mean.
            distance = (moment - since) / wiring.step[learner]
            pull, distance = min(distance, 1.0), max(distance, 1.0)
            for q in range(1, 4):
                out[q] = pull * out[q] + (1 - pull) * out[0]
            for q in range(CARRIED):
                moved = carried[e, c, q % GUIDES] if q < 3 * GUIDES else 0.0
                out[4 + q] = (pull * carried[e, c, q] + (1 - pull) * moved) * shrink
            for g in range(GUIDES):
                out[4 + CARRIED + g] = sums[0, g]
            jitter, unrest = _bounded(habits[e, c, JITTER] * shrink), _bounded(habits[e, c, UNREST] * shrink)
            unit = 0.25 * (jitter + unrest) + 0.15 * _bounded(abs(out[4 + _MEDIUM])) + 0.005
            unit += distance / (distance + 60) * (0.1 - unit / 2)
            k = CANDIDATES + 10
            for shown in range(_SHOWN):
                slot = shown if shown < _SHOWN_OWN else OWN + shown - _SHOWN_OWN
                out[4 + CARRIED + GUIDES + shown] = related[slot, 0]
                out[k], out[k + 1] = related[slot, 4], related[slot, 5] == float(moment)
                out[k + 2] = related[slot, 2] / unit
                k += 3
            angle, earlier = moment % _DAY * (2 * np.pi / _DAY), since % _DAY * (2 * np.pi / _DAY)
            sin, cos, old_sin, old_cos = np.sin(angle), np.cos(angle), np.sin(earlier), np.cos(earlier)
            k = CANDIDATES
            out[k - 5], out[k - 4], out[k - 3] = unit, sin - old_sin, cos - old_cos
            out[k - 2], out[k - 1] = sin * cos - old_sin * old_cos, cos * cos - old_cos * old_cos
            out[k], out[k + 1], out[k + 2] = jitter / unit, unrest / unit, habits[e, c, ROAM] * shrink / unit
            out[k + 3], out[k + 4] = 0.5 * np.log(unit) + 1, level
            out[k + 5], out[WIDTH - 1] = np.log(distance), distance / (distance + 12)
            out[k + 6], out[k + 7], out[k + 8], out[k + 9] = sin, cos, 2 * sin * cos, 2 * cos * cos - 1
            for q in range(WIDTH):
                examples[described, q] = _bounded(out[q] / unit if q < CANDIDATES else out[q], 1e3)
            frames[found - 1, 1] = unit / shrink
            described += 1
            if trial:
                carried[e, c, 0] = np.nan

        for row in range(first, end):
            e = entity[row]
            for c in range(channels):
                if not np.isnan(now[e, c]):
                    series = wiring.series[e, c]
                    new = series >= 0 and (
                        _is_new(norms, series, now[e, c]) or _is_new(norms, series, before[e, c])
                    )
                    _remember(now, before, habits, e, c, heard[e, c] == moment, series >= 0, new)
    return found


@kernel
def widen(misses: Floats, field: Ints, caution: Floats, coverage: float) -> Floats:
    """How much to widen each interval, in turn, so that its field keeps its coverage as data drift.

    `misses` is a trial's error over its interval's reach, and NaN for a real gap. This is adaptive conformal
    inference, on the logarithm of the width.
    """
    factors = np.empty(len(misses))
    for i in range(len(misses)):
        factors[i] = np.exp(caution[field[i]])
        if not np.isnan(misses[i]):
            change = 0.06 * (coverage - (misses[i] <= factors[i]))
            caution[field[i]] = min(max(caution[field[i]] + change, -0.5), 4.0)
    return factors
