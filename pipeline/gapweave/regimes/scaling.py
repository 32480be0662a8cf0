"""From fields in their own units to coordinates in which distances mean something.

A *point* is a row in original units, with each circular field as its cosine and sine. Models keep points,
which outlast a change of scaling. *Features* are scaled points, and are what gets clustered.

Where entities fall into *kinds* that share no field, a point also says which kind it is. Otherwise one centre
could serve a pump in some fields and a weather station in the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gapweave.panel import Field, Floats, Ints, Mask
from gapweave.regimes.telling import telling_fields

KNEE = 8.0  # spreads from the middle, past which features grow as a logarithm
_TRIMMED = 0.01  # of values at each end, when measuring a spread
_STEPS_IN_SPREAD = 12  # of a rounded field, so that no step of it is a gap between regimes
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


def _to_points(values: Floats, fields: Sequence[Field]) -> Floats:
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


def _kinds(seen: Mask, entity: Ints) -> Ints:
    """For each field, the first of all those that entities link it to by reporting both."""
    order = np.argsort(entity, kind="stable")
    reported = np.logical_or.reduceat(seen[order], np.unique(entity[order], return_index=True)[1])
    kind = np.arange(seen.shape[1])
    for fields in {fields.tobytes(): fields for fields in reported}.values():
        kind[np.isin(kind, kind[fields])] = kind[fields].min()
    return kind


@dataclass(frozen=True)
class Scaling:
    fields: Sequence[Field]
    kinds: Ints  # for each field, the first field of its kind
    middle: Floats  # for each coordinate of a point
    spread: Floats  # 0 for a constant or a field that takes no part; its feature is always 0

    @classmethod
    def measure(
        cls, values: Floats, fields: Sequence[Field], entity: Ints, time: Ints, previous: "Scaling | None"
    ) -> "Scaling":
        """The scaling of the fields that have a value here. `previous` speaks for those that do not vary."""
        seen = np.flatnonzero(~np.isnan(values).all(axis=0))
        values, fields = values[:, seen], [fields[column] for column in seen.tolist()]
        takes_part, rounding = telling_fields(values.clip(-_LARGEST, _LARGEST), fields, entity, time)
        fields = [Field(field.name, circular=field.circular) for field in fields]
        measures = [_middle_and_spread(column) for column in _to_points(values, fields).T]
        middle, spread = np.array(measures).reshape(-1, 2).T
        owner = owners(fields)
        spread = np.sqrt(np.bincount(owner, spread**2))[owner]  # one spread for a circle, to keep it round
        kinds = _kinds(~np.isnan(values), entity)
        marks = len(np.unique(kinds)) if kinds.any() else 0
        scaling = cls(
            fields, kinds, np.append(middle, np.zeros(marks)), np.append(spread, np.full(marks, 1 / KNEE))
        )
        earlier = np.nan_to_num(scaling.carry(previous.spread[None], previous)[0]) if previous else 0.0
        spread = np.where(scaling.spread > 0, scaling.spread, earlier)
        spread[: len(owner)] = np.maximum(spread[: len(owner)], _STEPS_IN_SPREAD * rounding[owner])
        spread[: len(owner)] *= takes_part[owner]
        return replace(scaling, spread=spread)

    @cached_property
    def _marked_kinds(self) -> list[int]:
        return sorted(set(self.kinds.tolist())) if self.kinds.any() else []

    @cached_property
    def _coordinates(self) -> list[tuple[Field, int | str]]:
        parts = [(field, part) for field in self.fields for part in range(2 if field.circular else 1)]
        return [*parts, *((self.fields[kind], "kind") for kind in self._marked_kinds)]

    @cached_property
    def _gain(self) -> Floats:
        return 1 / np.where(self.spread > 0, self.spread, np.inf)

    def by_field(self, amounts: Floats) -> Floats:
        """Amounts for each coordinate, summed for each field."""
        owner = owners(self.fields)
        return np.bincount(owner, amounts[: len(owner)]).astype(np.float64)

    def kind_of(self, features: Floats) -> Ints:
        """Each row's kind, numbered from 0."""
        if not self._marked_kinds:
            return np.zeros(len(features), np.int64)
        kind: Ints = features[:, -len(self._marked_kinds) :].argmax(axis=1)
        return kind

    def resembles(self, other: "Scaling") -> bool:
        """Whether the two have the same fields, and middles and spreads within a factor of two."""
        if self._coordinates != other._coordinates:
            return False
        narrow, wide = np.minimum(self.spread, other.spread), np.maximum(self.spread, other.spread)
        return bool((np.maximum(wide, np.abs(self.middle - other.middle)) <= 2 * narrow)[wide > 0].all())

    def carry(self, points: Floats, source: "Scaling") -> Floats:
        """Points of another scaling as points of this one, field by name."""
        return pick(points, source._coordinates, self._coordinates)

    def features_of(self, values: Floats, fields: Sequence[Field]) -> Floats:
        """Rows of any fields as features. Fields that this scaling does not know are left out."""
        values = pick(values, names(fields), names(self.fields))
        points = _to_points(values, self.fields)
        if self._marked_kinds:
            marks = np.column_stack(
                [~np.isnan(values[:, self.kinds == kind]).all(axis=1) for kind in self._marked_kinds]
            )
            points = np.hstack([points, np.where(marks.any(axis=1, keepdims=True), marks, np.nan)])
        return self.scale(points)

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
