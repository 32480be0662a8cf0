import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import linkage
from sklearn.metrics import silhouette_score

import gapweave as gw
from gapweave.errors import InputError
from gapweave.report.style import FILL, days

LABELS = np.repeat([0, 1, 2], 40)
ROWS = np.random.default_rng(0).normal(size=(120, 4)) + 8 * LABELS[:, None]


def axes():
    return Figure().subplots()


def marks(ax):
    return {artist.get_label(): artist for artist in [*ax.lines, *ax.collections]}


@pytest.mark.parametrize("length", [20, 100], ids=["filled rows", "no rows"])
@pytest.mark.parametrize("settle", [True, False], ids=["settled", "live"])
def test_an_outage_is_never_drawn_as_if_measured(pushed, length, settle):
    whole = np.sin(np.arange(250) / 9)
    series = whole.copy()
    series[50 : 50 + length] = np.nan
    store = pushed({"a": {"t": series}, "b": {"t": whole}}, settle=settle).parent / "store"
    rows = gw.read(store, entities="a").to_pandas()
    for data in (store, gw.read(store)):
        drawn = marks(gw.plot_series(data, "t", "a", ax=axes()))
        at, measured = drawn["measured"].get_data()
        assert measured[~np.isnan(measured)].tolist() == rows.t[rows.t__state == "observed"].tolist()
        joined = ~np.isnan(np.diff(measured))
        assert np.diff(at)[joined] * 1_440 == pytest.approx(1)
        at, filled = drawn["filled"].get_data()
        gaps = rows.time[rows.t__state == "imputed"].astype("int64")
        assert at[~np.isnan(filled)].tolist() == days(gaps).tolist()
        assert drawn["filled"].get_color() == FILL != drawn["measured"].get_color()


def test_a_frame_from_impute_is_drawn_with_its_intervals():
    values = np.sin(np.arange(200) / 9)
    values[90:95] = np.nan
    frame = pd.DataFrame({"time": pd.date_range("2025-01-01", periods=200, freq="h"), "$a_$": values})
    filled = gw.impute(frame, time="time", entity=None)
    ax = gw.plot_series(filled, "$a_$", start="2025-01-04", end="2025-01-06", ax=axes())
    assert len(marks(ax)["measured"].get_xdata()) == 48
    (band,) = marks(ax)["90% interval"].get_paths()
    assert (band.vertices[:, 1].min(), band.vertices[:, 1].max()) == (
        filled["$a_$__lo"].min(),
        filled["$a_$__hi"].max(),
    )
    ax.figure.draw_without_rendering()  # as mathematics, the name would not parse


def test_the_silhouette_marks_its_mean():
    names = np.array(["$a_$", "b", "c"])[LABELS]
    ax = gw.plot_silhouette(ROWS, names, ax=axes())
    assert ax.lines[0].get_xdata()[0] == pytest.approx(silhouette_score(ROWS, LABELS), abs=1e-4)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["$a_$", "b", "c"]
    ax.figure.draw_without_rendering()


@pytest.mark.parametrize("given", ["rows", "matrix", "model", "summary"])
def test_the_dendrogram_shows_the_tree_and_every_row(given):
    matrix = linkage(ROWS, "ward")
    data = {"rows": ROWS, "matrix": matrix}.get(given)
    if data is None:
        data = gw.Agglomerative(3, max_leaves=60 if given == "summary" else 500).fit(ROWS)
    ax = gw.plot_dendrogram(data, LABELS, ax=axes())
    assert max(max(line.get_ydata()) for line in ax.lines) == pytest.approx(matrix[-1, 2], rel=0.2)
    assert sum(int(tick.get_text()) for tick in ax.get_xticklabels()) == len(ROWS)
    assert len(ax.patches) == 30  # no branch mixes labels
    assert len({patch.get_facecolor() for patch in ax.patches}) == 3


def test_a_stores_plots_share_their_colours(fleet):
    store = fleet[0].parent / "store"
    plots = gw.plot_silhouette(store, ax=axes()), gw.plot_dendrogram(store, ax=axes())
    one, other = ({to_hex(patch.get_facecolor()) for patch in ax.patches} for ax in plots)
    assert one == other
    assert len(one) == len(gw.read(store)["cluster"].unique())


def test_mistakes_are_named(fleet):
    store = fleet[0].parent / "store"
    for call, message in [
        (lambda: gw.plot_series(store, "tmp", "unit-1"), "no numeric field 'tmp'.*temp"),
        (lambda: gw.plot_series(store, "temp"), "8 entities.*entity="),
        (lambda: gw.plot_series(store, "temp", "nobody"), "No row has entity='nobody'"),
        (lambda: gw.plot_silhouette(ROWS), "need `labels`"),
        (lambda: gw.plot_silhouette(ROWS, LABELS * 0), "2 or more"),
        (lambda: gw.plot_dendrogram(ROWS, LABELS[:5]), "one label for each"),
        (lambda: gw.plot_dendrogram(gw.Agglomerative(2)), "fit"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
