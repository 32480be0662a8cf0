"""Colours and lettering that all charts share."""

import unicodedata
from collections.abc import Iterable, Sequence
from os.path import commonprefix
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap, to_hex, to_rgb
from numpy.typing import ArrayLike

from gapweave.panel import Floats
from gapweave.text import one_line

INK, MUTED, RULE, GRID = "#1c2733", "#5b6876", "#d9dee4", "#eceff3"
FILL = "#d55e00"  # fills and gaps only; no regime takes it
GAP_SHADES = LinearSegmentedColormap.from_list("gaps", ["#e8edf2", "#f6c08e", FILL, "#5e2600"])
# Paul Tol's colour-blind safe "muted" scheme.
_REGIMES = ("#332288", "#88ccee", "#117733", "#ddcc77", "#cc6677", "#44aa99", "#882255", "#999933", "#aa4499")
_LABEL = 26
_TINTS = (0.0, 0.5, -0.45, 0.75)  # towards white or black, for regimes past the scheme's nine
# For ticks that are years, months, days, hours, minutes and seconds apart.
_DATE_FORMATS: dict[str, Any] = {
    "formats": ["%Y", "%b", "%b %d", "%H:%M", "%H:%M", "%H:%M:%S.%f"],
    "zero_formats": ["", "%Y", "%b %d", "%b %d", "%H:%M", "%H:%M:%S"],
    "offset_formats": ["", "%Y", "%Y", "%Y-%m-%d", "%Y-%m-%d", "%Y-%m-%d"],
}


def regime_colours(ids: Iterable[int]) -> dict[int, str]:
    """A colour for each id: its own place in the scheme if no older regime has it, else the next free one."""
    taken: set[int] = set()
    colours = {}
    for regime in sorted(set(ids)):
        lap = len(taken) // len(_REGIMES)
        places = (lap * len(_REGIMES) + (regime + step) % len(_REGIMES) for step in range(len(_REGIMES)))
        place = next(place for place in places if place not in taken)
        taken.add(place)
        base, tint = np.array(to_rgb(_REGIMES[place % len(_REGIMES)])), _TINTS[lap % len(_TINTS)]
        colours[regime] = to_hex(tuple(base + abs(tint) * ((tint > 0) - base)))
    return colours


def _width(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)


def labels(names: Sequence[str], width: int = _LABEL) -> list[str]:
    """Users' names, each on one line and cut to about `width` Latin letters, but still told apart."""
    texts = [one_line(name) for name in names]
    room = [(width - 1) * len(text) // max(_width(text), 1) // 2 for text in texts]
    short = [
        text if _width(text) <= width else f"{text[:half]}…{text[-half:]}"
        for text, half in zip(texts, room, strict=True)
    ]
    alike: dict[str, list[int]] = {}
    for place, text in enumerate(short):
        alike.setdefault(text, []).append(place)
    for places in alike.values():
        if len(distinct := list({texts[place] for place in places})) == 1:
            continue
        shared = len(commonprefix(distinct))  # noqa: RUF071 (these are not paths)
        for place in places:
            start = max(shared - room[place], 0)
            end = start + 2 * room[place] - 1
            short[place] = "…" * (start > 0) + texts[place][start:end] + "…" * (end < len(texts[place]))
    return short


def margin(names: Sequence[str]) -> float:
    """The inches that these names need beside an axis."""
    return max(0.2 + 0.078 * max(map(_width, labels(names)), default=0), 0.65)


def name_ticks(axis: Axis, places: ArrayLike, names: Sequence[str], **style: Any) -> None:
    axis.set_ticks(places, labels(names), parse_math=False, **style)
    axis.set_tick_params(length=0)


def days(microseconds: ArrayLike) -> Floats:
    """Times as matplotlib's date numbers."""
    times = np.asarray(microseconds, np.int64).astype("datetime64[us]")
    return np.asarray(dates.date2num(times))  # type: ignore[no-untyped-call]


def drawable(values: Floats) -> Floats:
    """matplotlib cannot place ticks near the largest float, which some loggers write for an error."""
    return np.clip(values, -1e300, 1e300)


def time_axis(axes: Axes, start: int, end: int) -> None:
    locator = dates.AutoDateLocator(tz="UTC", minticks=4, maxticks=9)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    formatter = dates.ConciseDateFormatter(locator, "UTC", **_DATE_FORMATS)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_formatter(formatter)
    axes.set_xlim(*days([start, end]))
