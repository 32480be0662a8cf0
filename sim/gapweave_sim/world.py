"""What is really happening: hidden regimes, daily cycles, drift, and effects that neighbours share."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gapweave.panel import Floats, Ints
from gapweave_sim.scenario import Scenario
from gapweave_sim.sensors import quantities_of

DAY = 86_400_000_000
NEIGHBOURS = 4  # consecutive entities that share a site
_ROWS_IN_STRETCH = 25_000
_LOADS = 2  # hidden influences on all of one entity's fields
# Standard deviations within a regime. Regimes' centres have a standard deviation of 1.
_DAILY, _SITE, _LOAD, _OWN = 0.18, 0.24, 0.18, 0.05


class Stretch(NamedTuple):
    """Consecutive windows of the whole fleet."""

    window: Ints  # numbers, from 0
    regime: Ints  # windows x entities
    level: Floats  # windows x entities x fields; a value is its field's typical + scale * level


class _Wander:
    """Independent first-order autoregressions of variance 1, carried on from stretch to stretch."""

    def __init__(self, random: np.random.Generator, shape: tuple[int, ...], memory: float) -> None:
        self._random, self._memory = random, memory
        self._last = random.standard_normal(shape)

    def take(self, windows: int) -> Floats:
        path: Floats = self._random.standard_normal((windows, *self._last.shape)) * np.sqrt(
            1 - self._memory**2
        )
        for step in path:
            step += self._memory * self._last
            self._last = step
        return path


def _distinct_centres(random: np.random.Generator, count: int, fields: int) -> Floats:
    """Of a few random layouts, the one whose closest two centres are farthest apart."""
    layouts = random.standard_normal((16, count, fields))
    layouts = np.clip(layouts - layouts.mean(axis=1, keepdims=True), -2, 2)
    apart = np.linalg.norm(layouts[:, :, None] - layouts[:, None], axis=3) + np.diag(np.full(count, np.inf))
    best: Floats = layouts[apart.min(axis=(1, 2)).argmax()]
    return best


def stretches(scenario: Scenario) -> Iterator[Stretch]:
    """The whole run, in pieces of bounded size."""
    random = np.random.default_rng([scenario.seed, 0])
    entities, fields = scenario.entities, len(quantities_of(scenario.fleet))
    site = np.arange(entities) // NEIGHBOURS
    centres = _distinct_centres(random, scenario.regimes + (scenario.new_regime_at is not None), fields)
    heading = random.standard_normal(centres.shape) * scenario.drift
    phase = random.uniform(0, 2 * np.pi, fields)
    loading = random.standard_normal((_LOADS, fields))
    loading /= np.linalg.norm(loading, axis=0)
    shared = _Wander(random, (site[-1] + 1, fields), 0.7)
    load = _Wander(random, (entities, _LOADS), 0.7)
    own = _Wander(random, (entities, fields), 0.9)
    current = np.arange(entities) % scenario.regimes

    length = max(1, _ROWS_IN_STRETCH // entities)
    for first in range(0, scenario.windows, length):
        window = np.arange(first, min(first + length, scenario.windows))
        count, progress = len(window), window / scenario.windows
        choices = np.full(count, scenario.regimes)
        if scenario.new_regime_at is not None:
            choices += progress >= scenario.new_regime_at
        drawn = np.vstack([current, random.integers(0, choices[:, None], (count, entities))])
        redraws = random.random((count, entities)) < 1 / scenario.dwell
        latest = np.maximum.accumulate(redraws * np.arange(1, count + 1)[:, None])
        regime = np.take_along_axis(drawn, latest, axis=0)
        current = regime[-1]

        day = (scenario.start + window * scenario.window_length) % DAY / DAY
        level = centres[regime] + heading[regime] * (progress - 0.5)[:, None, None]
        level += _DAILY * np.sqrt(2) * np.sin(2 * np.pi * day[:, None, None] + phase)
        level += _SITE * shared.take(count)[:, site] + _OWN * own.take(count)
        level += _LOAD * load.take(count) @ loading
        yield Stretch(window, regime, level)
