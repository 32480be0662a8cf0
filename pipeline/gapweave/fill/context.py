"""Completion in context: from a series' own past and future, its related series and the regimes."""

from typing import NamedTuple

import numpy as np

from gapweave._kernels import fill_context as kernels
from gapweave._kernels.fill_guides import bridge
from gapweave._kernels.fill_types import Singles
from gapweave.fill.block import Block
from gapweave.fill.channels import fold, interpolate
from gapweave.fill.guides import Guide, fit_guides
from gapweave.fill.layout import Sides
from gapweave.fill.learner import correct, learn
from gapweave.fill.regime_means import RegimeMeans
from gapweave.fill.related import Related, seasons
from gapweave.panel import Floats, Mask
from gapweave.threads import thread_map

_SWEEPS = (3, 1, 1)  # the guides that a draft is drawn along, in turn


class _Draft(NamedTuple):
    """One pass's channels, first with gaps and then with them filled along the guides."""

    observed: Singles
    filled: Singles
    distances: Singles  # rows x regimes


class Context:
    def __init__(self, block: Block) -> None:
        self._block = block
        layout, channels = block.layout, block.channels
        self._lines = interpolate(layout, channels.observed)
        self._related = Related.of(layout, channels, self._lines)
        self._regimes = RegimeMeans.of(channels.observed[: len(channels)], block.memberships)
        self._guides = thread_map(self._fit_guides, range(len(channels)))
        self._drafts = thread_map(self._draft, range(block.passes + 1))

    def estimate(self, field: int, passes: list[Sides], checking: Mask) -> tuple[Floats, Floats]:
        """Values and doubts for the cells of every pass, learnt from the hidden ones outside `checking`."""
        block, random = self._block, self._block.random(field)
        rows = np.concatenate([sides.cells for sides in passes])
        entity, tried = block.layout.entity[rows], len(checking)
        values, doubts = [], []
        for channel in block.channels.of_field[field]:
            scaling = block.channels.scalings[channel]
            described = [self._describe(channel, hold, sides) for hold, sides in enumerate(passes)]
            examples = np.concatenate([examples for examples, _ in described])
            line, unit = np.concatenate([frame for _, frame in described], axis=1)
            del described
            target = (block.channels.observed[channel, rows[:tried]] - line[:tried]) / unit[:tried]
            slope = scaling.decode(line + unit * examples[:, 0] / 2, entity)[1]
            weight = scaling.in_spreads(unit * slope, entity)
            learner = learn(examples[:tried], kernels.CANDIDATES, target, weight[:tried], checking, random)
            correction, doubt = correct(learner, examples)
            value, slope = scaling.decode(line + unit * correction, entity)
            values.append(value)
            doubts.append(doubt * unit * slope)
        return fold(block.fields[field], values, doubts)

    def _fit_guides(self, channel: int) -> list[Guide]:
        block, related = self._block, self._related
        own, partners, crossed = related.slots(channel)
        lagged = [(rank, other, lag) for rank, other, _ in own[:4] + partners[:4] for lag in (-1, 1)]
        cycles = [(0, len(block.channels) + hand, 0) for hand in range(kernels.CLOCK)]
        cycles += [(0, channel, lag) for lag in seasons(block.layout, self._lines[channel], block.step)]
        present = own + partners + crossed + cycles
        # The last guide is what is left when the series' closest relatives fail with it.
        plans = [
            (1, present + lagged),
            (8, present + lagged),
            (150, present),
            (3, (partners or own[2:]) + cycles),
        ]
        return fit_guides(block, related, self._lines, channel, plans)

    def _draft(self, hold: int) -> _Draft:
        layout, observed = self._block.layout, self._block.observed(hold)
        filled = interpolate(layout, observed)
        for kind in _SWEEPS:
            for channel, guides in enumerate(self._guides):
                guide = guides[kind].trace(layout, self._related, filled, hold)
                bridge(observed[channel], guide, layout.position, layout.starts, filled[channel])
        return _Draft(observed, filled, self._regimes.distances(filled))

    def _describe(self, channel: int, hold: int, sides: Sides) -> tuple[Singles, Floats]:
        layout, related, draft = self._block.layout, self._related, self._drafts[hold]
        traces = [guide.trace(layout, related, draft.filled, hold) for guide in self._guides[channel]]
        own, ranks = related.channels[channel][: kernels.OWN], range(1, len(related.near))[: kernels.PARTNERS]
        slots = np.tile([0, -1], (kernels.OWN + kernels.PARTNERS, 1))
        slots[: len(own), 1] = own
        for rank in ranks:
            slots[kernels.OWN + rank - 1] = rank, channel
        return kernels.describe(
            draft.observed,
            draft.filled,
            channel,
            np.array([np.zeros_like(traces[0]), *traces]),
            slots,
            related.near,
            layout.position,
            *sides,
            draft.distances,
            self._regimes.centres[channel],
            float(self._regimes.sharpness[channel]),
        )
