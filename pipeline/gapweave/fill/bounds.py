"""What a series' own readings rule out for a fill, whatever the model says."""

import numpy as np

from gapweave.fill.block import Block
from gapweave.fill.domain import Domain
from gapweave.fill.layout import Sides
from gapweave.panel import Floats, Mask

_BEYOND = 0.5  # of a field's observed range, on each side of it
_JUMP = 100  # mean steps


def within_levels(block: Block, field: int, sides: Sides) -> tuple[Sides, Mask]:
    """The sides with each series cut at its rare, great jumps, and which cells have one level on both sides.

    A mean across such a jump would belong to neither level.
    """
    entity, known = block.layout.entity[sides.seen], block.layout.values[field, sides.seen]
    steps = np.abs(np.diff(known / 2)) * (np.diff(entity) == 0)
    usual = np.bincount(entity[1:], steps) / np.maximum(np.bincount(entity[1:]), 1)
    great = steps > np.maximum(_JUMP * usual[entity[1:]], block.spread(field)[entity[1:]] / 2)
    edges, (first, left, right, last) = np.r_[0, np.flatnonzero(great) + 1, len(entity)], sides.around.T
    before, after = np.searchsorted(edges, left, "right"), np.searchsorted(edges, right, "right")
    around = np.stack(
        [np.maximum(first, edges[before - 1]), left, right, np.minimum(last, edges[after] - 1)], 1
    )
    return sides._replace(around=around), (before == after) & (left != right)


def near_readings(block: Block, field: int, value: Floats) -> Floats:
    """The fills, kept from running far past all that the field has read."""
    known = block.layout.values[field, block.channels.usable[field]]
    if block.domains[field].period or not len(known):
        return value
    margin = _BEYOND * np.ptp(known)
    return np.clip(value, known.min() - margin, known.max() + margin)


def across_a_reset(block: Block, field: int, sides: Sides) -> Mask:
    known, way = block.layout.values[field], block.ways[field, block.layout.entity[sides.cells]]
    reset: Mask = way * np.sign(known[sides.right] - known[sides.left]) < 0
    return reset


def domain_of(block: Block, field: int, sides: Sides) -> Domain:
    """For each cell. A counter's lies between the readings on either side."""
    known, domain = block.layout.values[field], block.domains[field]
    way = block.ways[field, block.layout.entity[sides.cells]] * ~across_a_reset(block, field, sides)
    before = np.where(sides.left < sides.cells, known[sides.left], np.nan)
    after = np.where(sides.right > sides.cells, known[sides.right], np.nan)
    low, high = (np.select([way > 0, way < 0], ends, np.nan) for ends in ([before, after], [after, before]))
    return Domain(np.fmax(domain.low, low), np.fmin(domain.high, high), domain.period)


def in_step(block: Block, field: int, sides: Sides, value: Floats) -> Floats:
    """The fills, with a counter's put in order within each gap."""
    way = block.ways[field, block.layout.entity[sides.cells]] * ~across_a_reset(block, field, sides)
    cells, value = np.flatnonzero(way), value.copy()
    gap = sides.left[cells] + sides.right[cells] + (sides.cells[cells] > sides.right[cells])
    value[cells] = value[cells[np.lexsort((way[cells] * value[cells], gap))]]
    return value
