from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapweave.errors import ConfigError
from gapweave.sources.units import conversion


def series(values):
    return [{"time": at, "v": value} for at, value in enumerate(values)]


def test_every_spelling_of_a_gap_is_the_same(feed):
    gaps = [
        None,
        float("nan"),
        "",
        " ",
        "NA",
        "n/a",
        "NaN",
        "null",
        -200,
        "-200.0",
        "MM",
        pd.NA,
        np.float32("nan"),
    ]
    taken = feed(missing=[-200, "MM"]).push(series([1, *gaps]))
    assert (taken.values("v"), taken.rejects) == ([1] + [None] * len(gaps), [])


def test_a_bad_cell_is_rejected_and_the_rest_of_its_record_kept(feed):
    source = feed(fields={"v": {"range": [0, 10]}})
    taken = source.push([{"time": 1, "v": value, "w": 1} for value in ("ERR", float("inf"), 11, "1e999", 10)])
    assert taken.cells == [{"w": 1}] * 4 + [{"v": 10, "w": 1}]
    assert [text for _, _, text, _ in taken.rejects] == ["ERR", "inf", "11", "1e999"]


def test_gaps_and_error_words_do_not_fix_a_kind(feed):
    source = feed()
    taken = source.push(*([record] for record in series([None, "NA", "ERR", "---", 2.5])))
    assert taken.values("v") == [None] * 4 + [2.5]
    assert (source.saved["numeric"], source.saved["text"]) == (["v"], [])
    assert feed().push([{"time": 1, "status": "error"}]).cells == [{"status": "error"}]


def test_a_kind_goes_by_most_of_the_first_values_and_then_stays(feed):
    assert feed().push(series(["warming up", 1, 2])).values("v") == [None, 1, 2]
    assert feed().push(series(["NW", "007", "N"]), series([5])).values("v") == ["NW", "007", "N", "5"]
    assert feed(fields={"v": {"kind": "text"}}).push(series(["007"])).values("v") == ["007"]


def test_colliding_names_keep_their_data(feed):
    record = {"ts": 1, "time": 2, "Cluster": 3, "T": 4, "t": 5, "T__state": 6, "_line": 7, "t_2": 8}
    taken = feed(time="ts").push([record])
    assert taken.cells == [
        {"time_2": 2, "Cluster_2": 3, "T": 4, "t_2": 5, "T__state_2": 6, "_line_2": 7, "t_2_2": 8}
    ]
    assert len(taken.notices) == 6
    with pytest.raises(ConfigError, match="stage_2"):
        feed(fields={"stage": {"unit": "m"}}).push([])


@pytest.mark.parametrize(
    ("values", "gaps"),
    [
        ([21, -9999, 22], [1]),
        ([-200, 13.6, 11.9], [0]),
        ([20, 30, 999], [2]),
        ([1013, 999, 1001], []),
        ([999, 1013], []),
        ([-85, -99, -90], []),
        ([10] * 200 + [1e9, 9999], [201]),
        ([10] * 200 + [600, 700, 800, 999], []),
        ([-9999], [0]),
        ([20, 99, 255], []),
    ],
)
def test_an_undeclared_marker_is_a_gap_only_far_outside_the_rest(feed, values, gaps):
    taken = feed().push(series(values))
    assert taken.values("v") == [None if at in gaps else value for at, value in enumerate(values)]
    assert [line - 1 for line, *_ in taken.rejects] == gaps
    assert [("`missing`" in notice, "`real`" in notice) for notice in taken.notices] == [(True, True)] * len(
        gaps
    )


def test_a_marker_is_judged_before_conversion_and_can_be_declared_real(feed):
    settings = {"columns": {"v": {"unit": "F"}}, "fields": {"v": {"unit": "C"}}}
    assert feed(**settings).push(series([32, -9999])).values("v") == [0, None]
    assert feed(real=[999]).push(series([20, 999])).values("v") == [20, 999]


@given(
    st.lists(st.sampled_from([999, -200, 9999, 5, 600, -150, 7e3, None, "ERR"]), max_size=25),
    st.integers(1, 7),
)
def test_cells_do_not_depend_on_the_cut_once_a_field_has_its_first_values(feed, values, size):
    first, rest = series([1] * 100), series(values)
    whole = feed().push(first + rest)
    cut = feed().push(first, *(rest[at : at + size] for at in range(0, len(rest), size)))
    assert whole.rows == cut.rows


@pytest.mark.parametrize(
    ("value", "given", "wanted", "right"),
    [
        (212, "F", "C", 100), (0, "°C", "K", 273.15), (1013, "mb", "Pa", 101_300), (50, "%RH", "/", 0.5),
        (2_000, "ug/m3", "mg/m³", 2), (1, "µg m-3", "ug/m3", 1), (1_500, "ppb", "ppm", 1.5),
        (36, "km/h", "m/s", 10), (1, "kt", "km/h", 1.852), (60, "dBA", "dBA", 60), (1, "in", "mm", 25.4),
    ],
)  # fmt: skip
def test_units_as_sensors_spell_them(value, given, wanted, right):
    scale, offset, divisor = conversion(given, wanted)
    assert (value * scale + offset) / divisor == right


@pytest.mark.parametrize(
    ("given", "wanted"), [("ppb", "ug/m3"), ("furlongz", "m"), ("dBm", "mW"), ("9**9**9", "m")]
)
def test_a_conversion_that_cannot_be_made_is_a_config_error(feed, given, wanted):
    with pytest.raises(ConfigError, match="`unit` of the column 'v'"):
        feed(columns={"v": {"unit": given}}, fields={"v": {"unit": wanted}}).push([])


def test_a_declared_unit_may_follow_the_number_and_no_other_may(feed):
    taken = feed(columns={"v": {"unit": "°C"}}).push(series(["21.5 °C", "22°C", 23, "70 °F"]))
    assert (taken.values("v"), len(taken.rejects)) == ([21.5, 22, 23, None], 1)


def test_frames_give_what_dicts_give(feed):
    times = [datetime(2024, 5, 1, hour, tzinfo=UTC) for hour in range(3)]
    columns = {
        "time": times,
        "id": ["007", "b", None],
        "v": [0.1, None, 3.0],
        "on": [True, False, None],
        "w": ["N", None, "S"],
    }
    dicts = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    right = feed(entity="id").push(dicts)
    assert right.cells == [{"v": 0.1, "on": 1, "w": "N"}, {"on": 0}]
    frame = pd.DataFrame(columns)
    frames = (
        pa.table(columns),
        pl.DataFrame(columns),
        pl.DataFrame(columns).cast({"id": pl.Categorical}),
        frame,
    )
    for data in (
        *frames,
        frame.set_index("time"),
        frame.set_index("time").rename_axis(None),
        frame.to_dict("records"),
    ):
        taken = feed(entity="id").push(data)
        assert (taken.rows, len(taken.rejects)) == (right.rows, 1)


def test_a_frame_that_mixes_numbers_and_words(feed):
    taken = feed().push(pd.DataFrame({"time": [1.5, 2, 3], "v": [1, "ERR", 2.5]}))
    assert (taken.values("v"), taken.times[0]) == ([1, None, 2.5], "1970-01-01T00:00:01.500000")


def test_whatever_is_pushed_gives_one_record(feed):
    loop = {"time": 1}
    loop["self"] = loop
    odd = {"time": np.int64(1), 7: Decimal("1.5"), "big": 2**70, "xy": np.array([1.0, 2.0]), "raw": b"ok"}
    taken = feed().push([odd, [{"time": 1}] * 2, None, loop, {"time": 1, "v": "\ud800"}])
    assert taken.cells == [{"7": 1.5, "big": 2.0**70, "xy.0": 1, "xy.1": 2, "raw": "ok"}]
    assert [line for line, *_ in taken.rejects] == [2, 3, 4, 5]


def test_a_pushed_record_gets_the_time_of_arrival_only_if_no_time_is_configured(feed):
    assert feed().push([{"v": 1}]).times == ["2024-05-01T00:00:00"]
    assert "no time" in feed(time="ts").push([{"v": 1}]).rejects[0][3]


def test_messages_of_every_kind(feed):
    payloads = [
        b'{\n"time": 60, "t": 1}',
        b"21.5",
        b"air t=2\nair t=3 120",
        b'[{"n":"t","v":4}]',
        b"",
        b"{",
        b"\xff",
    ]
    taken = feed(entity="site", ignore=["measurement"]).messages(payloads, site=list("abcdefg"))
    now = "2024-05-01T00:00:00"
    assert taken.rows == [
        ("a", "1970-01-01T00:01:00", {"t": 1}),
        ("b", now, {"value": 21.5}),
        ("c", now, {"t": 2}),
        ("c", "1970-01-01T00:02:00", {"t": 3}),
        ("d", now, {"t": 4}),
    ]
    assert [(line, text) for line, _, text, _ in taken.rejects] == [(5, ""), (6, "{"), (7, "\\xff")]


def test_a_marker_in_single_precision(feed):
    frame = pa.table({"time": [1, 2, 3], "v": pa.array([1.5, -999.9, 2.5], pa.float32())})
    assert feed(time="time").push(frame).values("v") == [1.5, None, 2.5]


def test_a_long_layout_with_a_column_of_units(read):
    text = "time,m,x,u\n1,temp,20,degC\n1,rh,50,%\n2,temp,212,F\n3,temp,21,\n"
    taken = read(text, metric="m", value="x", unit="u")
    assert taken.cells == [{"temp": 20}, {"rh": 50}, {"temp": 100}, {"temp": 21}]


def test_keys_of_a_message_with_no_value_belong_to_its_topics_field(feed):
    payloads = [b'{"time":1,"x":1}', b'{"time":1,"x":2}', b'{"time":1,"value":3,"battery":4}']
    taken = feed(time="time", metric="field", value="value").messages(payloads, field=["acc", "gyro", "temp"])
    assert taken.cells == [{"acc.x": 1}, {"gyro.x": 2}, {"temp": 3, "battery": 4}]
