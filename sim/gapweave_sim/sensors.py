"""The kinds of sensor that each entity carries, and the quantities that they measure."""

from typing import Literal, NamedTuple

import numpy as np

from gapweave.panel import Field, Floats

LOCAL_ZONE = "Asia/Seoul"
LOCAL_FORMAT = "%d/%m/%Y %H:%M:%S"


class Quantity(NamedTuple):
    """A field, and how its sensor spells it: sent = value * gain + offset."""

    field: str
    typical: float
    scale: float  # about the spread between regimes
    column: str
    decimals: int = 2
    unit: str | None = None
    sent_unit: str | None = None
    gain: float = 1.0
    offset: float = 0.0
    range: tuple[float, float] | None = None

    def true_value(self, level: Floats) -> Floats:
        value = self.typical + self.scale * level
        return np.clip(value, *self.range) if self.range else value


class Sensor(NamedTuple):
    name: str
    file: str
    quantities: tuple[Quantity, ...]
    time_column: str = "time"
    spelling: Literal["iso", "epoch_s", "epoch_ms", "local"] = "iso"
    entity_column: str = "entity"
    reports: int = 1  # in each window in which it reports
    every: int = 1  # windows
    nested_in: str | None = None  # the JSON key that holds its values
    joins_at: float = 0.0  # share of the run


_MIXED = (
    Sensor(
        "climate",
        "climate.jsonl",
        (
            Quantity("temp", 24, 4, "temp_f", 2, "degC", "degF", gain=1.8, offset=32),
            Quantity("humidity", 52, 9, "rh", 1, "percent", range=(0, 100)),
            Quantity("pressure", 1010, 5, "pressure_pa", 0, "hPa", "Pa", gain=100),
        ),
        reports=2,
    ),
    Sensor(
        "meter",
        "meter.csv",
        (
            Quantity("power", 42, 6, "P_W", 0, "kW", "W", gain=1000),
            Quantity("current", 64, 9, "I", 2, "A"),
            Quantity("voltage", 400, 4, "U", 2, "V"),
        ),
        time_column="epoch",
        spelling="epoch_s",
        entity_column="asset",
    ),
    Sensor(
        "motion",
        "motion.jsonl",
        (Quantity("vibration", 4.5, 0.6, "rms", 3, "mm/s"), Quantity("speed", 1450, 120, "rpm", 1, "rpm")),
        time_column="ts",
        spelling="epoch_ms",
        entity_column="device",
        nested_in="data",
    ),
    Sensor(
        "air",
        "air.csv",
        (Quantity("co2", 800, 90, "CO2", 0), Quantity("dust", 36, 5, "PM2.5", 1)),
        time_column="Local time",
        spelling="local",
        entity_column="Site",
        every=2,
    ),
    Sensor("acoustic", "acoustic.jsonl", (Quantity("noise", 70, 4, "level", 2),), joins_at=0.5),
)

_UNIFORM = tuple(
    Sensor(
        letter,
        "records.jsonl",
        tuple(Quantity(f"{letter}{n}", 25.0 * n, 2.0 * n, f"{letter}{n}", 3) for n in range(1, 5)),
        reports=2,
    )
    for letter in "abcd"
)

FLEETS = {"mixed": _MIXED, "uniform": _UNIFORM}


def quantities_of(fleet: str) -> list[Quantity]:
    return [quantity for sensor in FLEETS[fleet] for quantity in sensor.quantities]


def fields_of(fleet: str) -> list[Field]:
    return [Field(quantity.field, quantity.range) for quantity in quantities_of(fleet)]


def columns_of(fleet: str) -> list[slice]:
    """Where each sensor's quantities stand among the fleet's."""
    places, first = [], 0
    for sensor in FLEETS[fleet]:
        places.append(slice(first, first := first + len(sensor.quantities)))
    return places
