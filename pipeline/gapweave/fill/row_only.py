"""The paper's completion from regime centres, and the conditional one. Both look at one row only."""

import numpy as np

from gapweave.cluster.drivers.fuzzy import FuzzyModel, fit_fuzzy
from gapweave.fill.block import Block
from gapweave.fill.channels import fold, unfold_all
from gapweave.fill.layout import Sides
from gapweave.panel import Floats, Mask
from gapweave.threads import thread_map

_FUZZINESS = 1.5
_SAMPLE = 20_000  # rows that covariances are fitted to


class RowOnly:
    def __init__(self, block: Block, *, conditional: bool) -> None:
        self._block = block
        values = unfold_all(block.fields, np.where(block.channels.usable, block.layout.values, np.nan).T)
        seen, known = ~np.isnan(values), np.nan_to_num(values)
        counts = np.maximum(seen.sum(axis=0), 1)
        self._centre = known.sum(axis=0) / counts
        spread = np.sqrt(np.nansum((values - self._centre) ** 2, axis=0) / counts)
        self._spread = np.where(spread > 0, spread, 1.0)
        scores = np.ascontiguousarray((values - self._centre) / self._spread)
        weights = block.memberships**_FUZZINESS
        centres = weights.T @ np.nan_to_num(scores) / (weights.T @ seen + 1e-9)
        model = FuzzyModel(centres, _FUZZINESS, block.memberships.mean(axis=0))
        if conditional:
            rows = scores[seen.any(axis=1)]
            sample = np.ascontiguousarray(rows[:: 1 + len(rows) // _SAMPLE])
            model = fit_fuzzy(
                sample, centres, method="ocs", m=_FUZZINESS, covariance="full", max_iter=30
            ).model

        def completed(hold: int) -> Floats:
            hides = np.array([block.hides(hold, field) for field in block.channels.field]).T
            return np.nan_to_num(
                model.complete(np.ascontiguousarray(np.where(hides, np.nan, scores))).completed
            )

        self._completed = thread_map(completed, range(block.passes + 1))

    def estimate(self, field: int, passes: list[Sides], checking: Mask) -> tuple[Floats, Floats]:
        channels = np.array(self._block.channels.of_field[field])
        pairs = zip(self._completed, passes, strict=True)
        scores = np.concatenate([completed[np.ix_(sides.cells, channels)] for completed, sides in pairs])
        spread = np.broadcast_to(self._spread[channels], scores.shape)
        return fold(self._block.fields[field], (scores * spread + self._centre[channels]).T, spread.T)
