"""A seeded fleet of faulty sensors whose truth is known."""

from gapweave_sim.files import Written, write_simulation
from gapweave_sim.scenario import NO_FAULTS, Faults, Scenario
from gapweave_sim.simulation import simulate_panel
from gapweave_sim.truth import Episode, Truth, read_truth

__all__ = [
    "NO_FAULTS",
    "Episode",
    "Faults",
    "Scenario",
    "Truth",
    "Written",
    "read_truth",
    "simulate_panel",
    "write_simulation",
]
