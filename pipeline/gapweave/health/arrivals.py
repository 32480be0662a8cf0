"""Sensors that have stopped reporting, or report less than they did."""

from collections.abc import Iterator

import numpy as np

from gapweave.arrow import EARLIEST
from gapweave.health.finding import DROPPING, SILENT, Finding
from gapweave.health.recent import Recent
from gapweave.health.wording import percent, roughly
from gapweave.panel import Floats, Ints, Mask

_SHORTEST_SILENCE, _LONGEST_WAIT = 12, 48  # windows
_HISTORY = 20  # reports that make a series' habits known; with fewer, it is held to its kind's
_PEERS = 200
_LATE_BY = 4  # times the interval that 19 in 20 of a series' reports keep to
_HABIT = 3  # a gap that has come this often, such as each night, is part of how the sensor works
_EVIDENCE = 13.0  # log likelihood ratio for a change in how often reports are missed
_KEPT = 0.7  # dropping is to deliver less than this share of the earlier rate


def silent(recent: Recent, field: int) -> Iterator[Finding]:
    seen = ~np.isnan(recent.values[field])
    ever = seen.any(axis=1)
    quiet = seen[:, ::-1].argmax(axis=1)
    peers = seen[ever][:_PEERS]
    among_peers = _intervals(peers)
    for entity in np.flatnonzero(ever & (quiet >= _SHORTEST_SILENCE)):
        own = _intervals(seen[entity : entity + 1])
        limit = _patience(own, 1)
        if len(own) < _HISTORY:
            over_all_time = np.nan_to_num(_LATE_BY * recent.past.interval[field, entity])
            limit = max(limit, _patience(among_peers, len(peers)), over_all_time)
        # Where long gaps come and go, one more is no news at first.
        if limit and quiet[entity] >= max(limit, min(3 * among_peers.max(initial=0), _LONGEST_WAIT)):
            since = recent.time(recent.windows - quiet[entity])
            usual = f"; the usual wait is {roughly(np.median(own) * recent.step)}" if len(own) else ""
            yield Finding(
                int(entity), field, SILENT, since, f"No reading for {roughly(recent.end - since)}{usual}."
            )
    for entity in np.flatnonzero(~ever):
        last, interval = int(recent.past.last[field, entity]), recent.past.interval[field, entity]
        if EARLIEST < last < recent.start:
            since = last + recent.step
            if not (recent.end - since) / recent.step < max(_LATE_BY * interval, _SHORTEST_SILENCE):
                yield Finding(
                    int(entity), field, SILENT, since, f"No reading for {roughly(recent.end - since)}."
                )
        elif recent.filled[field, entity] and recent.windows >= _SHORTEST_SILENCE and last < recent.end:
            detail = f"No reading for more than {roughly(recent.end - recent.start)}."
            yield Finding(int(entity), field, SILENT, recent.start, detail)


def _intervals(seen: Mask) -> Ints:
    series, window = np.nonzero(seen)
    return np.asarray(np.diff(window)[np.diff(series) == 0])


def _patience(intervals: Ints, series: int) -> float:
    """How many windows without a reading are too many, after these intervals; 0 if there are none."""
    if not len(intervals):
        return 0
    ordered = np.sort(intervals)
    habitual = ordered[-min(_HABIT * series, len(ordered))]
    return float(max(_LATE_BY * ordered[int(0.95 * (len(ordered) - 1))], 2 * habitual, _SHORTEST_SILENCE))


def dropping(recent: Recent, field: int) -> Iterator[Finding]:
    seen = ~np.isnan(recent.values[field])
    total = seen.sum(axis=1)
    joined = seen.argmax(axis=1)
    suspect = np.zeros(len(seen), bool)
    for late in {recent.windows // part for part in (2, 4, 8, 16, 32)} - {0}:
        count = seen[:, -late:].sum(axis=1)
        due = late * (total - count) / np.maximum(recent.windows - late - joined, 1)
        # A cheap screen: too few readings, by more than chance would take away.
        suspect |= (count < (_KEPT + 0.1) * due) & (
            due - count > 3 * np.sqrt(due * (1 - np.minimum(due / late, 1)))
        )
    resumptions = (seen[:, 1:] & ~seen[:, :-1]).sum(axis=1)
    for entity in np.flatnonzero(suspect & (total >= 2 * _HISTORY) & (resumptions >= 4)):
        windows = np.flatnonzero(seen[entity])
        if change := _slowdown(np.diff(windows)):
            before, after = (
                change / (windows[change] - windows[0]),
                (len(windows) - 1 - change) / (windows[-1] - windows[change]),
            )
            if after < _KEPT * before:
                detail = f"Readings in {percent(after)} of windows, down from {percent(before)}."
                yield Finding(int(entity), field, DROPPING, recent.time(windows[change] + 1), detail)


def _slowdown(intervals: Ints) -> int:
    """The report from which long intervals became, and still are, more frequent; 0 if there is none.

    An interval counts once however long it is, so that a single outage is no evidence.
    """
    count = len(intervals)
    before = np.arange(_HISTORY, count - 8)
    best, change = _EVIDENCE, 0
    for usual in np.unique(np.quantile(intervals, [0.4, 0.7, 0.85, 0.93], method="lower")):
        long = intervals > usual
        earlier = np.cumsum(long)[before - 1]
        later = long.sum() - earlier
        gain = _fit(earlier, before) + _fit(later, count - before) - _fit(long.sum(), count)
        gain[later * before <= earlier * (count - before)] = 0
        at = gain.argmax()
        if gain[at] > best:
            old, new = (earlier[at] + 0.5) / (before[at] + 1), (later[at] + 0.5) / (count - before[at] + 1)
            odds = np.where(long[before[at] :], np.log(new / old), np.log((1 - new) / (1 - old)))
            recovered = np.cumsum(odds[::-1]).min() < -_EVIDENCE / 2
            if not recovered:
                best, change = gain[at], int(before[at])
    return change


def _fit(hits: Ints, trials: Ints | int) -> Floats:
    """The greatest log likelihood of so many hits."""
    rate = np.clip(hits / trials, 1e-12, 1 - 1e-12)
    return np.asarray(hits * np.log(rate) + (trials - hits) * np.log1p(-rate))
