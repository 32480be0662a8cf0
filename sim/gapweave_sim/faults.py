"""What goes wrong between the world and the records that arrive."""

from typing import NamedTuple

import numpy as np

from gapweave.panel import Floats, Ints, Mask
from gapweave_sim.scenario import Scenario
from gapweave_sim.sensors import FLEETS, Sensor, columns_of, quantities_of
from gapweave_sim.truth import Episode
from gapweave_sim.world import DAY, Stretch

_NOISE = 0.02  # of a reading, in its field's scale
_DRIFT_BY_END = 2.5  # in the field's scale
_SPIKE = (10, 20)  # how far a spike moves its window's mean, in the field's scale
_DROPPING = 0.7
_BURST, _OUTAGE, _DELAY = 8, 12, 2  # mean lengths, in windows
_HIGH = 0.2  # the share of a field's values that count as high


class Reports(NamedTuple):
    """Records from one kind of sensor."""

    entity: Ints
    time: Ints  # as stamped, in µs
    arrival: Ints
    values: Floats  # in the sensor's own units; NaN where dropped
    damaged: Mask
    repeated: Mask


class _Runs:
    """Runs of windows that cover about `share` of each series, carried on from stretch to stretch."""

    def __init__(self, random: np.random.Generator, shape: tuple[int, ...], share: float, mean: int) -> None:
        self._random, self._share, self._mean = random, share, mean
        self._until = np.zeros(shape, np.int64)

    def take(self, window: Ints) -> Mask:
        shape = (len(window), *self._until.shape)
        if self._share in (0, 1):
            return np.full(shape, bool(self._share))
        number = window.reshape(-1, *[1] * self._until.ndim)
        begins = self._random.random(shape) < -np.log1p(-self._share) / self._mean
        until = np.zeros(shape, np.int64)
        until[begins] = self._random.geometric(1 / self._mean, begins.sum())
        until = np.maximum(np.maximum.accumulate(until + number), self._until)
        self._until = until[-1]
        covered: Mask = number < until
        return covered


class FaultyFleet:
    """Turns the world's stretches, taken in order, into what the sensors send."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self._rates = scenario, scenario.faults
        self._random = random = np.random.default_rng([scenario.seed, 1])
        self._sensors, self._names = FLEETS[scenario.fleet], scenario.entity_names
        self._quantities = quantities_of(scenario.fleet)
        self._sensor_of = np.repeat(range(len(self._sensors)), [len(s.quantities) for s in self._sensors])
        sensors, series = (scenario.entities, len(self._sensors)), (scenario.entities, len(self._quantities))
        self._bursts = _Runs(random, series, self._rates.dropped_in_bursts, _BURST)
        self._outages = _Runs(random, (scenario.entities,), self._rates.outage, _OUTAGE)
        self._skew = random.uniform(-0.3, 0.3, sensors) * (random.random(sensors) < self._rates.clock_skew)
        self._drift_sign = random.choice([-1.0, 1.0], series)
        self._stuck_at = np.full(series, np.nan)

        # The window in which each lasting fault begins. No series has two, so that each can be judged alone.
        self._onset = {"silent": self._onsets(np.ones(sensors, bool), self._rates.silent)[:, self._sensor_of]}
        for kind in ("stuck", "dropping", "drifting"):
            sound = np.minimum.reduce(list(self._onset.values())) == scenario.windows
            self._onset[kind] = self._onsets(sound, getattr(self._rates, kind))

    def _onsets(self, eligible: Mask, rate: float) -> Ints:
        windows = self._scenario.windows
        chosen = self._random.permutation(np.flatnonzero(eligible))[: round(rate * eligible.size)]
        onset = np.full(eligible.shape, windows)
        onset.flat[chosen] = self._random.uniform(0.6, 0.8, len(chosen)) * windows
        return onset

    def _episode(self, kind: str, entity: int, field: int, first: int, end: int) -> Episode:
        start, length = self._scenario.start, self._scenario.window_length
        names = self._names[entity], self._sensors[self._sensor_of[field]].name, self._quantities[field].field
        return Episode(kind, *names, start + int(first) * length, start + int(end) * length)

    def lasting_episodes(self) -> list[Episode]:
        end = self._scenario.windows
        return [
            self._episode(kind, entity, field, onset[entity, field], end)
            for kind, onset in self._onset.items()
            for entity, field in np.argwhere(onset < end)
        ]

    def report(self, stretch: Stretch) -> tuple[list[Reports], list[Episode]]:
        """Each kind of sensor's records for this stretch, and the spikes among them."""
        number = stretch.window[:, None, None]
        begun = {kind: number >= onset for kind, onset in self._onset.items()}
        drifted = (number - self._onset["drifting"]) / np.maximum(
            self._scenario.windows - self._onset["drifting"], 1
        )
        level = stretch.level + begun["drifting"] * drifted * _DRIFT_BY_END * self._drift_sign
        sticks = np.nonzero(number == self._onset["stuck"])
        self._stuck_at[sticks[1:]] = level[sticks]
        level = np.where(begun["stuck"], self._stuck_at, level)

        kept = (1 - self._rates.dropped) * (1 - _DROPPING * begun["dropping"])
        kept *= ~self._bursts.take(stretch.window)
        if self._rates.dropped_when_high:
            high = level > np.quantile(level, 1 - _HIGH, axis=(0, 1))
            kept *= 1 - high * min(1, self._rates.dropped_when_high / _HIGH)
        powered = ~self._outages.take(stretch.window)

        reports, spikes = [], []
        for index, columns in enumerate(columns_of(self._scenario.fleet)):
            sensor = self._sensors[index]
            due = stretch.window % sensor.every == 0
            due &= stretch.window >= sensor.joins_at * self._scenario.windows
            sending = np.nonzero(powered & due[:, None] & ~begun["silent"][:, :, columns.start])
            step, entity = (np.repeat(axis, sensor.reports) for axis in sending)
            cells = step, entity, columns
            values, spiked = self._measure(sensor, level[cells], kept[cells], begun["stuck"][cells])
            sent = self._send(sensor, stretch.window[step], entity, self._skew[entity, index], values)
            stamped = (sent.time - self._scenario.start) // self._scenario.window_length
            spikes += [
                self._episode("spike", entity[row], columns.start + field, stamped[row], stamped[row] + 1)
                for row, field in np.argwhere(spiked & ~sent.damaged[:, None])
            ]
            reports.append(self._repeat(sent))
        return reports, spikes

    def _measure(self, sensor: Sensor, level: Floats, kept: Floats, stuck: Mask) -> tuple[Floats, Mask]:
        """Readings in the sensor's units, and which of them are spikes."""
        random = self._random
        present = random.random(level.shape) < kept
        # A spike outside a declared range would be rejected as a cell, and never be seen.
        unbounded = np.array([quantity.range is None for quantity in sensor.quantities])
        spiked = (random.random(level.shape) < self._rates.spike) & present & unbounded & ~stuck
        level = level + _NOISE * random.standard_normal(level.shape) * ~stuck
        count = spiked.sum()
        level[spiked] += random.choice([-1, 1], count) * random.uniform(*_SPIKE, count) * sensor.reports
        for column, quantity in zip(level.T, sensor.quantities, strict=True):
            value = quantity.true_value(column)
            column[:] = np.round(value * quantity.gain + quantity.offset, quantity.decimals)
        return np.where(present, level, np.nan), spiked

    def _send(self, sensor: Sensor, window: Ints, entity: Ints, skew: Floats, values: Floats) -> Reports:
        random, scenario, count = self._random, self._scenario, len(window)
        moment = (np.arange(count) % sensor.reports + random.uniform(0.4, 0.6, count)) / sensor.reports
        delay = random.exponential(0.01, count)
        delay += random.exponential(_DELAY, count) * (random.random(count) < self._rates.delayed)
        opens, length = scenario.start + window * scenario.window_length, scenario.window_length
        time = opens + ((moment + skew) * length).astype(np.int64)
        time = np.clip(time, scenario.start, scenario.start + scenario.windows * length - 1)
        time -= time % (1_000 if sensor.spelling in ("iso", "epoch_ms") else 1_000_000)
        time += DAY * (random.random(count) < self._rates.wrong_clock)
        arrival = opens + ((moment + delay) * length).astype(np.int64)
        damaged = random.random(count) < self._rates.damaged
        return Reports(entity, time, arrival, values, damaged, np.zeros(count, bool))

    def _repeat(self, sent: Reports) -> Reports:
        again = (self._random.random(len(sent.time)) < self._rates.duplicate) & ~sent.damaged
        copies = take(sent, again)
        wait = self._random.exponential(0.5 * self._scenario.window_length, again.sum()).astype(np.int64)
        return join([sent, copies._replace(arrival=copies.arrival + wait, repeated=~copies.repeated)])


def take(reports: Reports, rows: Ints | Mask) -> Reports:
    return Reports._make(column[rows] for column in reports)


def join(parts: list[Reports]) -> Reports:
    return Reports._make(map(np.concatenate, zip(*parts, strict=True)))
