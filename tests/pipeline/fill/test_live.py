from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gapweave as gw
from gapweave.config import parse_config
from gapweave.fill.live import LiveFiller, fit_live_model
from oracles import fill as oracle

HOUR = 3_600_000_000


@pytest.fixture(scope="module")
def stream(fleet, holes, as_panel):
    """The truth, the same with gaps, and a model of the first 300 windows."""
    frame = fleet(windows=600)
    frame["wind"] = frame["a"] * 3.6 % 360
    truth, gappy = as_panel(frame, ["wind"]), as_panel(holes(frame, 0.15), ["wind"])
    gappy.values[1_000:1_100:3] = np.nan
    gappy.values[1_200, 0] = 1e9
    past = gappy.take(slice(900))
    return truth, gappy, fit_live_model(past, np.eye(2)[(past.time // HOUR // 50) % 2], step=HOUR)


def filled(panel, models=(), **options):
    filler = LiveFiller(HOUR, **options)
    filler.adopt(models)
    return filler.fill(panel)


def test_before_a_model_the_last_value_is_carried_with_an_interval_that_holds(stream):
    truth, gappy, _ = stream
    fills, gaps = filled(gappy), np.isnan(gappy.values[:, 1])
    for entity in range(3):
        own = gappy.entity == entity
        np.testing.assert_array_equal(fills.values[own, 1], oracle.carry_forward(gappy.values[own, 1]))
    assert 0.85 <= ((fills.low <= truth.values) & (truth.values <= fills.high))[gaps, 1].mean() <= 0.97


def test_a_model_beats_the_last_value_on_later_rows(stream):
    truth, gappy, model = stream
    ours, last = filled(gappy, [model]), filled(gappy)
    later = np.isnan(gappy.values[:, 1]) & (np.arange(len(gappy)) >= 900)
    errors = [np.abs(fills.values - truth.values)[later, 1].mean() for fills in (ours, last)]
    assert errors[0] < errors[1] / 2


def test_intervals_regain_their_coverage_when_the_model_goes_stale(stream, fleet, holes, as_panel):
    frame = fleet(windows=2_000)
    frame.loc[900:, "b"] += np.random.default_rng(0).normal(0, 1, len(frame) - 900)
    truth, gappy = as_panel(frame), as_panel(holes(frame))
    fills, late = filled(gappy, [stream[2]]), np.isnan(gappy.values[:, 1]) & (np.arange(len(gappy)) > 3_000)
    assert 0.8 < ((fills.low <= truth.values) & (truth.values <= fills.high))[late, 1].mean() < 0.96


@settings(max_examples=15)
@given(st.sets(st.integers(1, 599), max_size=12), st.integers(0, 599))
def test_cuts_and_restarts_change_no_bit(stream, cuts, handover):
    _, gappy, model = stream

    def run(cuts, restart):
        filler, parts = LiveFiller(HOUR), []
        for first, end in pairwise(sorted({0, handover, 600, *cuts})):
            if restart:
                saved, filler = filler.snapshot(), LiveFiller(HOUR)
                filler.restore(saved)
            filler.adopt([model] if first >= handover else [])
            parts.append(filler.fill(gappy.take(slice(3 * first, 3 * end))))
        return np.hstack(parts).tobytes()

    assert run(cuts, restart=True) == run([], restart=False)


def test_models_are_matched_by_name_and_unobserved_newcomers_change_nothing(stream):
    _, gappy, model = stream
    expected = filled(gappy, [model])
    strangers = fit_live_model(
        replace(gappy.take(slice(150)), entities=["x", "y", "z"]), np.ones((150, 1)), step=HOUR
    )
    other = replace(
        gappy,
        entities=[*gappy.entities[::-1], "new"],
        entity=2 - gappy.entity,
        fields=[*gappy.fields, gappy.fields[0]._replace(name="new")],
        values=np.column_stack([gappy.values, np.full(len(gappy), np.nan)]),
    )
    got = filled(other, [strangers, {}, model])
    np.testing.assert_array_equal(np.array(got)[:, :, :3], expected)
    assert np.isnan(got.values[:, 3]).all()


def test_a_live_gap_is_filled_only_up_to_max_gap(fleet, as_panel):
    panel = as_panel(fleet(1, 40))
    panel.values[10:34, 0] = np.nan
    assert list(np.flatnonzero(np.isnan(filled(panel, max_gap=2 * HOUR).values[:, 0]))) == list(range(12, 34))


def test_the_snapshot_of_a_large_fleet_takes_under_50_bytes_a_series(fleet, holes, as_panel):
    filler = LiveFiller(HOUR)
    filler.fill(as_panel(holes(fleet(10_000, 5), 0.03)))
    assert sum(array.nbytes for array in filler.snapshot().values()) < 50 * 20_000


def test_cutting_off_later_rows_changes_no_earlier_live_fill(fleet, holes):
    gappy = holes(fleet(3, 260))
    gappy = gappy[(gappy["entity"] != "n000") | (gappy.index > 500)].copy()
    gappy.loc[700:, "b"] -= 500
    whole = gw.impute(gappy, live=True)
    for end in (30, 194, 449, 656):
        pd.testing.assert_frame_equal(
            gw.impute(gappy.loc[:end], live=True), whole.loc[:end], check_exact=True
        )


def test_pushes_of_1_7_and_1000_records_give_the_same_fills(fleet, holes, tmp_path):
    records = holes(fleet(3, 130)).to_dict("records")
    source = {"name": "rows", "time": "time", "entity": "entity"}

    def run(size):
        with gw.Pipeline(
            parse_config({"store": f"by{size}", "window": "1h", "sources": [source]}, tmp_path)
        ) as pipe:
            pipe.push(records[:300], source="rows")
            pipe.recluster()
            pipe.ingest()
            for first in range(300, len(records), size):
                pipe.push(records[first : first + size], source="rows")
            pipe.ingest()
            live = gw.read(tmp_path / f"by{size}").to_pandas()
            pipe.recluster()
        return live, gw.read(tmp_path / f"by{size}").to_pandas()

    expected = run(1_000)
    fills = expected[0].query("stage == 'live' and a__state == 'imputed'")
    assert len(fills) and not fills["a"].isin([record["a"] for record in records]).all()
    for size in (1, 7):
        for got, wanted in zip(run(size), expected, strict=True):
            pd.testing.assert_frame_equal(got, wanted, check_exact=True)
