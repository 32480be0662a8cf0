"""Which fields tell of an entity's state, and not only of the time, of which entity it is, or of rounding."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gapweave.panel import Field, Floats, Ints, Mask
from gapweave.trend import way_of

_FEWEST_PAIRS, _FEWEST_LEVELS = 50, 12
_RESETS = 0.03
_STRIDES = 8  # over a series; one stride outgrows the noise on a slow trend, and still sees a plateau
_POSITION = re.compile(r"(^|[._ ])(lat(itude)?|lon(gitude)?|lng)$", re.I)  # which jitters even at rest
_FLICKER_LEVELS, _FINE_STEP = 6, 0.06  # the step is a share of the level
_FLICKERING = 0.1  # of readings differ from the one before


class Telling(NamedTuple):
    """By field."""

    takes_part: Mask  # a meter never returns to a level, so it would make ever new regimes and outliers
    rounding: Floats  # of a steady field that only flickers in its last digit, that digit's worth; else 0


def telling_fields(values: Floats, fields: Sequence[Field], entity: Ints, time: Ints) -> Telling:
    order = np.lexsort((time, entity))
    entity = np.unique(entity[order], return_inverse=True)[1]
    takes_part, varies = np.zeros((2, len(fields)), bool)
    rounding = np.zeros(len(fields))
    for number, (field, column) in enumerate(zip(fields, values[order].T, strict=True)):
        seen = ~np.isnan(column)
        column, own = column[seen], entity[seen]
        varies[number] = column.min() < column.max() and field.clustered is not False
        if field.clustered is not None or not varies[number]:
            takes_part[number] = field.clustered is not False
        elif not _POSITION.search(field.name) and _tells(column, own):
            takes_part[number], rounding[number] = True, 0 if field.circular else _flicker(column, own)
    # With nothing else to go by, these fields are what the user wants clustered.
    if not (takes_part & varies & (rounding == 0)).any():
        return Telling(takes_part | (varies & ~(takes_part & varies).any()), np.zeros_like(rounding))
    return Telling(takes_part, rounding)


def _tells(values: Floats, entity: Ints) -> bool:
    steps = np.diff(values)[entity[1:] == entity[:-1]]
    if len(steps) >= _FEWEST_PAIRS and not steps.any():
        return False
    counts = np.bincount(entity)
    later = np.arange(len(values)) + np.maximum(counts // _STRIDES, 1)[entity]
    within = later < np.cumsum(counts)[entity]
    strides = values[later[within]] - values[within]
    ways = (
        way_of((moves > 0).sum(), (moves < 0).sum(), _FEWEST_PAIRS, _RESETS) for moves in (steps, strides)
    )
    return not (any(ways) and len(np.unique(values)) >= _FEWEST_LEVELS)


def _flicker(values: Floats, entity: Ints) -> float:
    if len(set(values[:50].tolist())) > _FLICKER_LEVELS or len(levels := np.unique(values)) > _FLICKER_LEVELS:
        return 0
    apart, changes = np.diff(levels), (np.diff(values) != 0) & (np.diff(entity) == 0)
    fine = apart.max() <= min(1.01 * apart.min(), _FINE_STEP * np.abs(levels).min())
    return float(apart.min()) if fine and changes.mean() >= _FLICKERING else 0
