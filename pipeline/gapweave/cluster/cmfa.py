"""OCS with an annealed start."""

from dataclasses import dataclass, field

from gapweave.cluster.drivers.annealing import Schedule
from gapweave.cluster.inputs import require, require_count, require_number
from gapweave.cluster.ocs import OCS

__all__ = ["CMFA", "Schedule"]


@dataclass(eq=False, repr=False)
class CMFA(OCS):
    """Continuous mean-field annealing (Lee, 2017): OCS's energy, with a better chance at its lowest minimum.

    Memberships are sampled by Metropolis while the temperature falls, as `schedule` sets out. OCS steps
    finish the fit, from the annealed centres or from the start, whichever has the lower energy.

    >>> rows = [[0, 0], [0, 1], [9, 9], [9, None]]
    >>> model = CMFA(2, schedule=Schedule(cooling=0.8)).fit(rows)
    >>> model.transform([[None, 9]]).round(2).tolist()
    [[9.0, 9.0]]
    """

    schedule: Schedule | None = field(default=None, kw_only=True)

    def _schedule(self) -> Schedule:
        schedule = Schedule() if self.schedule is None else self.schedule
        require(isinstance(schedule, Schedule), "schedule", schedule, "a gapweave.cluster.cmfa.Schedule")
        require_number("end_temperature", schedule.end_temperature, 0)
        require_number(
            "start_temperature", schedule.start_temperature, schedule.end_temperature, or_equal=True
        )
        require_number("cooling", schedule.cooling, 0, 1)
        require_count("chain_length", schedule.chain_length)
        require_count("sample_size", schedule.sample_size)
        return schedule
