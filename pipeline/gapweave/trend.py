"""Series that only ever move one way, as meters, uptime and a battery's charge do."""

from typing import NamedTuple

import numpy as np

from gapweave.panel import Floats, Ints, Mask


class Moves(NamedTuple):
    """How often each entity's series rose, fell and stayed."""

    rises: Ints
    falls: Ints
    stays: Ints

    @classmethod
    def of(cls, values: Floats, entity: Ints, entities: int, lag: int | Ints = 1) -> "Moves":
        """`values` has no gap, and is in order of entity and time. Each is compared with the one `lag` on."""
        later = np.minimum(np.arange(len(values)) + lag, len(values))
        earlier = np.flatnonzero(np.append(entity, -1)[later] == entity)
        before, after = values[earlier], values[later[earlier]]
        kinds = (after > before, after < before, after == before)
        return cls(*(np.bincount(entity[earlier[kind]], minlength=entities) for kind in kinds))

    def pooled(self) -> "Moves":
        return Moves(*(counts.sum(keepdims=True) for counts in self))

    def one_way(self, fewest: int, resets: float) -> Mask:
        """Whether there were `fewest` moves, of which at most the share `resets` went against the rest."""
        moves = self.rises + self.falls
        return (moves >= fewest) & (np.minimum(self.rises, self.falls) <= resets * moves)
