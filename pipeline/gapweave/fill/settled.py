"""Completing a block of rows from both sides of each gap."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from gapweave.fill import bounds, holdout
from gapweave.fill.block import Block
from gapweave.fill.context import Context
from gapweave.fill.intervals import calibrate, classify, unfilled
from gapweave.fill.layout import Sides
from gapweave.fill.row_only import RowOnly
from gapweave.fill.selfcheck import plain_by_kind
from gapweave.fill.unseen import fill_unseen
from gapweave.panel import Fills, Floats, Ints, Mask, Panel
from gapweave.threads import thread_map

MARGIN_WINDOWS = 96  # on each side of the wanted rows
CONTEXT_WINDOWS = 8_000  # in all, to learn from
_DEEP = 5  # windows from what is known


class Completion(NamedTuple):
    fills: Fills  # for every row of the panel; gaps outside `wanted` stay NaN
    quality: dict[str, dict[str, Any]]  # by field: cells, error, linear_error, coverage


class Method(Protocol):
    def estimate(self, field: int, passes: list[Sides], checking: Mask) -> tuple[Floats, Floats]: ...


METHODS: dict[str, Callable[[Block], Method]] = {
    "context": Context,
    "conditional": partial(RowOnly, conditional=True),
    "centres": partial(RowOnly, conditional=False),
}


def complete(
    panel: Panel,
    memberships: Floats,
    *,
    levels: Floats,
    step: int,
    method: str = "context",
    max_gap: int | None = None,
    seed: int = 0,
    wanted: slice | None = None,
    signed: Mask | None = None,
) -> Completion:
    """Fill the gaps in the `wanted` rows, each with a 90% interval.

    `levels` (entities x fields) is each series' mean over all time; where it is NaN, gaps stay.
    """
    fills = unfilled(panel.values)
    needed = np.zeros(panel.values.shape, np.bool_)
    part = wanted or slice(None)
    needed[part] = np.isnan(panel.values[part]) & ~np.isnan(levels)[panel.entity[part]]
    if not needed.any():
        return Completion(fills, {})
    block = Block.of(panel, memberships, step, seed, signed, live=False)
    model = METHODS[method](block) if block.channels.usable.any() else None
    order = block.layout.order

    def fill(field: int) -> dict[str, Any] | None:
        gaps = needed[order, field]
        if max_gap is not None:
            gaps &= _gap_lengths(block, field, gaps) <= max_gap
        parts, quality, domain = [], None, block.domains[field]
        binary = block.is_binary(field) and block.channels.usable[field].any()
        if model:
            sides, value, reach, quality = _fill_field(block, model, field, gaps)
            parts.append((bounds.domain_of(block, field, sides), sides.cells, value, reach))
            parts.append((domain, *_amid_events(block, field, gaps)))
            gaps[sides.cells] = False
        if len(rows := np.flatnonzero(gaps)):
            parts.append(
                (domain, rows, *fill_unseen(block, field, rows, levels[block.layout.entities, field]))
            )
        for domain, rows, value, reach in parts:
            value = domain.confine(np.round(value) if binary else value)
            fills.values[order[rows], field] = value
            low, high = domain.interval(value, reach)
            fills.low[order[rows], field], fills.high[order[rows], field] = low, high
        return quality

    fields = np.flatnonzero(needed.any(axis=0)).tolist()
    qualities = zip(fields, thread_map(fill, fields), strict=True)
    return Completion(fills, {panel.fields[field].name: quality for field, quality in qualities if quality})


def _gap_lengths(block: Block, field: int, gaps: Mask) -> Floats:
    """At each of `gaps`, the time that its missing windows cover, in µs."""
    layout = block.layout
    sides = layout.sides(~np.isnan(layout.values[field]), gaps)
    entity = layout.entity[sides.cells]
    start, end = layout.time[layout.starts[entity]], layout.time[layout.starts[entity + 1] - 1]
    start = np.where(sides.left < sides.cells, layout.time[sides.left] + block.step, start)
    end = np.where(sides.right > sides.cells, layout.time[sides.right], end + block.step)
    lengths = np.full(len(layout), np.inf)
    lengths[sides.cells] = end - start
    return lengths


def _fill_field(
    block: Block, model: Method, field: int, gaps: Mask
) -> tuple[Sides, Floats, Floats, dict[str, Any] | None]:
    """The gaps with an observation on some side, their values, their intervals' reach, and the quality."""
    layout, domain, known = block.layout, block.domains[field], block.layout.values[field]
    usable, random = block.channels.usable[field], block.random(field)
    passes = []
    for hold in range(block.passes):
        hides = block.hides(hold, field)
        sides = layout.sides(usable & ~hides, hides)
        kept = holdout.thin(layout.distance(sides), 3 * holdout.EXAMPLES // 2 // block.passes, random)
        kept &= ~bounds.across_a_reset(block, field, sides)  # their errors would drown all others
        passes.append(Sides(sides.seen, sides.cells[kept], sides.around[kept]))
    cut = [bounds.within_levels(block, field, sides) for sides in (*passes, layout.sides(usable, gaps))]
    passes, anchored = [sides for sides, _ in cut], [level for _, level in cut]
    rows = np.concatenate([sides.cells for sides in passes])
    distance = np.concatenate([layout.distance(sides) for sides in passes])
    line = np.concatenate([domain.between(known[s.left], known[s.right], layout.share(s)) for s in passes])
    tried = slice(len(rows) - len(passes[-1].cells))
    real = slice(tried.stop, None)
    truth, entity, checking = known[rows[tried]], layout.entity[rows], block.checking(rows[tried])

    value, doubt = model.estimate(field, passes, checking)
    value = domain.confine(value)
    if isinstance(model, Context):
        by_pass = np.split(
            bounds.near_readings(block, field, value), np.cumsum([len(s.cells) for s in passes])
        )
        pairs = zip(passes, by_pass, strict=False)
        value = np.concatenate([bounds.domain_of(block, field, s).confine(own) for s, own in pairs])
        error, line_error = (domain.difference(guess[tried], truth) for guess in (value, line))
        # A model that is good across short gaps may be lost in long ones, and the other way round.
        kind = np.where(np.concatenate(anchored), distance > _DEEP, 2)
        plain = plain_by_kind(error, line_error, entity, kind, checking, block.spread(field))
        value = np.where(plain, line, value)
    if block.is_binary(field):
        value = np.where(value > 0.5, 1.0, 0.0)
    elif isinstance(model, Context) and domain.period is None:
        value = _snapped(value, known[usable], truth, checking)

    checked = np.flatnonzero(checking)
    error = domain.difference(value[checked], truth[checked])
    reach = doubt * calibrate(error, doubt[checked], distance[checked])[classify(distance)]
    low, high = domain.interval(value[checked], reach[checked])
    quality = len(checked) and {
        "cells": len(checked),
        "error": float(np.abs(error).mean()),
        "linear_error": float(np.abs(domain.difference(line[checked], truth[checked])).mean()),
        "coverage": domain.covers(value[checked], low, high, truth[checked]),
    }
    return passes[-1], bounds.in_step(block, field, passes[-1], value[real]), reach[real], quality or None


def _amid_events(block: Block, field: int, gaps: Mask) -> tuple[Ints, Floats, Floats]:
    """Lines for gaps with a wild reading on both sides, which bear each other out: a short, real event."""
    layout, known = block.layout, block.layout.values[field]
    wild = ~np.isnan(known) & ~block.channels.usable[field]
    sides = layout.sides(~np.isnan(known), gaps & wild.any())
    left, right = known[sides.left], known[sides.right]
    amid = wild[sides.left] & wild[sides.right] & (sides.left != sides.right)
    line = block.domains[field].between(left, right, layout.share(sides))[amid]
    centre = np.median(known[block.channels.usable[field]]) if amid.any() else 0.0
    return sides.cells[amid], line, np.abs(line - centre)


def _snapped(value: Floats, known: Floats, truth: Floats, checking: Mask) -> Floats:
    """Fills moved to the nearest value that the field has had, if it has few and that does better."""
    steps = np.unique(known)
    if 10 * len(steps) >= len(known):
        return value
    snapped: Floats = steps[np.searchsorted(steps[1:] / 2 + steps[:-1] / 2, value)]
    gain = np.abs(value[: len(truth)] - truth) - np.abs(snapped[: len(truth)] - truth)
    return snapped if gain[checking].sum() > 0 else value
