"""Counters, changes of level and slow fields."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gapweave as gw


def hourly(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(time=pd.date_range("2024-01-01", periods=len(frame), freq="h"))


@pytest.mark.parametrize("way", [1, -1])
def test_a_counter_never_runs_backwards(way):
    random = np.random.default_rng(0)
    running = np.cumsum(random.random(1_200) < 0.04) % 2
    gaps = (random.random(1_200) < 0.06) | (np.arange(1_200) % 170 > 150)
    gaps[0] = False
    frame = hourly(
        hours=np.where(gaps, np.nan, way * np.cumsum(running)), power=running * 10 + random.normal(size=1_200)
    )
    settled, live, last = gw.impute(frame), gw.impute(frame, live=True), frame["hours"].ffill()
    assert (way * np.diff(settled["hours"]) >= 0).all()
    assert (way * (live["hours"] - last) >= 0).all()
    assert (way * (settled["hours__lo" if way > 0 else "hours__hi"] - last)[gaps] >= 0).all()


@pytest.mark.parametrize("level", [22, 60])
def test_live_fills_follow_a_lasting_change_of_level(level):
    random, rows = np.random.default_rng(1), np.arange(700)
    truth = np.where(rows > 500, level, 20) + 0.1 * random.normal(size=700)
    gaps = random.random(700) < 0.1
    filled = gw.impute(hourly(x=np.where(gaps, np.nan, truth)), live=True)
    assert np.abs(filled["x"] - truth)[gaps & (rows > 510)].max() < 0.5


@pytest.mark.parametrize("seed", range(3))
def test_a_long_outage_is_not_filled_far_beyond_all_readings(seed):
    random, rows = np.random.default_rng(seed), np.arange(1_000)
    pressure = 10 ** (3 - 8 * (rows % 200) / 200) * (1 + 0.01 * random.normal(size=1_000))
    gaps = (random.random(1_000) < 0.03) | ((rows >= 600) & (rows < 768))
    assert gw.impute(hourly(x=np.where(gaps, np.nan, pressure)))["x"].max() < 1_600


def test_a_field_read_once_a_day_follows_its_hourly_relative():
    random, hours = np.random.default_rng(0), np.arange(2_000)
    truth = 15 + 5 * np.sin(hours * np.pi / 12) + 3 * np.sin(hours / 40) + 0.2 * random.normal(size=2_000)
    frame = hourly(x=np.where(hours % 24, np.nan, truth), y=2 * truth + 0.2 * random.normal(size=2_000))
    assert (
        np.abs(gw.impute(frame)["x"] - truth).mean() < 0.15 * np.abs(frame["x"].interpolate() - truth).mean()
    )


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["b", "a"])])
def test_entities_may_be_polars_categories(kind):
    columns = {
        "time": [1, 2, 3] * 2,
        "entity": pl.Series([*"aaabbb"], dtype=kind),
        "x": [1, None, 3, 7, None, 9],
    }
    assert gw.impute(pl.DataFrame(columns))["x"].to_list() == pytest.approx([1, 2, 3, 7, 8, 9])


def test_a_column_of_words_and_numbers_passes_through():
    filled = gw.impute(hourly(x=[1, None, 3], note=["ok", 404, None]))
    assert (filled["x"].tolist(), filled["note"].tolist()) == ([1, 2, 3], ["ok", 404, None])


def test_live_fills_keep_to_a_fields_few_levels():
    random = np.random.default_rng(0)
    gear = random.integers(4, size=600)[np.cumsum(random.random(600) < 0.1)]
    frame = hourly(
        gear=np.where(random.random(600) < 0.15, np.nan, gear), speed=10 * gear + random.normal(size=600)
    )
    assert set(gw.impute(frame, live=True)["gear"][200:]) == {0, 1, 2, 3}
