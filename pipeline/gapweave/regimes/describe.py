"""Regimes and outliers in the user's own terms. Importing this loads no compiler."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gapweave.config import Config
from gapweave.panel import Panel
from gapweave.regimes.model import Event, RegimeModel

_MOST_TRAITS = 3
_NOTABLE = 0.3  # spreads from the other regimes


class Trait(NamedTuple):
    """A field in which a regime differs from the others, in original units."""

    field: str
    value: float
    others: float  # the other active regimes, weighted by their shares
    distance: float  # between the two, in the field's spreads
    text: str


class Description(NamedTuple):
    id: int
    name: str
    active: bool
    share: float
    centre: dict[str, float]
    traits: list[Trait]  # the most telling first
    summary: str
    history: list[Event]


def regime_name(regime: int, names: Mapping[int, str]) -> str:
    return names.get(regime, f"regime {regime}")


def _number(value: float, difference: float) -> str:
    """With the digits that show two of the difference's own."""
    decimals = max(0, 1 - int(np.floor(np.log10(difference))))
    return (
        f"{round(value, decimals) + 0.0:,.{decimals}f}"
        if decimals < 8 and abs(value) < 1e12
        else f"{value:.4g}"
    )


def _traits(model: RegimeModel, index: int, units: Mapping[str, str | None]) -> list[Trait]:
    scaling, points = model.scaling, model.regimes.points
    weights = np.delete(model.shares, index)[:, None] * ~np.isnan(rest := np.delete(points, index, axis=0))
    with np.errstate(invalid="ignore"):
        pair = np.array([points[index], np.nansum(rest * weights, axis=0) / weights.sum(axis=0)])
    apart = np.nan_to_num(np.subtract(*scaling.scale(pair)))
    distances = np.sqrt(scaling.by_field(apart**2))
    values, others = scaling.values_of(pair).tolist()
    traits = []
    for rank, column in enumerate(np.argsort(-distances, kind="stable")[:_MOST_TRAITS]):
        field, value, other = scaling.fields[column], values[column], others[column]
        if not abs(value - other) > 0 or (rank and distances[column] < _NOTABLE):
            continue
        quality = "" if field.circular else "high " if value > other else "low "
        here, there = (_number(number, abs(value - other)) for number in (value, other))
        unit = f" {units[field.name]}" if units.get(field.name) else ""
        text = f"{quality}{field.name} ({here}{unit}; others {there})"
        traits.append(Trait(field.name, value, other, float(distances[column]), text))
    return traits


def describe_regimes(model: RegimeModel, config: Config | None = None) -> list[Description]:
    """Each active or dormant regime, by what sets it apart. The config gives names and units."""
    names = config.cluster.names if config else {}
    units = {name: field.unit for name, field in config.fields.items()} if config else {}
    descriptions = []
    for index, (regime, centre) in enumerate(zip(model.ids.tolist(), model.centres.tolist(), strict=True)):
        traits = _traits(model, index, units)
        descriptions.append(
            Description(
                regime,
                regime_name(regime, names),
                bool(model.active[index]),
                float(model.shares[index]),
                {f.name: value for f, value in zip(model.fields, centre, strict=True) if not np.isnan(value)},
                traits,
                ", ".join(trait.text for trait in traits) or "the only regime with its fields",
                [event for event in model.history if regime in (event.regime, event.other)],
            )
        )
    return descriptions


def describe_event(event: Event, names: Mapping[int, str]) -> str:
    other = "" if event.other is None else regime_name(event.other, names)
    what = {
        "birth": "appeared",
        "split": f"split from {other}",
        "merge": f"merged into {other}",
        "retirement": "went dormant",
        "return": "returned",
    }
    return f"{regime_name(event.regime, names)} {what[event.kind]}"


def outlier_fields(model: RegimeModel, panel: Panel) -> list[list[str]]:
    """For each row, the observed fields without which it would be no outlier, the worst first.

    A row that this model finds ordinary gets its most unusual field: an earlier model may have flagged it.
    """
    cores = np.ascontiguousarray(model.core_features.T, np.float32)
    reach, cap = model.cores.reach**2, model.eps**2
    blamed: list[list[str]] = []
    for row in model.scaling.features_of(panel.values, panel.fields).astype(np.float32):
        if not cores.size or np.isnan(row).all():
            blamed.append([])
            continue
        squares = np.fmax((cores - row[:, None]) ** 2, 0)
        # Capped, so that the wild field does not choose the core that the row is compared with.
        nearest = np.minimum(squares, cap).sum(axis=0).argmin()
        by_field = model.scaling.by_field(squares[:, nearest])
        worst = np.argsort(-by_field, kind="stable")
        needed = 1 + np.count_nonzero(by_field.sum() - np.cumsum(by_field[worst]) > reach[nearest])
        blamed.append([model.fields[column].name for column in worst[:needed]])
    return blamed
