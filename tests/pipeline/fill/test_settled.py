import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gapweave as gw
from gapweave.fill.related import MOST_PARTNERS
from gapweave.fill.settled import complete
from oracles import fill as oracle

HOUR = 3_600_000_000


def settle(panel, levels=None, **options):
    levels = np.zeros((len(panel.entities), len(panel.fields))) if levels is None else levels
    return complete(panel, np.ones((len(panel), 1)), levels=levels, step=HOUR, **options)


def test_related_series_make_fills_far_better_than_lines_and_intervals_hold(fleet, holes, judge, line_error):
    truth = fleet(windows=800)
    filled = gw.impute(gappy := holes(truth))
    for field in "ab":
        error, coverage = judge(filled, truth, field)
        assert error < line_error(gappy, truth, field) / 3
        assert 0.84 <= coverage <= 0.97


def test_a_whole_entity_outage_is_filled_from_the_entities_that_move_with_it(fleet, judge, line_error):
    truth = fleet(entities=4, windows=600)
    gappy = truth.copy()
    gappy.loc[(gappy["entity"] == "n001") & (gappy.index // 4 % 150).isin(range(60, 84)), ["a", "b"]] = np.nan
    assert judge(gw.impute(gappy), truth, "a")[0] < line_error(gappy, truth, "a") / 2


def test_partners_are_found_in_a_large_fleet_whose_clocks_differ(fleet, holes, judge, line_error):
    pairs = [
        fleet(2, 200, seed).assign(entity=np.tile([f"a{seed}", f"z{seed}"], 200))
        for seed in range(2 * MOST_PARTNERS)
    ]
    truth = pd.concat(pairs, ignore_index=True).drop(columns="b")
    truth["time"] += pd.to_timedelta(np.random.default_rng(0).integers(60, size=len(truth)), "s")
    gappy = holes(truth)
    assert judge(gw.impute(gappy), truth, "a")[0] < line_error(gappy, truth, "a") / 1.6


def test_a_cycle_is_carried_across_a_gap_longer_than_it(fleet, judge, line_error):
    truth = fleet(1, 1_500).drop(columns="b")
    random = np.random.default_rng(0)
    truth["a"] = np.sin(truth.index * 2 * np.pi / 37) ** 3 + random.normal(0, 0.03, len(truth))
    gappy = truth.assign(a=truth["a"].mask((truth.index % 400).isin(range(200, 245))))
    assert judge(gw.impute(gappy), truth, "a")[0] < line_error(gappy, truth, "a") / 4


def test_a_series_that_lines_fill_best_gets_lines_on_uneven_steps(fleet, holes):
    truth = fleet()
    seconds = np.cumsum(np.random.default_rng(0).integers(1, 600, len(truth)))
    truth["time"] = pd.to_datetime(seconds, unit="s")
    truth.loc[truth["entity"] == "n002", "a"] = seconds[2::3] / 1_000
    filled, own = gw.impute(gappy := holes(truth)), truth["entity"] == "n002"
    expected = oracle.interpolate(gappy["a"][own].to_numpy(), seconds[own])
    assert filled["a"][own].to_numpy() == pytest.approx(expected, rel=1e-12)


def test_a_slow_field_is_filled_between_its_reports(fleet, judge, line_error):
    truth = fleet(windows=900)
    gappy = truth.assign(b=truth["b"].where(truth.index // 3 % 6 == 0))
    error, coverage = judge(gw.impute(gappy), truth, "b")
    assert error < line_error(gappy, truth, "b") / 3
    assert coverage > 0.84


@pytest.mark.parametrize("live", [False, True])
def test_constant_binary_circular_and_bounded_fields_get_only_possible_fills(fleet, holes, live):
    truth = fleet(2, 300).drop(columns="b")
    swing = truth["a"] - truth["a"].median()
    truth = truth.assign(
        steady=0.1,
        on=(swing > 0) * 1.0,
        wind=3 * swing % 360,
        humidity=np.minimum(100 + swing, 100),
        rain=np.maximum(swing, 0),
    )
    rules = {"wind": {"circular": 360}, "humidity": {"range": (0, 100)}}
    filled = gw.impute(holes(truth, 0.2), live=live, fields=rules).iloc[20:]
    assert (filled["steady"] == 0.1).all()
    assert set(filled["on"]) == {0, 1}
    assert filled["wind"].between(0, 360, "left").all()
    assert ((filled["wind"] - truth["wind"] + 180) % 360 - 180).abs().max() < 25
    assert filled[["humidity", "humidity__lo", "humidity__hi"]].max().max() == 100
    assert filled[["rain", "rain__lo", "rain__hi"]].min().min() == 0


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("wild", [1e4, -1e300])
def test_a_wild_reading_spoils_no_fill_away_from_it(fleet, holes, judge, live, wild):
    truth = fleet(2, 300)
    spoilt = (gappy := holes(truth)).copy()
    spoilt.loc[[40, 301], "a"] = wild
    away = (truth.index > 140) & (abs(truth.index - 301) > 8)
    clean, filled = gw.impute(gappy, live=live, regimes=1), gw.impute(spoilt, live=live, regimes=1)
    assert (filled.loc[[40, 301], "a"] == wild).all()
    for field in "ab":
        assert judge(filled, truth, field, away)[0] < 1.4 * judge(clean, truth, field, away)[0]
        widths = [(one[f"{field}__hi"] - one[f"{field}__lo"])[away].mean() for one in (filled, clean)]
        assert widths[0] < 2 * widths[1]


def test_a_gap_inside_a_rare_event_follows_the_event(fleet):
    frame = fleet(1, 300).assign(a=0.0)
    frame.loc[[100, 101, 102, 200], "a"] = [4, np.nan, 6, np.nan]
    assert list(gw.impute(frame)["a"][[101, 200]]) == [5, 0]


def test_a_days_outage_stays_missing_with_a_max_gap_of_an_hour(fleet):
    gappy = fleet(1, 100)
    gappy.loc[[0, 10, 20, 21, *range(40, 64)], "a"] = np.nan
    filled = gw.impute(gappy, max_gap="1h")
    assert list(filled.index[filled["a__state"] == "imputed"]) == [0, 10]
    assert list(filled.index[filled["a"].isna()]) == [20, 21, *range(40, 64)]
    assert (filled["a__state"][filled["a"].isna()] == "missing").all()


@pytest.mark.parametrize("live", [False, True])
def test_a_series_with_no_observation_stays_missing(fleet, holes, live):
    gappy = holes(fleet(2, 100)).assign(never=np.nan)
    gappy.loc[gappy["entity"] == "n001", "a"] = np.nan
    filled = gw.impute(gappy, live=live)
    assert (filled["never__state"] == "missing").all()
    assert ((filled["a__state"] == "missing") == (gappy["entity"] == "n001"))[10:].all()
    assert filled[["never", "never__lo"]].isna().all().all()


@pytest.mark.parametrize("method", ["centres", "conditional"])
def test_the_row_only_methods_fill_from_the_regime(fleet, holes, judge, method):
    truth, random = fleet(1, 900), np.random.default_rng(0)
    regime, shared = random.integers(2, size=len(truth)), random.normal(size=len(truth))
    truth = truth.assign(
        **{name: 50 * regime + shared + random.normal(0, 0.1, len(truth)) for name in "abcd"}
    )
    error, coverage = judge(gw.impute(holes(truth), method=method, regimes=2), truth, "a")
    assert error == pytest.approx(0.8 if method == "centres" else 0.15, abs=0.15)
    assert coverage > 0.8


def test_a_series_with_only_a_level_follows_the_fleet(fleet, as_panel):
    truth = as_panel(fleet(4, 200))
    panel = truth.take(np.arange(len(truth)))
    panel.values[panel.entity == 0, 0] = panel.values[:, 1] = np.nan
    levels = np.array([truth.values[truth.entity == entity].mean(axis=0) for entity in range(4)])
    levels[3, 1] = np.nan
    fills, own = settle(panel, levels).fills, panel.entity == 0
    assert np.abs(fills.values - truth.values)[own, 0].mean() < truth.values[own, 0].std() / 2
    assert (fills.values[own, 1] == levels[0, 1]).all() and (fills.low[own] < fills.high[own]).all()
    assert np.isnan(fills.values[panel.entity == 3, 1]).all()


def test_only_wanted_rows_are_filled_and_a_block_with_few_gaps_still_checks_itself(fleet, as_panel):
    panel = as_panel(fleet())
    panel.values[[30, 900], 0] = np.nan
    fills, quality = settle(panel, wanted=slice(600, None))
    assert np.isnan(fills.values[30, 0]) and fills.low[900, 0] < fills.values[900, 0] < fills.high[900, 0]
    assert json.loads(json.dumps(quality)) == quality and list(quality) == ["a"]
    assert quality["a"]["error"] < quality["a"]["linear_error"] / 3


def test_a_field_that_was_negative_elsewhere_may_be_filled_below_zero(fleet, holes, as_panel):
    frame = fleet(1, 60).assign(a=np.arange(60) % 2 * 5.0, b=0.0)
    panel = as_panel(holes(frame, 0.3))
    assert np.nanmin(settle(panel).fills.low) == 0
    assert np.nanmin(settle(panel, signed=np.array([True, False])).fills.low) < 0


def test_row_order_and_thread_count_change_nothing(fleet, holes, monkeypatch):
    gappy = holes(fleet())
    monkeypatch.setenv("GAPWEAVE_THREADS", "1")
    expected = gw.impute(gappy)
    monkeypatch.setenv("GAPWEAVE_THREADS", "3")
    pd.testing.assert_frame_equal(
        gw.impute(gappy.sample(frac=1, random_state=0)).sort_index(), expected, check_exact=True
    )


cells = st.none() | st.sampled_from([0.0, -0.0, 1.0]) | st.floats(-1e15, 1e15)


@settings(max_examples=60)
@given(
    st.dictionaries(st.tuples(st.sampled_from("xy"), st.integers(0, 40)), st.tuples(cells, cells)),
    st.booleans(),
)
@pytest.mark.filterwarnings("error")
def test_any_short_table_keeps_observed_cells_bit_for_bit_and_gets_finite_fills(rows, live):
    frame = pd.DataFrame([(*key, *row) for key, row in rows.items()], columns=["entity", "time", "a", "b"])
    frame = frame.astype({"a": float, "b": float})
    filled = gw.impute(frame, live=live, regimes=1)
    for field in "ab":
        seen, state = frame[field].notna(), filled[f"{field}__state"]
        assert filled[field][seen].to_numpy().tobytes() == frame[field][seen].to_numpy().tobytes()
        first = frame["time"].where(seen).groupby(frame["entity"]).transform("min")
        fillable = first < frame["time"] if live else first.notna()
        assert list(state) == list(np.where(seen, "observed", np.where(fillable, "imputed", "missing")))
        low, value, high = (
            filled.loc[state == "imputed", [f"{field}__lo", field, f"{field}__hi"]].to_numpy().T
        )
        assert np.isfinite([low, high]).all() and (low <= value).all() and (value <= high).all()


def test_real_outages_are_filled_far_better_than_by_lines(real_data, judge, line_error):
    rows = pd.read_csv(real_data / "beijing/PRSA_Data_Dongsi_20130301-20170228.csv", nrows=4_000)
    truth = (
        rows[["PM2.5", "PM10", "NO2", "CO", "TEMP"]].assign(time=rows["No"] * 3_600, entity="Dongsi").dropna()
    )
    gappy = truth.assign(**{"PM2.5": truth["PM2.5"].mask(truth.index % 170 < 18)})
    error, coverage = judge(gw.impute(gappy), truth, "PM2.5")
    assert error < line_error(gappy, truth, "PM2.5") / 1.5
    assert 0.82 <= coverage <= 0.97
