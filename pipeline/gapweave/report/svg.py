"""Figures as SVG inside the page. Text stays text, so the browser's fonts draw any script."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.style
from markupsafe import Markup
from matplotlib.figure import Figure

from gapweave.report.style import GRID, INK, MUTED, RULE

WIDE, HALF = 11.0, 5.3  # inches
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gapweave",
    "text.parse_math": False,
    "text.color": INK,
    "font.size": 9,
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-3, 6),
    "axes.axisbelow": True,
    "grid.color": GRID,
    "xtick.color": RULE,
    "ytick.color": RULE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "image.interpolation": "none",
}


@contextmanager
def page_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # matplotlib's font only measures the text; the browser draws it.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def canvas(
    width: float,
    height: float,
    *,
    left: float = 0.6,
    right: float = 0.2,
    top: float = 0.1,
    bottom: float = 0.45,
) -> Figure:
    """A figure whose inside and margins are in inches. Set margins line charts up, and are quick."""
    whole = height + top + bottom
    figure = Figure((width, whole))
    figure.subplots_adjust(left / width, bottom / whole, 1 - right / width, 1 - top / whole)
    return figure


def inline(figure: Figure) -> Markup:
    text = io.StringIO()
    unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(text, format="svg", dpi=170, transparent=True, metadata=unsigned)
    document = text.getvalue()
    return Markup(document[document.index("<svg") :])  # matplotlib has escaped the text in it
