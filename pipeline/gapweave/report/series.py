"""One series, with its fills set apart from its measurements."""

import numpy as np
import pyarrow as pa
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from gapweave.arrow import among, micros
from gapweave.columns import HIGH, LOW, STATE
from gapweave.health.recent import IMPUTED_ONLY, OBSERVED_ONLY
from gapweave.panel import Field, Floats
from gapweave.report.style import FILL, GRID, INK, days, drawable, time_axis

_VECTOR_POINTS = 400  # more are drawn as pixels


def draw_series(axes: Axes, rows: pa.Table, field: Field, step: int) -> list[Artist]:
    """Draw one entity's rows, which are in order of time, and give the marks for a legend.

    The solid line joins measurements of neighbouring windows only, so it never crosses a gap.
    """
    time = micros(rows["time"])
    # A stretch with no rows becomes one empty cell, at which every line breaks.
    breaks = np.flatnonzero(np.diff(time) > 1.5 * step) + 1

    def cells(suffix: str, state: frozenset[str]) -> Floats:
        kept = np.where(among(rows[field.name + STATE], state), rows[field.name + suffix].to_numpy(), np.nan)
        return np.insert(drawable(kept), breaks, np.nan)

    measured, filled = cells("", OBSERVED_ONLY), cells("", IMPUTED_ONLY)
    low, high = cells(LOW, IMPUTED_ONLY), cells(HIGH, IMPUTED_ONLY)
    time = np.insert(time, breaks, time[breaks - 1] + step)
    at, sides = days(time), days(np.column_stack([time - step // 2, time + step // 2]).ravel())
    dense = len(time) > _VECTOR_POINTS
    band = axes.fill_between(sides, low.repeat(2), high.repeat(2), color=FILL, alpha=0.2, linewidth=0)
    band.set(label="90% interval", rasterized=dense)
    (fills,) = axes.plot(at, filled, color=FILL, marker="o", markersize=2 if dense else 3.2, linestyle="none")
    fills.set(
        markerfacecolor="white", markeredgewidth=0.6 if dense else 0.9, label="filled", rasterized=dense
    )
    (readings,) = axes.plot(at, measured, color=INK, marker="o", markersize=1.4 if dense else 2.4)
    readings.set(
        linewidth=0 if field.circular else 0.6 if dense else 1,
        markeredgewidth=0,
        label="measured",
        rasterized=dense,
    )
    time_axis(axes, time[0] - step, time[-1] + step)
    axes.grid(axis="y", color=GRID)
    return [readings, fills, band]
