"""From fields in their own units to coordinates in which distances mean something.

A *point* is a row in original units, with each circular field as its cosine and sine. Models keep points,
which outlast a change of scaling. *Features* are scaled points, and are what gets clustered.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gapweave.panel import Field, Floats, Ints

KNEE = 4.0  # spreads from the middle, past which features grow as a logarithm
_TRIMMED = 0.01  # of values at each end, when measuring a spread
_ROUNDING = 1e-12  # values closer than this share of their size are equal
_LARGEST = 1e100  # so that squares stay finite


def owners(fields: Sequence[Field]) -> Ints:
    """For each coordinate of a point, the field that it comes from."""
    return np.repeat(np.arange(len(fields)), [2 if field.circular else 1 for field in fields])


def pick(values: Floats, given: Sequence[object], wanted: Sequence[object]) -> Floats:
    """The columns called `wanted`, of those called `given`. An absent one is NaN."""
    if list(given) == list(wanted):
        return values
    place = {name: column for column, name in enumerate(given)}
    columns = np.array([place.get(name, -1) for name in wanted], np.int64)
    picked = np.full((len(values), len(columns)), np.nan)
    picked[:, columns >= 0] = values[:, columns[columns >= 0]]
    return picked


def names(fields: Sequence[Field]) -> list[str]:
    return [field.name for field in fields]


def to_points(values: Floats, fields: Sequence[Field]) -> Floats:
    if not any(field.circular for field in fields):
        return values
    columns = []
    for field, column in zip(fields, values.T, strict=True):
        if field.circular:
            angle = column * (2 * np.pi / field.circular)
            columns += [np.cos(angle), np.sin(angle)]
        else:
            columns.append(column)
    return np.column_stack(columns)


def _middle_and_spread(column: Floats) -> tuple[float, float]:
    """The median, and the standard deviation with the extremes pulled in. A constant has no spread."""
    seen = np.sort(np.clip(column[~np.isnan(column)], -_LARGEST, _LARGEST))
    middle = float(seen[len(seen) // 2])
    trimmed = min(int(np.ceil(_TRIMMED * len(seen))), (len(seen) - 1) // 2)
    spread = float(np.clip(seen, seen[trimmed], seen[-1 - trimmed]).std())
    if spread > _ROUNDING * abs(middle):
        return middle, spread
    # Nearly constant, as a rare alarm is: the usual size of its departures stands in.
    departures = np.abs(seen - middle)
    departures = departures[departures > _ROUNDING * abs(middle)]
    return middle, float(np.median(departures)) if len(departures) else 0.0


@dataclass(frozen=True)
class Scaling:
    fields: Sequence[Field]
    middle: Floats  # for each coordinate of a point
    spread: Floats  # 0 for a constant, whose feature is always 0

    @classmethod
    def measure(cls, values: Floats, fields: Sequence[Field], previous: "Scaling | None" = None) -> "Scaling":
        """The scaling of the fields that have a value here. `previous` speaks for those that do not vary."""
        seen = np.flatnonzero(~np.isnan(values).all(axis=0))
        fields = [Field(fields[column].name, circular=fields[column].circular) for column in seen.tolist()]
        measures = [_middle_and_spread(column) for column in to_points(values[:, seen], fields).T]
        middle, spread = np.array(measures).reshape(-1, 2).T.copy()
        owner = owners(fields)
        spread = np.sqrt(np.bincount(owner, spread**2))[owner]  # one spread for a circle, to keep it round
        scaling = cls(fields, middle, spread)
        if previous is None:
            return scaling
        earlier = np.nan_to_num(scaling.carry(previous.spread[None], previous)[0])
        return cls(fields, middle, np.where(spread > 0, spread, earlier))

    @cached_property
    def _coordinates(self) -> list[tuple[Field, int]]:
        return [(field, part) for field in self.fields for part in range(2 if field.circular else 1)]

    @cached_property
    def _gain(self) -> Floats:
        return 1 / np.where(self.spread > 0, self.spread, np.inf)

    def resembles(self, other: "Scaling") -> bool:
        """Whether the two have the same fields, and middles and spreads within a factor of two."""
        if list(self.fields) != list(other.fields):
            return False
        narrow, wide = np.minimum(self.spread, other.spread), np.maximum(self.spread, other.spread)
        return bool((np.maximum(wide, np.abs(self.middle - other.middle)) <= 2 * narrow).all())

    def carry(self, points: Floats, source: "Scaling") -> Floats:
        """Points of another scaling as points of this one, field by name."""
        return pick(points, source._coordinates, self._coordinates)

    def features_of(self, values: Floats, fields: Sequence[Field]) -> Floats:
        """Rows of any fields as features. Fields that this scaling does not know are left out."""
        return self.scale(to_points(pick(values, names(fields), names(self.fields)), self.fields))

    def scale(self, points: Floats) -> Floats:
        features: Floats = np.clip(points, -_LARGEST, _LARGEST, order="C")
        features -= self.middle
        features *= self._gain
        flat = features.ravel()
        if len(far := np.flatnonzero(np.abs(flat) > KNEE)):
            flat[far] = np.copysign(KNEE + np.log1p(np.abs(flat[far]) - KNEE), flat[far])
        return features

    def unscale(self, features: Floats) -> Floats:
        beyond = np.maximum(np.abs(features) - KNEE, 0)
        points: Floats = self.middle + self.spread * (
            features + np.sign(features) * (np.expm1(beyond) - beyond)
        )
        return points

    def values_of(self, points: Floats) -> Floats:
        """Points as rows of this scaling's fields."""
        first = np.searchsorted(owners(self.fields), np.arange(len(self.fields)))
        values = points[:, first]
        for column, field in enumerate(self.fields):
            if field.circular:
                angle = np.arctan2(points[:, first[column] + 1], points[:, first[column]])
                values[:, column] = angle * field.circular / (2 * np.pi) % field.circular
        return values
