"""The regimes of a fleet, as both passes share them. Importing this loads no compiler."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from gapweave.panel import Arrays, Field, Floats, Ints, Mask, nest, unnest
from gapweave.regimes.scaling import Scaling, names, pick

Change = Literal["birth", "split", "merge", "retirement", "return"]


class Event(NamedTuple):
    """A change among the regimes. `other` is the regime that this one split from or merged into."""

    time: int  # event time, in µs since the epoch
    kind: Change
    regime: int
    other: int | None = None


class Regimes(NamedTuple):
    """The active and dormant regimes, in order of id. A merged one lives on in the history alone."""

    ids: Ints
    active: Mask
    points: Floats  # centres; NaN for a field that the regime has never shown
    spreads: Floats  # standard deviations about them, in original units
    rows: Floats  # how many lie behind each centre; 0 for a dormant regime
    last_seen: Ints  # event time of its newest row


class Cores(NamedTuple):
    """The core points of DBSCAN on a bounded sample. A row within reach of none of them is an outlier."""

    points: Floats  # NaN where the core's regime has shown too little of a field
    ids: Ints  # of density clusters
    reach: Floats  # the eps of the core's regime, in features


class Memory(NamedTuple):
    """A bounded sample of earlier rows, in which older ones thin out."""

    values: Floats  # by the model's fields
    time: Ints
    entity: Ints  # a hash of its name


@dataclass(frozen=True)
class RegimeModel:
    scaling: Scaling
    regimes: Regimes
    cores: Cores
    memory: Memory
    fuzziness: float  # the exponent m
    divided: bool  # whether some regimes are parts of a continuum, with no gap between them
    next_id: int
    next_density_id: int
    history: tuple[Event, ...]
    energy_trace: Floats  # of the last fit

    @property
    def fields(self) -> list[Field]:
        return list(self.scaling.fields)

    @property
    def ids(self) -> Ints:
        return self.regimes.ids

    @property
    def active(self) -> Mask:
        return self.regimes.active

    @property
    def active_ids(self) -> Ints:
        """The regime of each column of memberships."""
        return self.ids[self.active]

    @property
    def k(self) -> int:
        return int(self.active.sum())

    @property
    def eps(self) -> float:
        """The usual reach of a core, in features."""
        return float(np.median(self.cores.reach))

    @property
    def centres(self) -> Floats:
        """Regimes x fields, in original units."""
        return self.scaling.values_of(self.regimes.points)

    @property
    def shares(self) -> Floats:
        """Of the rows that the last recluster saw."""
        return self.regimes.rows / max(float(self.regimes.rows.sum()), 1.0)

    @cached_property
    def centre_features(self) -> Floats:
        """Of every regime. A field that a regime has never shown stands at its middle."""
        return np.nan_to_num(self.scaling.scale(self.regimes.points))

    @cached_property
    def core_features(self) -> Floats:
        return self.scaling.scale(self.cores.points)

    def rescaled(self, scaling: Scaling) -> "RegimeModel":
        """The same model under another scaling, which may have other fields."""
        points, spreads, cores = (
            scaling.carry(points, self.scaling)
            for points in (self.regimes.points, self.regimes.spreads, self.cores.points)
        )
        return replace(
            self,
            scaling=scaling,
            regimes=self.regimes._replace(points=points, spreads=spreads),
            cores=self.cores._replace(points=cores),
            memory=self.memory._replace(
                values=pick(self.memory.values, names(self.fields), names(scaling.fields))
            ),
        )

    def to_arrays(self) -> Arrays:
        plain = ("fuzziness", "divided", "next_id", "next_density_id", "history", "fields")
        return {
            "facts": np.frombuffer(
                json.dumps({name: getattr(self, name) for name in plain}).encode(), np.uint8
            ),
            "kinds": self.scaling.kinds,
            "middle": self.scaling.middle,
            "spread": self.scaling.spread,
            "energy_trace": self.energy_trace,
            **nest("regimes", self.regimes._asdict()),
            **nest("cores", self.cores._asdict()),
            **nest("memory", self.memory._asdict()),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "RegimeModel":
        facts = json.loads(arrays["facts"].tobytes())
        return cls(
            Scaling(
                [Field(*field) for field in facts.pop("fields")],
                arrays["kinds"],
                arrays["middle"],
                arrays["spread"],
            ),
            Regimes(**unnest("regimes", arrays)),
            Cores(**unnest("cores", arrays)),
            Memory(**unnest("memory", arrays)),
            history=tuple(Event(*event) for event in facts.pop("history")),
            energy_trace=arrays["energy_trace"],
            **facts,
        )
