"""Which fields tell of an entity's state, and not only of the time or of which entity it is."""

import re
from collections.abc import Sequence

import numpy as np

from gapweave.panel import Field, Floats, Ints, Mask
from gapweave.trend import Moves

_FEWEST_PAIRS, _FEWEST_LEVELS = 50, 12
_RESETS = 0.03
_POSITION = re.compile(r"(^|[._ ])(lat(itude)?|lon(gitude)?|lng)$", re.I)  # which jitters even at rest
_FLICKER_LEVELS, _FINE_STEP = 6, 0.06  # the step is a share of the level
_FLICKERING = 0.1  # of readings differ from the one before
_STRIDES = 8  # over a series; one stride outgrows the noise on a slow trend, and still sees a plateau


def telling_fields(values: Floats, fields: Sequence[Field], entity: Ints, time: Ints) -> Mask:
    """A meter never returns to a level, so it would make ever new regimes, and every new row an outlier."""
    names, entity = np.unique(entity, return_inverse=True)
    order = np.lexsort((time, entity))
    telling, varies = np.ones(len(fields), bool), np.zeros(len(fields), bool)
    for number, field in enumerate(fields):
        rows = order[~np.isnan(values[order, number])]
        levels = len(np.unique(values[rows, number]))
        varies[number] = levels > 1 and field.clustered is not False
        if field.clustered is not None:
            telling[number] = field.clustered
        elif levels > 1:
            telling[number] = not _POSITION.search(field.name) and _tells(
                values[rows, number], entity[rows], len(names), levels
            )
    # With nothing else to go by, these fields are what the user wants clustered.
    return telling if (telling & varies).any() else telling | varies


def _tells(values: Floats, entity: Ints, entities: int, levels: int) -> bool:
    stride = np.maximum(np.bincount(entity)[entity] // _STRIDES, 1)
    steps, strides = (Moves.of(values, entity, entities, lag).pooled() for lag in (1, stride))
    if steps.stays[0] >= _FEWEST_PAIRS and steps.rises[0] + steps.falls[0] == 0:
        return False
    one_way = steps.one_way(_FEWEST_PAIRS, _RESETS) | strides.one_way(_FEWEST_PAIRS, _RESETS)
    return not (one_way[0] and levels >= _FEWEST_LEVELS)


def rounding_steps(values: Floats, fields: Sequence[Field], entity: Ints, time: Ints) -> Floats:
    """For each steady field that only flickers in its last digit, that digit's worth; else 0."""
    order = np.lexsort((time, entity))
    steps, varies = np.zeros(len(fields)), np.zeros(len(fields), bool)
    for number, field in enumerate(fields):
        rows = order[~np.isnan(values[order, number])]
        levels = np.unique(values[rows, number])
        varies[number] = len(levels) > 1
        if 1 < len(levels) <= _FLICKER_LEVELS and not (field.clustered or field.circular):
            apart = np.diff(levels)
            changes = (np.diff(values[rows, number]) != 0) & (np.diff(entity[rows]) == 0)
            fine = apart.max() <= min(1.01 * apart.min(), _FINE_STEP * np.abs(levels).min())
            steps[number] = apart.min() if fine and changes.mean() >= _FLICKERING else 0
    return steps if (varies & (steps == 0)).any() else np.zeros_like(steps)
