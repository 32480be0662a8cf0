"""Filling rows as they close, from the past and the present window only."""

import numpy as np

from gapweave.panel import Arrays, Fills, Floats, Panel


def fit_live_model(panel: Panel, memberships: Floats, *, step: int, seed: int = 0) -> Arrays:
    """What `LiveFiller` needs to fill these entities' fields."""
    return {"entities": np.array(panel.entities, dtype=str)}


class LiveFiller:
    def __init__(self, step: int, max_gap: int | None = None) -> None:
        self._last = np.empty((0, 0))

    def fill(self, panel: Panel) -> Fills:
        last = np.full((len(panel.entities), len(panel.fields)), np.nan)
        last[: self._last.shape[0], : self._last.shape[1]] = self._last
        values = panel.values.copy()
        for rows in np.split(np.arange(len(panel)), np.flatnonzero(np.diff(panel.time)) + 1):
            entities = panel.entity[rows]
            values[rows] = last[entities] = np.where(np.isnan(values[rows]), last[entities], values[rows])
        self._last = last
        filled = np.where(np.isnan(panel.values), values, np.nan)
        return Fills(values, filled, filled.copy())

    def adopt(self, models: list[Arrays]) -> None:
        """Fill with these models from now on."""

    def snapshot(self) -> Arrays:
        return {"last": self._last.copy()}

    def restore(self, arrays: Arrays) -> None:
        self._last = arrays["last"].copy()
