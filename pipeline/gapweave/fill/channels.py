"""Fields as the models see them: standardised series without wild readings, and angles as two channels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gapweave._kernels.fill_guides import bridge
from gapweave._kernels.fill_types import Singles
from gapweave.fill.layout import Layout
from gapweave.panel import Field, Floats, Ints, Mask
from gapweave.threads import thread_map

DAY = 86_400_000_000
_WILD = 3  # times a series' usual range, beyond that range
_LONGEST_WILD_RUN = 3  # more readings than this in a row are a change of level
_LIMIT = 200  # standard deviations


def channels_of(fields: Sequence[Field]) -> list[range]:
    """Each field's channels."""
    ends = np.cumsum([2 if field.circular else 1 for field in fields]).tolist()
    return [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def unfold(field: Field, values: Floats) -> list[Floats]:
    if field.circular is None:
        return [values]
    angle = values * (2 * np.pi / field.circular)
    return [np.cos(angle), np.sin(angle)]


def unfold_all(fields: Sequence[Field], values: Floats) -> Floats:
    """Rows x fields as rows x channels."""
    if not any(field.circular for field in fields):
        return values
    return np.stack(
        [part for field, column in zip(fields, values.T, strict=True) for part in unfold(field, column)], 1
    )


def fold(
    field: Field, parts: Sequence[Floats] | Floats, errors: Sequence[Floats] | Floats
) -> tuple[Floats, Floats]:
    """A field's values and the errors to expect of them, from its channels'."""
    if field.circular is None:
        return parts[0], errors[0]
    radius = np.maximum(np.sqrt(parts[0] ** 2 + parts[1] ** 2), 0.3)
    radian = field.circular / (2 * np.pi)
    return np.arctan2(parts[1], parts[0]) * radian, (errors[0] + errors[1]) / radius * radian


@dataclass(frozen=True)
class Scaling:
    """One channel's map to standard units. The arrays go by entity."""

    offset: Floats | None  # with one, values are taken as log(value + offset)
    centre: Floats
    scale: Floats
    spread: Floats  # the standard deviation in the field's units; 0 for a constant series
    low: Floats  # a lone reading outside these is wild
    high: Floats

    def encode(self, values: Floats, entity: Ints) -> Floats:
        if self.offset is not None:
            values = np.log(values + self.offset[entity])
        return np.clip((values - self.centre[entity]) / self.scale[entity], -_LIMIT, _LIMIT)

    def in_spreads(self, sizes: Floats, entity: Ints) -> Floats:
        """Errors count in each series' own standard deviations, whatever scale it is modelled on."""
        return sizes / np.where(self.spread > 0, self.spread, np.inf)[entity] + 1e-9

    def decode(self, scores: Floats, entity: Ints) -> tuple[Floats, Floats]:
        """The values, and how fast they change with the score."""
        values = scores * self.scale[entity] + self.centre[entity]
        if self.offset is None:
            return values, self.scale[entity]
        values = np.exp(np.minimum(values, 600))
        return values - self.offset[entity], values * self.scale[entity]


@dataclass(frozen=True)
class Channels:
    of_field: list[range]
    scalings: list[Scaling]
    usable: Mask  # fields x rows: observed, and not wild
    observed: Singles  # channels x rows, then four that follow the time of day

    @classmethod
    def of(cls, layout: Layout, fields: Sequence[Field], *, logarithms: bool) -> "Channels":
        def prepare(number: int) -> tuple[Mask, list[Scaling], list[Floats]]:
            field, values = fields[number], layout.values[number]
            low, high = _limits(layout, values)
            if field.circular:
                low, high = np.full_like(low, -np.inf), np.full_like(high, np.inf)
            usable = _tame(layout, values, low, high)
            parts = unfold(field, np.where(usable, values, np.nan))
            scalings = [
                _scaling(layout, part, low, high, logarithms and not field.circular) for part in parts
            ]
            scores = [
                scaling.encode(part, layout.entity) for scaling, part in zip(scalings, parts, strict=True)
            ]
            return usable, scalings, scores

        usable, scalings, scores = zip(*thread_map(prepare, range(len(fields))), strict=True)
        angle = layout.time % DAY * (2 * np.pi / DAY)
        clock = [np.sin(angle), np.cos(angle), np.sin(2 * angle), np.cos(2 * angle)]
        if np.ptp(layout.time) < 2 * DAY:
            clock = [np.zeros(len(layout))] * 4
        observed = np.array([part for parts in (*scores, clock) for part in parts], np.float32)
        return cls(
            channels_of(fields), [one for some in scalings for one in some], np.array(usable), observed
        )

    def __len__(self) -> int:
        return len(self.scalings)

    @property
    def field(self) -> list[int]:
        """Each channel's field."""
        return [number for number, channels in enumerate(self.of_field) for _ in channels]


def interpolate(layout: Layout, observed: Singles) -> Singles:
    """Every channel with straight lines across its gaps."""
    filled, flat = np.empty_like(observed), np.zeros(len(layout), np.float32)
    for channel, out in zip(observed, filled, strict=True):
        bridge(channel, flat, layout.position, layout.starts, out)
    return filled


def _limits(layout: Layout, values: Floats) -> tuple[Floats, Floats]:
    ordered = values.copy()
    for first, end in zip(layout.starts[:-1].tolist(), layout.starts[1:].tolist(), strict=True):
        ordered[first:end].sort()
    counts = np.add.reduceat(~np.isnan(values), layout.starts[:-1], dtype=np.int64)
    tail = np.where(counts < 8, 0, 1 + counts // 100)
    low = ordered[layout.starts[:-1] + tail]
    high = ordered[layout.starts[:-1] + np.maximum(counts - 1 - tail, 0)]
    # A series that mostly rests has no usual range. Its fills stay at rest unless a change lasts.
    return low - _WILD * (high - low), high + _WILD * (high - low)


def _tame(layout: Layout, values: Floats, low: Floats, high: Floats) -> Mask:
    usable: Mask = ~np.isnan(values)
    seen = np.flatnonzero(usable)
    entity = layout.entity[seen]
    outside = np.flatnonzero((values[seen] < low[entity]) | (values[seen] > high[entity]))
    run = np.cumsum(np.diff(outside, prepend=-2) > 1)
    usable[seen[outside[np.bincount(run)[run] <= _LONGEST_WILD_RUN]]] = False
    return usable


def _scaling(layout: Layout, values: Floats, low: Floats, high: Floats, logarithm: bool) -> Scaling:
    seen = np.flatnonzero(~np.isnan(values))
    entity, known = layout.entity[seen], values[seen]
    counts = np.maximum(np.bincount(entity, minlength=len(low)), 1)
    varies = np.bincount(entity[1:], (np.diff(known) != 0) & (np.diff(entity) == 0), len(low)) > 0
    bounded = np.where((high > low)[entity], np.clip(known, low[entity], high[entity]), known)

    def moments(series: Floats) -> tuple[Floats, Floats]:
        mean = np.bincount(entity, series, len(low)) / counts
        deviation = np.minimum(np.abs(series - mean[entity]), 1e150)
        return mean, np.sqrt(np.bincount(entity, deviation**2, len(low)) / counts) * varies

    centre, spread = moments(bounded)
    offset, scale, alike = None, spread, _alike(centre[varies], spread[varies])
    if (
        logarithm
        and len(known) > 100
        and known.min() >= 0
        and _steps_grow_with_level(bounded, entity, centre)
    ):
        offset = 0.3 * np.where(alike | (centre <= 0), bounded.mean(), centre)
        centre, scale = moments(np.log(bounded + offset[entity]))
    if alike:  # then a value means the same at every entity, as regimes suppose
        scale = np.full_like(scale, np.sqrt(np.mean(scale[varies] ** 2) + centre[varies].var()))
        centre = np.where(np.abs(centre - centre[varies].mean()) < 5 * scale, centre[varies].mean(), centre)
    usual = np.median(scale[scale > 0]) if scale.any() else 1.0
    scale = np.where((scale > 0) & (counts >= 8), scale, np.maximum(scale, usual))
    return Scaling(offset, centre, scale, spread, low, high)


def _alike(centres: Floats, spreads: Floats) -> bool:
    """Whether series differ from each other little more than each one varies."""
    if len(centres) < 2:
        return False
    return bool(np.sqrt(np.mean(spreads**2) + centres.var()) < 4 * np.quantile(spreads, 0.25))


def _steps_grow_with_level(known: Floats, entity: Ints, mean: Floats) -> bool:
    relative = known / np.where(mean > 0, mean, 1.0)[entity]
    every = 1 + len(known) // 20_000
    steps, levels = np.abs(np.diff(relative))[::every], (relative[1:] + relative[:-1])[::every]
    low, high = np.quantile(levels, [0.3, 0.7])
    return bool(steps[levels >= high].mean() > 1.5 * steps[levels <= low].mean())
