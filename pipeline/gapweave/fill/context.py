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

# The guides that gaps are redrawn along, in turn: first the one that needs no close relative.
_ROUGH_SWEEPS, _SWEEPS = (1, 0, 0), (3, 1, 2)


class _Draft(NamedTuple):
    """One pass's channels, first with gaps and then with them filled along the guides."""

    observed: Singles
    filled: Singles
    distances: Singles  # rows x regimes


class Context:
    def __init__(self, block: Block) -> None:
        self._block = block
        layout, channels = block.layout, block.channels
        lines = interpolate(layout, channels.observed)
        self._related = Related.of(layout, channels, lines)
        self._regimes = RegimeMeans.of(channels.observed[: len(channels)], block.memberships)
        self._seasons = [seasons(layout, series, block.step) for series in lines[: len(channels)]]
        # Lines are poor stand-ins for related series' gaps, so rough guides fill those first.
        observed, filled = self._start(block.passes)
        rough = thread_map(lambda c: self._fit_guides(observed, filled, c, rough=True), range(len(channels)))
        self._sweep(observed, filled, rough, 0, _ROUGH_SWEEPS)
        self._guides = thread_map(lambda c: self._fit_guides(observed, filled, c), range(len(channels)))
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

    def _fit_guides(
        self, observed: Singles, filled: Singles, channel: int, rough: bool = False
    ) -> list[Guide]:
        block, count = self._block, len(self._block.channels)
        own, partners = self._related.slots(channel)
        # Beside the entity's own fields, these tell what the partners share from what is theirs alone.
        around = [(0, count + other, 0) for _, other, _ in own if partners]
        lagged = [(rank, other, lag) for rank, other, _ in own[:4] + partners[:4] for lag in (-1, 1)]
        cycles = [(0, len(filled) - 1 - hand, 0) for hand in range(kernels.CLOCK)]
        cycles += [(0, channel, lag) for lag in self._seasons[channel]]
        present = own + partners + around + cycles
        # The last guide is what is left when the series' closest relatives fail with it.
        outside = (3, (partners or own[2:]) + cycles)
        plans = [(1, present + lagged), (8, present + lagged), (150, present), outside]
        if rough:
            plans = [(24, own + partners + around), outside]
        return fit_guides(
            block, self._related, observed, filled, channel, plans, 0 if rough else block.passes
        )

    def _start(self, hold: int) -> tuple[Singles, Singles]:
        """A pass's channels with gaps, and with lines across them.

        In a fleet, each channel's mean over the entity's partners is put in before the clock's channels.
        """
        observed, count = self._block.observed(hold), len(self._block.channels)
        if len(self._related.near) > 1:
            observed = np.vstack([observed[:count], np.zeros_like(observed[:count]), observed[count:]])
        filled = interpolate(self._block.layout, observed)
        for channel in range(count):
            self._average_partners(filled, channel)
        return observed, filled

    def _average_partners(self, filled: Singles, channel: int) -> None:
        if partners := self._related.slots(channel)[1]:
            mean = Guide(np.array(partners), self._related.closeness[None])
            filled[len(self._block.channels) + channel] = mean.trace(
                self._block.layout, self._related, filled, 0
            )

    def _sweep(
        self, observed: Singles, filled: Singles, guides: list[list[Guide]], hold: int, kinds: tuple[int, ...]
    ) -> None:
        """Redraw every gap along each of these kinds of guide in turn."""
        layout = self._block.layout
        for kind in kinds:
            for channel, own in enumerate(guides):
                guide = own[kind].trace(layout, self._related, filled, hold)
                bridge(observed[channel], guide, layout.position, layout.starts, filled[channel])
                self._average_partners(filled, channel)

    def _draft(self, hold: int) -> _Draft:
        observed, filled = self._start(hold)
        self._sweep(observed, filled, self._guides, hold, _SWEEPS)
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
