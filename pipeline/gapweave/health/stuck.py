"""Sensors that repeat one value for longer than their own past, and their kind's, makes credible.

Runs are counted in readings, not windows, so dropped readings neither break a run nor lengthen it.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from gapweave.health.finding import STUCK, Finding
from gapweave.health.recent import DAY, Recent
from gapweave.health.wording import amount, counted, roughly
from gapweave.panel import Floats, Ints, Mask

_SHORTEST = 8  # readings
_HISTORY = 20  # readings, or changes of value, that make a series' habits known
_PEERS = 50
_CHANCE = 1e-9
_WEEK = 7 * DAY


class _Runs(NamedTuple):
    value: Floats
    length: Ints

    @classmethod
    def of(cls, series: Floats) -> "_Runs":
        values = series[~np.isnan(series)]
        starts = np.flatnonzero(np.r_[True, ~_same(values[1:], values[:-1])][: len(values)])
        return cls(values[starts], np.diff(starts, append=len(values)))

    def earlier(self) -> "_Runs":
        return _Runs(self.value[:-1], self.length[:-1])

    def resting_values(self) -> Floats:
        """The levels at which the series stays: no rain, lights off, a battery full."""
        at_an_end = _same(self.value, self.value.min()) | _same(self.value, self.value.max())
        long = np.sort(self.value[self.length >= _SHORTEST])
        return np.unique(
            np.r_[self.value[at_an_end & (self.length >= 3)], long[1:][_same(long[1:], long[:-1])]]
        )

    def credible(self) -> float:
        """The longest run that a series with these runs could have while it works, and is not at rest."""
        moving = self.length[~_same(self.value[:, None], self.resting_values()).any(axis=1)]
        length = moving if len(moving) >= _HISTORY else self.length
        repeats = (length.sum() - len(length) + 1) / (length.sum() + 2)
        # Leaving out the very longest keeps one earlier fault from excusing the next.
        longest = np.sort(length)[-2:][0]
        return float(max(np.log(_CHANCE) / np.log(repeats), (4 + 8 * repeats) * longest))


def _same(one: Floats, other: Floats | float) -> Mask:
    # The mean of equal readings may differ in its last bits with how many there were.
    return np.abs(one - other) <= 1e-13 * np.abs(other)


def stuck(recent: Recent, field: int) -> Iterator[Finding]:
    grid = recent.values[field]
    seen = ~np.isnan(grid)
    last = grid[np.arange(len(grid)), recent.windows - 1 - seen[:, ::-1].argmax(axis=1)]
    differs = (seen & ~_same(grid, last[:, None]))[:, ::-1]
    length = (seen[:, ::-1] & ~np.logical_or.accumulate(differs, axis=1)).sum(axis=1)
    reporting = np.flatnonzero(seen.sum(axis=1) >= _HISTORY)
    sampled = reporting[:: len(reporting) // _PEERS + 1]

    @cache
    def peers() -> tuple[Floats, Floats, Ints]:
        """Each peer's longest credible run; then all their resting values, and whose each is."""
        runs = [_Runs.of(grid[entity]) for entity in sampled]
        # In two weeks every usual rest has shown itself, so sensors that freeze together excuse none.
        settled = recent.end - recent.start > 2 * _WEEK
        before = [some.earlier() if settled and len(some.length) > _HISTORY else some for some in runs]
        rests = [some.resting_values() for some in before]
        owners = np.repeat(np.arange(len(rests)), list(map(len, rests)))
        return np.array([some.credible() for some in runs]), np.concatenate(rests), owners

    def peers_allow(value: float) -> float:
        """The longest run at this value that most sensors of the kind would make credible."""
        if len(sampled) < 3:
            return np.nan
        credible, rests, owners = peers()
        allowed = credible.copy()
        allowed[owners[_same(rests, value)]] = np.inf
        return float(np.median(allowed))

    for entity in np.flatnonzero(length >= _SHORTEST):
        value, count = float(last[entity]), int(length[entity])
        runs = _Runs.of(grid[entity])
        earlier = runs.earlier()
        windows = np.flatnonzero(seen[entity])
        bounds = recent.fields[field].range or ()
        if len(earlier.length) >= _HISTORY:
            if _same(earlier.resting_values(), value).any() or count <= earlier.credible():
                continue
            history = (windows[-count] - windows[0]) * recent.step
            may_be_idle = value in bounds or (value == 0 and _near_zero(earlier.value, history))
            if may_be_idle and not count > peers_allow(value):
                continue
            if len(set(earlier.value)) <= 2 or peers_allow(value) == np.inf:
                continue
            habit = f"before, no value lasted more than {counted(earlier.length.max(), 'reading')}"
        elif _has_varied(earlier, value, recent.past.level[field, entity]) and count > max(
            peers_allow(value), 4 * earlier.length.max(initial=0)
        ):
            habit = "the same field keeps changing elsewhere"
        else:
            continue
        since = recent.time(windows[-count])
        run = f"{counted(count, 'reading')} in a row ({roughly(recent.end - since)})"
        yield Finding(int(entity), field, STUCK, since, f"Has read {amount(value)} for {run}; {habit}.")


def _has_varied(earlier: _Runs, value: float, level: float) -> bool:
    """A series that has always read the same is steady, whatever its kind does."""
    return len(earlier.length) > 1 or bool(abs(level - value) > 1e-9 * abs(value))


def _near_zero(values: Floats, history: int) -> bool:
    """Whether zero may be a level of rest that a short history has not shown yet, such as the first night."""
    return bool(history < 2 * DAY and np.abs(values).min() < 10 * values.std())
