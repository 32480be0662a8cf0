"""What values a field can take: its range, its sign, and whether it wraps around."""

from typing import NamedTuple

import numpy as np

from gapweave.panel import Field, Floats


class Domain(NamedTuple):
    low: float | Floats  # one for all values, or one for each
    high: float | Floats
    period: float | None

    @classmethod
    def of(cls, field: Field, signed: bool) -> "Domain":
        """With no declared range, a field that was never negative stays so."""
        if field.range:
            return cls(*field.range, field.circular)
        if field.circular:
            start = -field.circular / 2 if signed else 0.0
            return cls(start, start + field.circular, field.circular)
        return cls(-np.inf if signed else 0.0, np.inf, None)

    def difference(self, values: Floats, origin: Floats) -> Floats:
        """`values - origin`, the short way round on a circle."""
        if self.period is None:
            return values - origin
        return (values - origin + self.period / 2) % self.period - self.period / 2

    def between(self, left: Floats, right: Floats, share: Floats) -> Floats:
        """Plain interpolation."""
        return self.confine(left + share * self.difference(right, left))

    def confine(self, values: Floats) -> Floats:
        if self.period is not None:
            # Twice, because a tiny negative number wraps to the period itself.
            start = np.minimum(self.low, (self.low + self.high - self.period) / 2)
            values = start + (values - start) % self.period % self.period
        return np.minimum(np.maximum(values, self.low), self.high)

    def interval(self, fills: Floats, reach: Floats) -> tuple[Floats, Floats]:
        """The bounds this far from `fills`. On a circle they are not wrapped, so they stay in order."""
        if self.period is None:
            return np.maximum(fills - reach, self.low), np.minimum(fills + reach, self.high)
        return fills - np.minimum(reach, self.period / 2), fills + np.minimum(reach, self.period / 2)

    def covers(self, fills: Floats, low: Floats, high: Floats, truth: Floats) -> float:
        """The share of true values inside their intervals."""
        nearest = truth if self.period is None else fills + self.difference(truth, fills)
        return float(np.mean((low <= nearest) & (nearest <= high)))
