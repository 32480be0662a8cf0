"""Filling a series with no observation in the block, from its long-run level and the rest of the fleet."""

import numpy as np

from gapweave.fill.block import Block
from gapweave.fill.intervals import COVERAGE
from gapweave.panel import Floats, Ints


def fill_unseen(block: Block, field: int, rows: Ints, levels: Floats) -> tuple[Floats, Floats]:
    """Values for these rows, and how far their intervals reach. `levels` goes by the layout's entities."""
    layout, domain = block.layout, block.domains[field]
    level = levels[layout.entity]
    seen = np.flatnonzero(block.channels.usable[field] & ~np.isnan(level))
    if not len(seen):
        # Nothing here shows how the field varies, so the interval is as wide as is known to be possible.
        span = domain.high - domain.low
        return level[rows], np.full(len(rows), span) if np.isfinite(span) else np.abs(level[rows])
    _, moment = np.unique(layout.time, return_inverse=True)
    departure = domain.difference(layout.values[field, seen], level[seen])
    total = np.bincount(moment[seen], departure, moment.max() + 1)
    count = np.bincount(moment[seen], minlength=len(total))
    # How far each observed series follows the others says how far to trust them here.
    others = (total[moment[seen]] - departure) / np.maximum(count[moment[seen]] - 1, 1)
    trust = np.clip(np.sum(others * departure) / (np.sum(others**2) + 1e-300), 0, 1)
    fleet = count[moment[rows]]
    reach = [np.quantile(np.abs(departure - share * others), COVERAGE) for share in (trust, 0)]
    return level[rows] + trust * total[moment[rows]] / np.maximum(fleet, 1), np.where(fleet > 0, *reach)
