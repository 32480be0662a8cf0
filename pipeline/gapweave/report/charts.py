"""The report's smaller charts."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gapweave.arrow import micros
from gapweave.health.recent import observed_values
from gapweave.panel import Field, Floats
from gapweave.regimes.model import RegimeModel
from gapweave.report.clusters import Key
from gapweave.report.series import draw_series
from gapweave.report.style import FILL, INK, MUTED, days, drawable, labels, margin, name_ticks
from gapweave.report.svg import HALF, WIDE, canvas

MOST_PROFILES = 12  # regimes, and fields


class Excerpt(NamedTuple):
    """A stretch of one series."""

    title: str
    field: Field
    rows: pa.Table
    since: int | None = None  # when its fault began


def titles(fields: Sequence[Field], units: Mapping[str, str | None], width: int) -> list[str]:
    """Each field's name and unit, in about `width` letters."""
    shown = [f" ({labels([unit], 10)[0]})" if (unit := units.get(field.name)) else "" for field in fields]
    names = labels([field.name for field in fields], width - max(map(len, shown), default=0) // 2)
    return [name + unit for name, unit in zip(names, shown, strict=True)]


def _grid(count: int, columns: int, height: float, between: float, left: float, apart: float) -> Figure:
    rows = -(-count // columns)
    figure = canvas(WIDE, rows * height + (rows - 1) * between, left=left, top=0.4)
    figure.subplots_adjust(hspace=between / height, wspace=apart)
    for place in range(count):
        figure.add_subplot(rows, columns, place + 1)
    return figure


def profiles(
    model: RegimeModel, sample: pa.Table, keys: Mapping[int, Key], units: Mapping[str, str | None]
) -> Figure:
    """Each regime's centre and usual range, in the fields that tell regimes apart best."""
    largest = np.sort(np.argsort(-model.shares, kind="stable")[: min(model.k, MOST_PROFILES)])
    apart = model.scaling.by_field(model.centre_features[largest].var(axis=0))
    telling = np.argsort(-apart, kind="stable")[
        : min(np.count_nonzero(apart > 1e-12) or len(apart), MOST_PROFILES)
    ]
    ids, centres = model.ids[largest].tolist(), model.centres[largest]
    values, regimes = drawable(observed_values(sample, model.fields)), micros(sample["cluster"])
    names, headings = [keys[regime].name for regime in ids], titles(model.fields, units, 22)
    figure = _grid(
        len(telling), min(4, max(len(telling), 2)), max(0.19 * len(ids), 0.35), 0.62, margin(names), 0.16
    )
    colours = [keys[regime].colour for regime in ids]
    for place, (axes, column) in enumerate(zip(figure.axes, telling, strict=True)):
        field = model.fields[column]
        for line, regime in enumerate(ids):
            own = values[(regimes == regime) & ~np.isnan(values[:, column]), column]
            if len(own) and not field.circular:
                axes.plot(
                    np.quantile(own, [0.1, 0.9]),
                    [line, line],
                    color=colours[line],
                    linewidth=6,
                    solid_capstyle="round",
                )
        axes.scatter(
            centres[:, column],
            range(len(ids)),
            22,
            "white" if not field.circular else colours,
            edgecolors=INK,
            linewidths=0.9,
            zorder=3,
        )
        axes.set(title=headings[column], ylim=(len(ids) - 0.4, -0.6))
        beside = names if place % 4 == 0 else []
        name_ticks(axes.yaxis, range(len(beside)), beside, color=INK)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.margins(x=0.08)
        axes.grid(axis="x")
        axes.spines["left"].set_visible(False)
    return figure


def excerpts(shown: Sequence[Excerpt], step: int) -> Figure:
    figure = _grid(len(shown), min(len(shown), 2), 1.45, 0.85, 0.65, 0.15)
    for axes, excerpt in zip(figure.axes, shown, strict=True):
        draw_series(axes, excerpt.rows, excerpt.field, step)
        axes.set_title(excerpt.title)
        axes.yaxis.set_major_locator(MaxNLocator(4))
        if excerpt.since is not None:
            axes.axvline(float(days(excerpt.since)), color=MUTED, linestyle="--", linewidth=1)
    return figure


def energy_curve(trace: Floats) -> Figure:
    figure = canvas(HALF, 2.1, left=0.8, bottom=0.5)
    axes = figure.subplots()
    axes.plot(
        np.arange(1, len(trace) + 1),
        trace,
        color=INK,
        linewidth=1.4,
        marker="o",
        markevery=[-1],
        markersize=4,
    )
    axes.set(xlabel="step", ylabel="energy")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.grid(axis="y")
    return figure


def backtest_errors(scores: Sequence[Mapping[str, Any]]) -> Figure:
    """Each field's errors as multiples of straight-line interpolation's."""
    figure = canvas(
        HALF,
        max(0.3 * len(scores), 0.8),
        left=margin([score["field"] for score in scores]),
        top=0.3,
        bottom=0.5,
    )
    axes, lines = figure.subplots(), np.arange(len(scores))
    ours, carried = (
        np.array(
            [score[key] / score["linear_error"] if score["linear_error"] else np.nan for score in scores],
            float,
        )
        for key in ("error", "last_value_error")
    )
    axes.barh(lines, ours, 0.55, color=FILL)
    axes.plot(np.minimum(carried, 3), lines, "D", color=MUTED, markersize=4.5, clip_on=False)
    axes.axvline(1, color=INK, linewidth=1.1)
    axes.text(1, 1.01, "straight line", transform=axes.get_xaxis_transform(), ha="center", va="bottom")
    name_ticks(axes.yaxis, lines, [score["field"] for score in scores], color=INK)
    widest = min(1.06 * float(np.nanmax([1.2, *ours, *carried])), 3)
    axes.set(
        xlim=(0, widest), ylim=(len(scores) - 0.4, -0.6), xlabel="error, as a multiple of a straight line's"
    )
    axes.grid(axis="x")
    return figure


def ranking(counts: Mapping[str, int], what: str) -> Figure:
    figure = canvas(HALF, max(0.26 * len(counts), 0.4), left=margin(list(counts)), right=0.5, bottom=0.3)
    axes, lines = figure.subplots(), np.arange(len(counts))
    axes.bar_label(axes.barh(lines, list(counts.values()), 0.6, color=MUTED), fmt="{:,.0f}", padding=3)
    name_ticks(axes.yaxis, lines, list(counts), color=INK)
    axes.set(ylim=(len(counts) - 0.4, -0.6), xticks=[], xlabel=what)
    axes.spines["bottom"].set_visible(False)
    return figure
