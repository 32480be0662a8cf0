"""Keeping spikes out of what regimes are fitted to. Enough of them would pass for a regime of their own."""

import numpy as np

from gapweave.panel import Floats, Ints

_FEWEST_READINGS = 100
_TAIL = 0.002  # of lasting values, left out of their range: two spikes in a row are one
_BEYOND = 0.5  # of that range


def without_spikes(values: Floats, entity: Ints, time: Ints) -> Floats:
    """The values, with a gap where one field, for one row only, is far outside its lasting range."""
    order = np.lexsort((time, entity))
    ordered = values[order].T
    outside, spikes = np.zeros(len(values), np.int64), []
    for field, column in enumerate(ordered):
        rows = np.flatnonzero(~np.isnan(column))
        if len(rows) < _FEWEST_READINGS:
            continue
        seen = column[rows]
        before, here, after = seen[:-2], seen[1:-1], seen[2:]
        lasting = np.clip(here, np.minimum(before, after), np.maximum(before, after))
        tail = round(_TAIL * len(lasting))
        low, high = np.sort(lasting)[[tail, -1 - tail]]
        margin = _BEYOND * high - _BEYOND * low
        if not (margin > 0 and (far := (seen < low - margin) | (seen > high + margin)).any()):
            continue
        far = np.r_[False, far, False]
        outside[rows[far[1:-1]]] += 1
        spikes.append((field, rows[far[1:-1] & ~far[:-2] & ~far[2:]]))
    kept = values.copy()
    for field, rows in spikes:
        kept[order[rows[outside[rows] == 1]], field] = np.nan
    return kept
