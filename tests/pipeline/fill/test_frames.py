import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gapweave as gw
from gapweave.errors import InputError

COLUMNS = ["time", "v", "v__state", "v__lo", "v__hi", "note"]
ROWS = {"time": [3, 1, 2, 4], "v": [30, 10, None, 40], "note": ["c", "a", None, "d"]}


@pytest.mark.parametrize("make", [pa.table, pa.record_batch, pd.DataFrame, pl.DataFrame])
def test_the_same_kind_of_frame_comes_back_in_the_same_order(make):
    filled = gw.impute(frame := make(ROWS))
    assert type(filled) is type(frame)
    table = pa.table(filled)
    assert table.column_names == COLUMNS
    assert table["v"].to_pylist() == [30, 10, 20, 40]
    assert table["v__state"].to_pylist() == ["observed", "observed", "imputed", "observed"]
    assert table["note"].to_pylist() == ROWS["note"]


@pytest.mark.parametrize(
    "times",
    [
        ["2024-01-01 00:00", "2024-01-01 01:00", "2024-01-01 04:00"],
        ["2024-01-01T00:00Z", "2024-01-01T03:00+02:00", "2024-01-01T04:00Z"],
        pa.array([0, 1, 4], pa.date32()),
        pa.array([0, 1_001, 4_002], pa.timestamp("ns")),
        pa.array([0, 1, 4], pa.duration("s")),
        [1.7e9, 1.7e9 + 0.25, 1.7e9 + 1],
        [1_700_000_000_000_000_000 + step * 10**9 for step in (0, 1, 4)],
    ],
)
def test_times_in_any_usual_form(times):
    assert gw.impute(pa.table({"time": times, "v": [0, None, 8]}))["v"][1].as_py() == pytest.approx(2)


def test_a_pandas_index_may_hold_the_keys_and_is_kept():
    frame = pd.DataFrame({0: [1, None, 3], 1: [4.0, 5, 6]}, pd.date_range("2024", periods=3))
    filled = gw.impute(frame)
    assert filled.index.equals(frame.index) and list(filled[0]) == [1, 2, 3] and "1__state" in filled
    keyed = frame.assign(site=7).set_index("site", append=True).rename_axis(["at", "site"])
    assert list(gw.impute(keyed, time="at", entity="site")[0]) == [1, 2, 3]


def test_flags_stay_flags_and_large_ids_stay_exact():
    filled = gw.impute(pa.table({"time": [1, 2, 3], "on": [True, None, True], "id": [2**62 + 1, None, 3]}))
    assert filled["on"].to_pylist() == [True] * 3
    assert filled["id"].to_pylist() == [2**62 + 1, None, 3]


def test_infinities_and_values_out_of_range_are_gaps():
    frame = pa.table({"time": range(5), "v": [1, np.inf, 3, 900, 5]})
    assert gw.impute(frame, fields={"v": {"range": (0, 10)}})["v"].to_pylist() == [1, 2, 3, 4, 5]


def test_a_repeated_row_keeps_its_own_values_and_lends_them():
    frame = pa.table({"time": [1, 2, 2, 3], "v": [1, None, 7, 3], "w": [1, 2, None, 3]})
    filled = gw.impute(frame)
    assert (filled["v"].to_pylist(), filled["w"].to_pylist()) == ([1, 7, 7, 3], [1, 2, 2, 3])


def test_an_earlier_fill_never_passes_as_a_measurement(fleet, holes):
    once = gw.impute(holes(fleet(1, 50)))
    pd.testing.assert_frame_equal(gw.impute(once), once)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (ROWS, {"time": "when"}, "no column 'when'.*time, v, note"),
        (ROWS, {"entity": "site"}, "no column 'site'"),
        (ROWS, {"entity": "note"}, "'note' is empty in 1 of the rows, first in row 3"),
        (ROWS | {"time": [1, None, 2, 3]}, {}, "Every row needs a time"),
        (ROWS | {"time": list("wxyz")}, {}, "ISO 8601.*'[w-z]'"),
        (ROWS | {"time": [1, 1, 2, 2], "v": [1, 2, 3, 4]}, {}, "2 rows repeat.*Set `entity`"),
        (ROWS | {"v__lo": list("wxyz")}, {}, "'v__lo' has a name that the result needs"),
        (ROWS, {"fields": {"w": {}}}, "names 'w'.*: v"),
        (ROWS, {"fields": {"v": {"range": (2, 1)}}}, r"fields\['v'\]"),
        (ROWS, {"fields": {"v": (0, 1)}}, r"fields\['v'\]"),
        (ROWS, {"method": "mean"}, "context, conditional, centres"),
        (ROWS, {"max_gap": "long"}, "should be a duration"),
        (ROWS, {"regimes": 0}, "from 1 up"),
    ],
)
def test_bad_input_names_the_cause(frame, options, message):
    with pytest.raises(InputError, match=message):
        gw.impute(pa.table(frame), **options)


@pytest.mark.parametrize("thing", [np.zeros((3, 2)), pd.Series([1.0]), [{"time": 1}]])
def test_what_is_no_frame_is_refused(thing):
    with pytest.raises(InputError, match="Arrow table"):
        gw.impute(thing)
