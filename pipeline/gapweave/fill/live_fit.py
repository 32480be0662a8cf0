"""Fitting the live model: the stream is replayed with cells hidden, through the kernel that will serve it."""

import numpy as np

from gapweave._kernels import fill_stream as kernels
from gapweave._kernels.fill_learner import Learners
from gapweave._kernels.fill_types import Singles
from gapweave.fill import holdout
from gapweave.fill.block import Block
from gapweave.fill.channels import fold, interpolate, unfold_all
from gapweave.fill.guides import fit_guides
from gapweave.fill.intervals import calibrate
from gapweave.fill.learner import correct, learn
from gapweave.fill.live_model import LEVELS, SLOTS, LiveModels, channel_keys, nearest_levels
from gapweave.fill.regime_means import RegimeMeans
from gapweave.fill.related import Related, Slot
from gapweave.fill.selfcheck import plain_is_better
from gapweave.fill.tracker import Gaps, Tracker
from gapweave.panel import Arrays, Floats, Ints, Panel, pack_json
from gapweave.threads import thread_map

FEWEST_WINDOWS = 32  # with fewer, what the stream itself has seen gives better intervals
_REACHES = (1, 8, 150, 3)  # in rows; the last guide leaves out the series' closest relatives
_COVERAGE = 0.925  # of cells amid the fitted rows; on later rows, which the model serves, it is a little less
_SURELY_WILD, _SLACK = 12, 0.25  # standard deviations


def fit_live_model(panel: Panel, memberships: Floats, *, step: int, seed: int = 0) -> Arrays:
    """What `LiveFiller` needs to fill these entities' fields; nothing, if there is too little to go on."""
    if np.isnan(panel.values).all() or np.bincount(panel.entity).max() < FEWEST_WINDOWS:
        return {}
    block = Block.of(panel, memberships, step, seed, None, live=True)
    layout, channels = block.layout, block.channels
    names = [panel.entities[entity] for entity in layout.entities]
    lines = interpolate(layout, channels.observed)
    related = Related.of(layout, channels, lines)
    slots, weights = zip(
        *thread_map(lambda c: _guides(block, related, lines, c), range(len(channels))), strict=True
    )
    partners = np.full((len(names), kernels.PARTNERS + 1), -1)
    partners[:, : related.partners.shape[1]] = related.partners
    by_pass = np.stack(weights, axis=2).reshape(block.passes + 1, -1, SLOTS, kernels.GUIDES)
    model = {
        "names": pack_json({"entities": names, "channels": channel_keys(panel.fields)}),
        "partners": partners,
        "norms": _norms(block),
        "weights": by_pass[-1].copy(),
        "way": block.ways[channels.field].T.ravel(),
        "slots": np.array(slots),
        "regimes": _regimes(block),
        "step": np.array([_spacing(block, field) for field in channels.field]),
    }

    wiring = LiveModels([model]).wiring(names, panel.fields)
    order = np.argsort(layout.time, kind="stable")
    values = unfold_all(panel.fields, np.ascontiguousarray(layout.values.T[order]))
    hidden = np.ascontiguousarray(block.hidden[channels.field].T[order])

    def replay(hold: int) -> Gaps:
        hides = hidden & (1 << hold) > 0
        wired, shown = wiring._replace(weights=by_pass[hold]), np.where(hides, np.nan, values)
        gaps = Tracker().follow(wired, layout.entity[order], layout.time[order], shown, hides)
        return gaps._replace(row=order[gaps.row])

    replays = thread_map(replay, range(block.passes))
    fitted = thread_map(lambda field: _fit_field(block, field, replays), range(len(panel.fields)))
    by_channel = [arrays for field in fitted for arrays in field]
    model |= {name: np.concatenate([arrays[name] for arrays in by_channel]) for name in by_channel[0]}
    return model | {"carries_last": model["carries_last"].T.ravel()}


def _guides(block: Block, related: Related, lines: Singles, channel: int) -> tuple[Ints, Singles]:
    """The channel's slots, and their weights as passes x entities x slots x guides."""
    own, partners = related.slots(channel)
    own = own[: kernels.OWN]
    crossed = [(rank, other, 0) for rank, _, _ in partners[:1] for _, other, _ in own]
    placed: dict[Slot, int] = {}
    for first, some in (
        (0, own),
        (kernels.OWN, partners),
        (SLOTS - kernels.CROSSED, crossed[: kernels.CROSSED]),
    ):
        placed |= {slot: first + place for place, slot in enumerate(some)}
    plans = [*[list(placed)] * 3, partners or own[2:]]
    guides = fit_guides(
        block,
        related,
        block.channels.observed,
        lines,
        channel,
        list(zip(_REACHES, plans, strict=True)),
        block.passes,
    )
    weights = np.zeros((block.passes + 1, len(block.layout.entities), SLOTS, kernels.GUIDES), np.float32)
    for number, (guide, plan) in enumerate(zip(guides, plans, strict=True)):
        weights[..., number][..., [placed[slot] for slot in plan]] = guide.weights
    slots = np.tile([0, -1], (SLOTS, 1))
    for (partner, source, _), place in placed.items():
        slots[place] = partner, source
    return slots, weights


def _spacing(block: Block, field: int) -> float:
    """The usual time between a field's observations, in µs."""
    seen = np.flatnonzero(block.channels.usable[field])
    steps = np.diff(block.layout.time[seen])[np.diff(block.layout.entity[seen]) == 0]
    return float(np.quantile(steps, 0.25) if len(steps) else block.step)


def _norms(block: Block) -> Floats:
    starts, norms = block.layout.starts[:-1], []
    channels = block.channels
    for scaling, field, scores in zip(channels.scalings, channels.field, channels.observed, strict=False):
        centre = np.where(
            np.logical_or.reduceat(block.channels.usable[field], starts), scaling.centre, np.nan
        )
        # Nothing is wild for a series that has mostly rested: it has shown no range to judge by.
        reach = np.where(scaling.high > scaling.low, _SURELY_WILD * scaling.scale, np.inf)
        norms.append(
            [
                centre,
                scaling.scale,
                np.minimum(scaling.low, centre - reach),
                np.maximum(scaling.high, centre + reach),
                centre + scaling.scale * (np.fmin.reduceat(scores, starts) - _SLACK),
                centre + scaling.scale * (np.fmax.reduceat(scores, starts) + _SLACK),
            ]
        )
    return np.array(norms).transpose(2, 0, 1).reshape(-1, 6)


def _regimes(block: Block) -> Singles:
    means = RegimeMeans.of(block.channels.observed[: len(block.channels)], block.memberships)
    centres = means.centres[:, : kernels.REGIMES]
    # Places past the last regime lie too far off for any row to belong to them.
    regimes = np.full((len(centres), kernels.REGIMES + 1), 1e3 if centres.size else 0, np.float32)
    regimes[:, : centres.shape[1]], regimes[:, -1] = centres, means.sharpness
    return regimes


def _levels(block: Block, field: int) -> Floats:
    known, levels = block.layout.values[field, block.channels.usable[field]], np.full((1, LEVELS), np.nan)
    distinct = np.unique(known)
    if len(distinct) <= min(LEVELS, len(known) // 10) and not block.fields[field].circular:
        levels[0, : len(distinct)] = distinct
    return levels


def _fit_field(block: Block, number: int, replays: list[Gaps]) -> list[Arrays]:
    field, domain, channels = block.fields[number], block.domains[number], block.channels.of_field[number]
    random, spacing, parts = block.random(number), _spacing(block, number), []
    for channel in channels:
        own = [Gaps._make(column[gaps.channel == channel] for column in gaps) for gaps in replays]
        parts.append(Gaps._make(map(np.concatenate, zip(*own, strict=True))))
    kept = holdout.thin(parts[0].elapsed / spacing / 4, 3 * holdout.EXAMPLES // 2, random)
    parts = [Gaps._make(column[kept] for column in gaps) for gaps in parts]
    rows, distance = parts[0].row, parts[0].elapsed / spacing
    entity, truth, checking = (
        block.layout.entity[rows],
        block.layout.values[number, rows],
        block.checking(rows),
    )

    learners, values, doubts = [], [], []
    targets = unfold_all([field], truth[:, None]).T
    for channel, gaps, target in zip(channels, parts, targets, strict=True):
        weight = block.channels.scalings[channel].in_spreads(gaps.unit, entity)
        target = (target - gaps.last) / gaps.unit
        learners.append(learn(gaps.examples, kernels.CANDIDATES, target, weight, checking, random))
        correction, doubt = correct(learners[-1], gaps.examples)
        values.append(gaps.last + gaps.unit * correction)
        doubts.append(gaps.unit * doubt)
    value, doubt = fold(field, values, doubts)
    last = fold(field, [gaps.last for gaps in parts], doubts)[0]
    levels = _levels(block, number)
    value = domain.confine(value) if np.isnan(levels[0, 0]) else nearest_levels(value, levels)
    error, last_error = domain.difference(value, truth), domain.difference(last, truth)
    carries_last = plain_is_better(error, last_error, entity, checking, block.spread(number))
    error = np.where(carries_last[entity], last_error, error)
    factors = calibrate(error[checking], doubt[checking], distance[checking], _COVERAGE)
    shared = {"carries_last": carries_last[None], "factors": factors[None], "levels": levels}
    return [dict(zip(Learners._fields, learner, strict=True)) | shared for learner in learners]
