"""The plain arrays that the stages hand to each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import orjson
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
# Saved state: numeric or unicode arrays by name. Object arrays would need pickle, and are refused.
Arrays: TypeAlias = dict[str, NDArray[Any]]


class Field(NamedTuple):
    """A numeric field and what the config declares about it."""

    name: str
    range: tuple[float, float] | None = None
    circular: float | None = None
    clustered: bool | None = None  # None leaves it to the data


@dataclass(frozen=True)
class Panel:
    """Rows of numeric fields, at most one for each entity and time."""

    entities: Sequence[str]
    fields: Sequence[Field]
    entity: Ints  # index into `entities`
    time: Ints  # µs since the epoch
    values: Floats  # rows x fields, C order; NaN is a gap, and nothing is infinite

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: Ints | Mask | slice) -> "Panel":
        return replace(self, entity=self.entity[rows], time=self.time[rows], values=self.values[rows])


class Fills(NamedTuple):
    """A panel's values with gaps filled. `low` and `high` are NaN except at filled cells."""

    values: Floats
    low: Floats
    high: Floats


class Labels(NamedTuple):
    """What clustering says of each row."""

    cluster: Ints  # regime id; -1 before there is a model
    membership: Floats  # of that regime; NaN before there is a model
    density: Ints  # density cluster; -1 is noise, -2 before there is a model


def nest(prefix: str, arrays: Arrays) -> Arrays:
    """Put `arrays` under a prefix, so that several parts can share one snapshot."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def unnest(prefix: str, arrays: Arrays) -> Arrays:
    """The part of a snapshot that `nest` put under `prefix`."""
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def pack_json(value: Any) -> NDArray[np.uint8]:
    """JSON as an array for a snapshot. A unicode array would pad every name to the longest."""
    return np.frombuffer(orjson.dumps(value), np.uint8)


def unpack_json(array: NDArray[np.uint8]) -> Any:
    return orjson.loads(array.tobytes())
