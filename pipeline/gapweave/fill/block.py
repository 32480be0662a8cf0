"""A block of rows made ready to learn from: laid out, standardised, and with cells chosen to hide."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gapweave._kernels.fill_types import Singles
from gapweave.fill import holdout
from gapweave.fill.channels import Channels
from gapweave.fill.domain import Domain
from gapweave.fill.layout import Layout
from gapweave.fill.learner import FEWEST
from gapweave.panel import Field, Floats, Ints, Mask, Panel
from gapweave.trend import way_of

_MOST_PASSES, _MOST_LIVE_PASSES = 24, 10
_FEWEST_MOVES, _RESETS = 20, 0.01  # of a counter


@dataclass(frozen=True)
class Block:
    fields: Sequence[Field]
    domains: list[Domain]
    layout: Layout
    channels: Channels
    memberships: Floats  # in the layout's order
    hidden: Ints  # fields x rows; bit p is pass p
    passes: int  # pass number `passes` hides nothing
    held_back: Mask  # rows
    step: int
    seed: int

    @classmethod
    def of(
        cls, panel: Panel, memberships: Floats, step: int, seed: int, signed: Mask | None, *, live: bool
    ) -> "Block":
        seed %= 2**63
        layout = Layout.of(panel, step)
        channels = Channels.of(layout, panel.fields, logarithms=not live)
        negative = np.asarray((layout.values < 0).any(axis=1) | (False if signed is None else signed))
        domains = [Domain.of(field, sign) for field, sign in zip(panel.fields, negative, strict=True)]
        random = np.random.default_rng(seed)
        passes = holdout.passes_for(channels.usable, _MOST_LIVE_PASSES if live else _MOST_PASSES)
        # Live fills meet gaps that the past has not shown.
        hidden = holdout.hide(layout, channels.usable, passes, random, invented=0.03 if live else 0)
        held_back = holdout.checking_rows(layout, random)
        ordered = memberships[layout.order]
        return cls(panel.fields, domains, layout, channels, ordered, hidden, passes, held_back, step, seed)

    @cached_property
    def ways(self) -> Ints:
        """Fields x entities: 1 for a series that only rises, as a meter does, and -1 if it only falls."""
        layout, ways = self.layout, np.zeros((len(self.fields), len(self.layout.entities)), np.int64)
        for field, values, usable, way in zip(
            self.fields, layout.values, self.channels.usable, ways, strict=True
        ):
            if not field.circular:
                known, entity = values[usable], layout.entity[usable]
                within = entity[1:] == entity[:-1]
                moved = (known[1:] > known[:-1], known[1:] < known[:-1])
                rises, falls = (np.bincount(entity[1:][own & within], minlength=len(way)) for own in moved)
                way[:] = way_of(rises, falls, _FEWEST_MOVES, _RESETS)
        return ways

    def hides(self, hold: int, field: int) -> Mask:
        hides: Mask = self.hidden[field] & (1 << hold) > 0
        return hides

    def observed(self, hold: int) -> Singles:
        """The channels as one pass sees them."""
        observed = self.channels.observed.copy()
        for channel, field in enumerate(self.channels.field):
            observed[channel, self.hides(hold, field)] = np.nan
        return observed

    def checking(self, rows: Ints) -> Mask:
        """Which of these hidden cells to keep from the learners: all, if they are too few to learn from."""
        checking: Mask = self.held_back[rows]
        enough = (~checking).sum() >= FEWEST and checking.sum() >= FEWEST // 10
        return checking if enough else np.ones(len(rows), np.bool_)

    def spread(self, field: int) -> Floats:
        """By entity; 0 where the series is constant."""
        spread: Floats = np.sum(
            [self.channels.scalings[c].spread for c in self.channels.of_field[field]], axis=0
        )
        return spread

    def is_binary(self, field: int) -> bool:
        values = self.layout.values[field]
        return self.fields[field].circular is None and bool(
            (np.isnan(values) | (values == 0) | (values == 1)).all()
        )

    def random(self, field: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, field])
