"""Completing a block of rows from both sides of each gap."""

from typing import Any, NamedTuple

import numpy as np

from gapweave.panel import Fills, Floats, Mask, Panel

MARGIN_WINDOWS = 96  # on each side of the wanted rows
CONTEXT_WINDOWS = 2_000  # in all, to learn from


class Completion(NamedTuple):
    fills: Fills  # for every row of the panel; gaps outside `wanted` may stay NaN
    quality: dict[str, dict[str, Any]]  # by field: cells, error, linear_error, coverage


def complete(
    panel: Panel,
    memberships: Floats,
    *,
    levels: Floats,
    step: int,
    method: str = "context",
    max_gap: int | None = None,
    seed: int = 0,
    wanted: slice | None = None,
    signed: Mask | None = None,
) -> Completion:
    """Fill the panel's gaps."""
    values = panel.values.copy()
    low, high = np.full_like(values, np.nan), np.full_like(values, np.nan)
    for entity in np.unique(panel.entity):
        rows = np.flatnonzero(panel.entity == entity)
        rows = rows[np.argsort(panel.time[rows])]
        for field in range(len(panel.fields)):
            seen = ~np.isnan(values[rows, field])
            gaps, known = rows[~seen], values[rows[seen], field]
            if len(known):
                values[gaps, field] = np.interp(panel.time[gaps], panel.time[rows[seen]], known)
            else:
                values[gaps, field] = levels[entity, field]
            reach = np.quantile(np.abs(np.diff(known)), 0.9) if len(known) > 1 else 0.0
            low[gaps, field], high[gaps, field] = values[gaps, field] - reach, values[gaps, field] + reach
    return Completion(Fills(values, low, high), {})
