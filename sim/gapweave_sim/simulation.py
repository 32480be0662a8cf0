"""A whole run: the world seen through its faulty sensors."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gapweave.panel import Panel
from gapweave_sim.faults import FaultyFleet, Reports, join, take
from gapweave_sim.scenario import Scenario
from gapweave_sim.sensors import FLEETS, columns_of, fields_of, quantities_of
from gapweave_sim.truth import Truth
from gapweave_sim.world import stretches


class Step(NamedTuple):
    """A bounded piece of a run."""

    truth: Truth
    arrived: list[Reports]  # for each kind of sensor


def steps(scenario: Scenario) -> Iterator[Step]:
    """The run in order. A delayed record comes with the step in which it arrives."""
    fleet, names, quantities = FaultyFleet(scenario), scenario.entity_names, quantities_of(scenario.fleet)
    episodes = fleet.lasting_episodes()
    on_the_way: list[Reports] = []
    for stretch in stretches(scenario):
        sent, spikes = fleet.report(stretch)
        if on_the_way:
            sent = [join([earlier, new]) for earlier, new in zip(on_the_way, sent, strict=True)]
        time = scenario.start + stretch.window * scenario.window_length
        is_last = stretch.window[-1] == scenario.windows - 1
        waiting = [(part.arrival >= time[-1] + scenario.window_length) & ~is_last for part in sent]
        on_the_way = [take(part, rows) for part, rows in zip(sent, waiting, strict=True)]
        levels = stretch.level.reshape(-1, len(quantities)).T
        truth = Truth(
            names,
            [quantity.field for quantity in quantities],
            np.tile(np.arange(scenario.entities), len(time)),
            np.repeat(time, scenario.entities),
            stretch.regime.ravel(),
            np.column_stack([q.true_value(level) for q, level in zip(quantities, levels, strict=True)]),
            episodes + spikes,
        )
        episodes = []
        yield Step(truth, [take(part, ~rows) for part, rows in zip(sent, waiting, strict=True)])


def simulate_panel(scenario: Scenario) -> tuple[Panel, Truth]:
    """What a perfect merge makes of the run's records, and the truth, row for row. No file is written."""
    run = list(steps(scenario))
    truths = [step.truth for step in run]
    truth = replace(
        truths[0],
        entity=np.concatenate([part.entity for part in truths]),
        time=np.concatenate([part.time for part in truths]),
        regime=np.concatenate([part.regime for part in truths]),
        values=np.concatenate([part.values for part in truths]),
        episodes=[episode for part in truths for episode in part.episodes],
    )
    rows = len(truth.time)
    merged = np.full(truth.values.shape, np.nan)
    for index, (sensor, columns) in enumerate(
        zip(FLEETS[scenario.fleet], columns_of(scenario.fleet), strict=True)
    ):
        reports = join([step.arrived[index] for step in run])
        row = (reports.time - scenario.start) // scenario.window_length * scenario.entities + reports.entity
        counts = ~reports.damaged & ~reports.repeated & (row >= 0) & (row < rows)
        for quantity, sent, mean in zip(sensor.quantities, reports.values.T, merged.T[columns], strict=True):
            present = counts & ~np.isnan(sent)
            total = np.bincount(row[present], (sent[present] - quantity.offset) / quantity.gain, rows)
            count = np.bincount(row[present], minlength=rows)
            np.divide(total, count, out=mean, where=count > 0)
    return Panel(truth.entities, fields_of(scenario.fleet), truth.entity, truth.time, merged), truth
