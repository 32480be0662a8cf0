"""Sensors that have moved away from what their neighbours predict.

A series drifts if what its neighbours leave unexplained has lately stood well to one side of where it began.
It also pulls on their predictions, so suspects are set aside one at a time and judged by those that remain.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gapweave.health.finding import DRIFTING, Finding
from gapweave.health.grids import Grid, block_means, bridge, fleet_median, mean_of, quantile
from gapweave.health.prediction import unexplained
from gapweave.health.recent import DAY, Recent
from gapweave.health.wording import amount
from gapweave.panel import Floats, Ints, Mask
from gapweave.threads import thread_map

_BLOCKS, _LATE_BLOCKS, _LASTING_BLOCKS, _FEWEST_BLOCKS = 32, 3, 5, 12
_FEWEST_WINDOWS = 200  # over fewer, a change of state and a drift look alike
_MOST_STEPS = 512
_GROUP, _GROUP_CELLS = 256, 4_000_000  # entities judged together; this keeps the cost linear in the fleet
_ROUNDS = 4
_SUSPECT, _SCORE = 3.0, 4.5  # the offset, in standard deviations of the remainder's early block means
_SIZE = 0.8  # the offset, in standard deviations of the series itself
# The share of a series' variance that must be predicted if it has no fleet to go by. A span that has not
# shown whole days could take the time of day for drift.
_EXPLAINED, _EXPLAINED_WITHIN_DAYS = 0.5, 0.98


class _Offsets(NamedTuple):
    """Each array is entities x fields."""

    score: Grid  # 0 unless the offset is large enough to matter
    blame: Grid  # the offset against the remainder's own scatter, which is greatest at its cause
    size: Grid  # in the last block
    onset: Ints  # a block


def drifting(recent: Recent, faulty: Mask) -> Iterator[Finding]:
    """`faulty` marks, by field and entity, the series that are known not to follow the world."""
    if recent.windows < _FEWEST_WINDOWS:
        return
    per_step = -(-recent.windows // _MOST_STEPS)
    block = -(-recent.windows // (per_step * _BLOCKS)) * per_step  # windows
    explained = _EXPLAINED if recent.end - recent.start >= 3 * DAY else _EXPLAINED_WITHIN_DAYS
    linear = np.array([field.circular is None for field in recent.fields])

    @np.errstate(over="ignore", invalid="ignore")  # each thread has its own
    def among(entities: Ints) -> list[Finding]:
        values = recent.values[:, entities].transpose(1, 0, 2)
        usable = (~faulty[:, entities]).T & linear & _moves_both_ways(values)
        if usable.sum() < 2:
            return []
        fields = np.flatnonzero(usable.any(axis=0))
        padding = [(0, 0), (0, 0), (block * _BLOCKS - recent.windows, 0)]
        steps = block_means(np.pad(values[:, fields], padding, constant_values=np.nan), per_step)
        grid, level, scale = _standardised(steps, usable[:, fields])
        findings = []
        for entity, field, size, onset in _judge(grid, level, usable[:, fields], explained):
            since = max(recent.end - (_BLOCKS - onset) * block * recent.step, recent.start)
            offset = amount(float(f"{abs(size) * scale[field]:.2g}"))
            detail = f"Reads about {offset} {'above' if size > 0 else 'below'} what its neighbours predict."
            findings.append(Finding(entities[entity], fields[field], DRIFTING, since, detail))
        return findings

    most = min(_GROUP, max(_GROUP_CELLS // len(linear) ** 2, 1))
    groups = np.array_split(np.arange(len(recent.entities)), -(-len(recent.entities) // most))
    for findings in thread_map(among, groups):
        yield from findings


def _moves_both_ways(values: Floats) -> Mask:
    """Constants and counters have no level to drift from."""
    seen_at = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(values.shape[2])), axis=2)
    before = np.take_along_axis(values, seen_at[..., :-1], axis=2)
    falls, rises = (values[..., 1:] < before).sum(axis=2), (values[..., 1:] > before).sum(axis=2)
    return np.asarray(np.minimum(falls, rises) >= 8)


def _standardised(values: Grid, usable: Mask) -> tuple[Grid, Grid, Floats]:
    """With spikes cut off, each series about its own mean, and each field on one scale."""
    ordered = np.sort(values, axis=2)
    values = np.clip(values, quantile(ordered, 0.01), quantile(ordered, 0.99))
    values[~usable] = np.nan
    level = mean_of(values)
    values -= level[..., None]
    scale = np.sqrt(mean_of(values**2, (0, 2)))
    scale[~(scale > 0)] = 1
    level = np.nan_to_num((level - mean_of(level, 0)) / scale).clip(-5, 5).astype(np.float32)
    return (values / scale[:, None]).astype(np.float32), level, scale.astype(np.float64)


def _judge(grid: Grid, level: Grid, usable: Mask, explained: float) -> list[tuple[int, int, float, int]]:
    """Each drifting series' entity, field, present offset and first block."""
    bridged = bridge(grid)
    suspect = np.zeros_like(usable)
    for rounds_left in range(_ROUNDS, -1, -1):
        sound = usable & ~suspect
        remainder = unexplained(grid, bridged, level, sound)
        offsets = _offsets(grid, remainder, sound, explained)
        troubled = np.flatnonzero((sound & (offsets.score > _SUSPECT)).any(axis=1))
        if not (len(troubled) and rounds_left):
            break
        suspect[troubled, (offsets.blame * sound)[troubled].argmax(axis=1)] = True
    named = suspect & (offsets.score > _SCORE)
    # When many of an entity's fields move at once, it is the entity that has changed and not its sensors.
    named[named.sum(axis=1) > np.clip(usable.sum(axis=1) // 3, 1, _ROUNDS - 1)] = False
    return [(e, f, float(offsets.size[e, f]), int(offsets.onset[e, f])) for e, f in np.argwhere(named)]


def _offsets(grid: Grid, remainder: Grid, sound: Mask, explained: float) -> _Offsets:
    per_block = grid.shape[2] // _BLOCKS
    blocks = block_means(remainder, per_block)
    valid = ~np.isnan(blocks)
    rank, count = valid.cumsum(axis=2), valid.sum(axis=2, keepdims=True)
    is_early = valid & (rank <= 0.4 * count)

    def from_start(levels: Grid) -> Grid:
        return np.asarray(levels - mean_of(np.where(is_early, levels, np.nan))[..., None])

    def early_spread(cells: Grid) -> Grid:
        early = np.where(is_early.repeat(cells.shape[2] // _BLOCKS, axis=2), cells, np.nan)
        return np.asarray(np.sqrt(mean_of((early - mean_of(early)[..., None]) ** 2)))

    blocks = from_start(blocks)
    in_fleet = valid.any(axis=2).sum(axis=0) >= 3
    # What the whole fleet does is the world changing. A series must stand out with and without it.
    common = fleet_median(blocks, sound) * in_fleet[:, None]
    apart = from_start(blocks - common)
    # About a line, since a slow drift may have begun before the span did.
    early, age = np.where(is_early, apart, np.nan), from_start(np.where(is_early, rank, np.nan))
    slope = mean_of(early * age) / np.maximum(mean_of(age**2), 1)
    noise = early_spread(early - slope[..., None] * age)
    lately = np.sqrt(mean_of(np.where(rank > 0.75 * count, apart, np.nan) ** 2)) * in_fleet
    noise = np.fmax(noise, fleet_median(np.fmax(noise, lately), sound))
    spread = early_spread(grid)

    late = np.where(valid & (rank > count - _LATE_BLOCKS), apart, np.nan)
    side = np.sign(mean_of(late))[..., None]
    least = np.fmin.reduce(late * side, axis=2)
    offset = np.fmin(mean_of(late * side), 1.5 * least)
    lasting = np.fmin.reduce(np.where(rank > count - _LASTING_BLOCKS, apart * side, np.nan), axis=2) > noise
    scatter = early_spread(remainder)
    predicted = scatter**2 <= (1 - explained) * spread**2
    judged = (count[..., 0] >= _FEWEST_BLOCKS) & valid[..., -2:].any(axis=2) & (in_fleet | predicted)
    matters = judged & lasting & (offset > _SIZE * spread) & (offset > 2 * scatter)
    score = np.where(matters, offset / np.maximum(noise, 1e-6), 0)
    within = valid & (apart * side < noise[..., None])
    size = np.take_along_axis(apart, rank.argmax(axis=2)[..., None], axis=2)[..., 0]
    blame = np.nan_to_num(np.abs(mean_of(late)) / np.fmax(scatter + fleet_median(scatter, sound), 1e-6))
    return _Offsets(score, blame, size, _BLOCKS - 1 - within[..., ::-1].argmax(axis=2))
