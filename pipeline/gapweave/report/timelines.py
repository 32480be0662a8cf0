"""The charts that span the whole store. They share one time axis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from gapweave.report.clusters import Key
from gapweave.report.style import GAP_SHADES, INK, days, margin, name_ticks, time_axis
from gapweave.report.survey import Survey
from gapweave.report.svg import WIDE, canvas

_MOST_FIELDS = 30
_LINE, _BETWEEN = 0.2, 0.42  # inches


def _panels(survey: Survey, heights: Mapping[str, float]) -> tuple[Figure, list[Axes]]:
    """A panel for each title, one above the other."""
    inside = sum(heights.values())
    left = margin([*survey.shown, *(field.name for field in survey.fields)])
    figure = canvas(WIDE, inside + _BETWEEN * (len(heights) - 1), left=left, top=0.28)
    spacing = {"hspace": _BETWEEN * len(heights) / inside, "height_ratios": list(heights.values())}
    panels = list(figure.subplots(len(heights), sharex=True, squeeze=False, gridspec_kw=spacing)[:, 0])
    for axes, title in zip(panels, heights, strict=True):
        axes.set_title(title)
    time_axis(panels[-1], survey.bins.start, survey.bins.end)
    return figure, panels


def _strips(axes: Axes, survey: Survey, colours: NDArray[Any], names: Sequence[str]) -> None:
    """A coloured line for each name, with a pixel for each bin."""
    start, _, width = survey.bins
    left, right = days([start, start + width * colours.shape[1]])
    axes.imshow(colours, extent=(left, right, len(names), 0), aspect="auto")
    axes.hlines(np.arange(len(names) + 1), left, right, color="white", linewidth=1.8)
    name_ticks(axes.yaxis, np.arange(len(names)) + 0.5, names, color=INK)
    axes.spines[:].set_visible(False)


def _height(names: Sequence[str]) -> float:
    return max(_LINE * len(names), 0.32)


def regimes_over_time(survey: Survey, keys: Mapping[int, Key]) -> Figure:
    figure, (fleet, entities) = _panels(
        survey, {"Share of all rows": 1.1, "Commonest regime, by entity": _height(survey.shown)}
    )
    ids = sorted(survey.regimes_by_line)
    rows = np.array([survey.regimes_by_line[regime] for regime in ids])
    palette = np.array([to_rgba(keys[regime].colour) for regime in ids])
    totals = rows.sum(axis=1)
    tops = totals.cumsum(axis=0) / np.maximum(totals.sum(axis=0), 1)
    edges = days(survey.bins.edges)
    for top, colour in zip(tops[::-1], palette[::-1], strict=True):
        fleet.stairs(top, edges, fill=True, color=colour, rasterized=True, antialiased=False)
    fleet.set(ylim=(0, 1), yticks=[0, 0.5, 1])
    fleet.yaxis.set_major_formatter(PercentFormatter(1))
    _strips(
        entities,
        survey,
        palette[rows.argmax(axis=0)[:-1]] * (rows.sum(axis=0) > 0)[:-1, :, None],
        survey.shown,
    )
    return figure


def gap_map(survey: Survey) -> Figure:
    by_entity, by_field = survey.unmeasured()
    worst = np.sort(np.argsort(-np.nansum(by_field, axis=1), kind="stable")[:_MOST_FIELDS])
    fields = [survey.fields[index].name for index in worst]
    title = "By field" if len(worst) == len(by_field) else f"The {len(worst)} fields with the most gaps"
    figure, panels = _panels(survey, {"By entity": _height(survey.shown), title: _height(fields)})
    for axes, shares, names in zip(panels, (by_entity, by_field[worst]), (survey.shown, fields), strict=True):
        _strips(axes, survey, GAP_SHADES(shares), names)
    return figure


def outliers_over_time(survey: Survey) -> Figure:
    figure, (axes,) = _panels(survey, {"Outlier rows": 1.2})
    axes.stairs(survey.outliers_by_bin, days(survey.bins.edges), fill=True, color=INK)
    axes.set_ylim(0, 1.05 * max(survey.outliers_by_bin.max(), 1))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.grid(axis="y")
    return figure
