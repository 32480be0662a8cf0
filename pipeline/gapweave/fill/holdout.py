"""Hiding observed cells the way that the data's own gaps fall, to learn from them and to check against."""

import numpy as np

from gapweave.fill.layout import Layout
from gapweave.panel import Floats, Ints, Mask

EXAMPLES = 40_000  # hidden cells of each field
SHARE = 0.1  # of observed cells, hidden in each pass
_MOST_COPIES = 3
_MOST_CELLS = 24_000_000  # over all passes, each of which holds a copy of the block


def passes_for(observed: Mask, most: int) -> int:
    """How many passes give a typical field enough hidden cells. Smaller blocks are given less effort."""
    typical = max(float(np.median(observed.sum(axis=1))), 1.0)
    passes = round(min(EXAMPLES, 16_000 + 0.3 * typical) / (SHARE * typical))
    return max(min(passes, most, _MOST_CELLS // observed.size), 1)


def hide(
    layout: Layout, observed: Mask, passes: int, random: np.random.Generator, *, invented: float = 0
) -> Ints:
    """Fields x rows, with bit p set where pass p hides an observed cell.

    A pass hides copies of the real gaps, all moved by the same time, so that fields and entities that fail
    together are hidden together. Made-up gaps supply what is short: at least the share `invented`, and half
    as many again that take whole rows.
    """
    lengths = np.diff(layout.starts)
    first, length = layout.starts[layout.entity], lengths[layout.entity]
    rows = np.arange(len(layout))
    counts = np.add.reduceat(observed, layout.starts[:-1], axis=1, dtype=np.int64)
    gaps, openings = zip(
        *(_runs(layout, field, seen) for field, seen in zip(observed, counts, strict=True)), strict=True
    )
    rate = np.array([np.bincount(layout.entity[gap], minlength=len(lengths)) for gap in gaps]) / lengths
    series = np.maximum((counts > 0).sum(axis=1), 1)
    copies = int(np.clip(round((SHARE - invented) / max(rate.sum() / series.sum(), 1e-9)), 1, _MOST_COPIES))
    # Where a series is mostly gaps, only some of them are copied.
    chance = np.minimum(1.3 * SHARE / np.maximum(rate * copies, 1e-9), 1.0)
    short = np.maximum(0.8 * SHARE - (rate * chance * copies).sum(axis=1) / series, invented)
    hidden = np.zeros(observed.shape, np.int64)
    for hold in range(passes):
        for copy in range(copies):
            turn = 0.05 + 0.9 * (copy * passes + hold + random.random()) / (passes * copies)
            moved = first + (rows - first + (turn * length).astype(np.int64)) % length
            luck = random.random(len(layout))
            for field, (gap, opening) in enumerate(zip(gaps, openings, strict=True)):
                hidden[field, moved[gap[luck[opening] < chance[field, layout.entity[gap]]]]] |= 1 << hold
        for field, share in enumerate(short):
            hidden[field, _invent(len(layout), int(np.median(lengths)), share, random)] |= 1 << hold
        hidden[:, _invent(len(layout), int(np.median(lengths)), invented / 2, random)] |= 1 << hold
    return hidden * observed


def _runs(layout: Layout, observed: Mask, counts: Ints) -> tuple[Ints, Ints]:
    """The rows of one field's gaps, and the first row of the gap that each is in.

    Gaps are cut short at a quarter of their series' observations, so that a copy leaves most of them.
    """
    gap = np.flatnonzero(~observed)
    entity = layout.entity[gap]
    opens = (np.diff(gap, prepend=-2) > 1) | (gap == layout.starts[entity])
    opening = np.maximum.accumulate(np.where(opens, gap, 0))
    kept = gap - opening < counts[entity] / 4
    return gap[kept], opening[kept]


def _invent(rows: int, series_length: int, share: float, random: np.random.Generator) -> Ints:
    """Rows of made-up gaps: half of them alone, half in runs."""
    longest = float(np.clip(series_length / 10, 2.5, 64))
    runs = random.poisson(share * rows / 2 * np.log(longest / 2) / (longest - 2))
    lengths = np.exp(random.uniform(np.log(2), np.log(longest), runs)).round().astype(np.int64)
    lengths = np.append(lengths, np.ones(random.poisson(share * rows / 2), np.int64))
    starts = random.integers(rows, size=len(lengths)) - np.cumsum(lengths) + lengths
    made: Ints = (np.repeat(starts, lengths) + np.arange(lengths.sum())) % rows
    return made


def thin(distance: Floats, most: int, random: np.random.Generator) -> Mask:
    """Which hidden cells to use: about `most` at most, and fewer deep in a long gap, where they are alike."""
    chance = np.minimum(1.0, 8 / np.maximum(distance, 1e-9))
    chance = np.minimum(1.0, chance * max(1.0, 200 / max(chance.sum(), 1e-9)))
    return random.random(len(distance)) < chance * min(1.0, most / max(chance.sum(), 1.0))


def checking_rows(layout: Layout, random: np.random.Generator) -> Mask:
    """A sixth of the rows, in stretches of time, whose hidden cells no learner sees."""
    _, moment = np.unique(layout.time, return_inverse=True)
    moments = int(moment.max()) + 1
    stretch = moment // int(
        np.clip(moments // 60, 4, 48 * max(1, moments * len(layout.entities) // len(layout)))
    )
    chosen = random.integers(6, size=stretch.max() // 6 + 1)
    checking: Mask = stretch % 6 == chosen[stretch // 6]
    return checking
