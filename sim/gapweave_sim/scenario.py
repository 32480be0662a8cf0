"""What to simulate."""

from dataclasses import asdict, dataclass, fields
from typing import Literal

from gapweave.config.base import parse_duration
from gapweave.errors import InputError

MOST_ENTITIES = 100_000
MOST_REGIMES = 100


@dataclass(frozen=True)
class Faults:
    """The rate of each fault, from 0 to 1. A series is one field of one entity."""

    dropped: float = 0.14  # of cells, at random
    dropped_in_bursts: float = 0.05  # of cells, in runs of about 8 windows
    dropped_when_high: float = 0.02  # of cells, all among the field's higher values
    outage: float = 0.005  # of an entity's windows, in runs of about 12 in which it sends nothing
    delayed: float = 0.02  # of records, by about 2 windows
    duplicate: float = 0.01  # of records
    damaged: float = 0.001  # of lines
    spike: float = 0.0003  # of cells
    clock_skew: float = 0.1  # of sensors, by up to 0.3 windows
    wrong_clock: float = 0.0  # of records, stamped a day ahead
    # These four begin between 60% and 80% of the way through, and last to the end.
    silent: float = 0.02  # of sensors
    stuck: float = 0.01  # of series
    dropping: float = 0.01  # of series, which lose a further 70% of their cells
    drifting: float = 0.01  # of series

    def __post_init__(self) -> None:
        for name, rate in asdict(self).items():
            if not 0 <= rate <= 1:
                raise InputError(f"The rate of the fault {name} is {rate}, and must be from 0 to 1.")

    @classmethod
    def only(cls, **rates: float) -> "Faults":
        """These faults and no others."""
        return cls(**{fault.name: 0.0 for fault in fields(cls)} | rates)


NO_FAULTS = Faults.only()


@dataclass(frozen=True)
class Scenario:
    """A fleet, how long it runs and what goes wrong with it. Equal scenarios give equal bytes."""

    seed: int = 0
    entities: int = 12
    windows: int = 1_008
    window: str = "10m"
    regimes: int = 4
    dwell: float = 60  # the mean number of windows between an entity's draws of a regime
    drift: float = 0.2  # how far each regime's centre moves over the run, in each field's scale
    new_regime_at: float | None = None  # the share of the run after which one more regime occurs
    fleet: Literal["mixed", "uniform"] = "mixed"
    faults: Faults = Faults()

    def __post_init__(self) -> None:
        limits = {
            "seed": (0, 2**63),
            "entities": (1, MOST_ENTITIES),
            "windows": (1, 10**9),
            "regimes": (1, MOST_REGIMES),
            "dwell": (1, 10**9),
            "drift": (0, 100),
            "new_regime_at": (0, 1),
        }
        for name, (least, most) in limits.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise InputError(f"{name} is {value}, and must be from {least} to {most:,}.")
        if not 1_000_000 <= self.window_length <= 200 * 365 * 86_400_000_000 // self.windows:
            raise InputError(
                f"The window is {self.window}. It must be 1s or more, and the whole run 200 years or less."
            )

    @property
    def window_length(self) -> int:
        """In µs."""
        try:
            return parse_duration(self.window)
        except ValueError as error:
            raise InputError(f"The window is {self.window!r}, and {error}.") from None

    @property
    def start(self) -> int:
        """The first window: the one that holds the first moment of 2025, in µs since the epoch."""
        return 1_735_689_600_000_000 // self.window_length * self.window_length

    @property
    def entity_names(self) -> list[str]:
        return [f"unit-{number:0{len(str(self.entities))}}" for number in range(1, self.entities + 1)]
