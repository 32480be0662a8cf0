"""Each series' guides: regressions on its related series, one for each scale of time."""

from typing import NamedTuple

import numpy as np

from gapweave._kernels.fill_guides import fit_guide, trace
from gapweave._kernels.fill_types import Singles
from gapweave.fill.block import Block
from gapweave.fill.layout import Layout
from gapweave.fill.related import Related, Slot
from gapweave.panel import Ints

_FITTED_ROWS = 8_192  # of a series, in stretches spread over it
_STRETCH = 1_024


class Guide(NamedTuple):
    slots: Ints
    weights: Singles  # passes x entities x slots; the last pass hides nothing

    def trace(self, layout: Layout, related: Related, filled: Singles, hold: int) -> Singles:
        return trace(filled, related.near, related.aligned, layout.starts, self.slots, self.weights[hold])


def fit_guides(
    block: Block,
    related: Related,
    observed: Singles,
    filled: Singles,
    channel: int,
    plans: list[tuple[int, list[Slot]]],
    passes: int,
) -> list[Guide]:
    """A guide for each plan: the reach in rows of the changes that it should follow, and its slots."""
    layout, channels = block.layout, block.channels
    hidden = block.hidden[channels.field[channel]]
    rows = np.flatnonzero(~np.isnan(channels.observed[channel]))
    bounds = np.searchsorted(rows, layout.starts)
    if np.diff(bounds).max() > _FITTED_ROWS:
        entity = layout.entity[rows]
        stretch = (np.arange(len(rows)) - bounds[entity]) // _STRETCH
        share = _FITTED_ROWS / np.diff(bounds)[entity]
        rows = rows[stretch * share % 1 < share]
        bounds = np.searchsorted(rows, layout.starts)
    guides = []
    for reach, plan in plans:
        slots = np.array([*plan, (0, channel, 0)], np.int64)
        weights = np.zeros((passes + 1, len(layout.entities), len(plan)), np.float32)
        if plan:
            fit_guide(observed, filled, related.near, rows, bounds, hidden, slots, reach, weights)
        guides.append(Guide(slots[:-1], weights))
    return guides
