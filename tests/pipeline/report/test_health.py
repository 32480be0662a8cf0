from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import gapweave as gw
from gapweave.errors import InputError, StoreError
from gapweave.health import recent
from gapweave.store import Store
from gapweave_sim.scoring import precision_and_recall

HOURS = 1_000
START = datetime(2025, 1, 1, tzinfo=UTC)
HOUR = np.arange(HOURS)


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture
def wander(random):
    """Makes a series with a daily cycle and noise."""
    return lambda: 20 + 3 * np.sin(HOUR * 2 * np.pi / 24) + random.normal(0, 0.5, HOURS)


def fused(step=timedelta(hours=1), **entities):
    """A fused table of {entity: {field: values}}, whose gaps are filled with the last value."""
    frames = []
    for entity, fields in entities.items():
        frame = pl.DataFrame(fields, nan_to_null=True).cast(pl.Float64)
        states = [
            pl.when(pl.col(name).is_not_null())
            .then(pl.lit("observed"))
            .when(pl.col(name).forward_fill().is_not_null())
            .then(pl.lit("imputed"))
            .otherwise(pl.lit("missing"))
            .alias(f"{name}__state")
            for name in fields
        ]
        time = pl.Series([START + step * number for number in range(len(frame))])
        frames.append(frame.with_columns(pl.all().forward_fill(), *states, entity=pl.lit(entity), time=time))
    return pl.concat(frames, how="diagonal")


def conditions(data):
    return {(row["entity"], row["field"]): row["condition"] for row in gw.sensor_health(data).to_pylist()}


def since(data):
    (time,) = gw.sensor_health(data)["since"].to_pylist()
    return (time - START) / timedelta(hours=1)


def after(hour, value, series):
    return np.where(hour <= HOUR, value, series)


def test_a_stuck_sensor_with_60_percent_dropout_is_stuck(wander, random):
    series = np.where(random.random(HOURS) < 0.6, np.nan, after(900, 21.5, wander()))
    table = fused(a={"t": series})
    assert conditions(table) == {("a", "t"): "stuck"}
    assert since(table) == np.flatnonzero(series == 21.5)[0]


def test_a_steady_sensor_and_a_dead_one_are_told_apart(wander):
    level = np.full(HOURS, 20.0)
    table = fused(steady={"t": level}, dead={"t": after(900, np.nan, level)})
    assert conditions(table) == {("dead", "t"): "silent"}
    assert since(table) == 900
    lively = {name: {"t": wander()} for name in "abc"}
    assert conditions(fused(steady={"t": level}, **lively)) == {}


def test_means_of_one_value_that_differ_in_their_last_bits_are_stuck(wander):
    means = [sum([0.1 + 21] * (1 + hour % 7)) / (1 + hour % 7) for hour in HOUR]
    assert len(set(means)) > 1
    assert conditions(fused(a={"t": after(900, means, wander())})) == {("a", "t"): "stuck"}


def test_a_sensor_that_falls_to_zero_and_stays_is_stuck(wander):
    assert conditions(fused(a={"t": after(950, 0, wander())})) == {("a", "t"): "stuck"}


def test_faults_that_have_ended_are_not_reported(wander, random):
    spell = (HOUR >= 600) & (HOUR < 800)
    fields = {
        "was_stuck": np.where(spell, 20, wander()),
        "was_silent": np.where(spell, np.nan, wander()),
        "was_dropping": np.where(spell & (random.random(HOURS) < 0.8), np.nan, wander()),
        "was_off": wander() + 8 * spell,
        "back_just_now": np.where((HOUR > 900) & (HOUR < 995), np.nan, wander()),
    }
    assert conditions(fused(a=fields)) == {}


@pytest.mark.parametrize("hours", [30, 101, 500, 771, HOURS])
def test_ways_of_working_that_look_like_faults_are_healthy(hours, wander, random):
    night = HOUR % 24 < 11

    def fields():
        return {
            "rain": after(300, 0, random.exponential(2, HOURS) * (HOUR % 50 < 8)),
            "light": np.where(night, 0, 10 * wander()),
            "door": after(700, 1, random.random(HOURS) < 0.3),
            "daily": np.where(HOUR % 24 == 0, wander(), np.nan),
            "asleep_at_night": np.where(HOUR % 24 > 7, np.nan, wander()),
            "joins": after(490, wander(), np.nan),
            "humidity": np.minimum(after(960, 100, 4 * wander() + 50 * (HOUR % 90 < 5)), 100),
            "coarse": np.round(20 + np.sin(HOUR / 60) * 4),
            "meter": np.cumsum(random.uniform(0, 2, HOURS) * random.uniform(1, 5)),
        }

    table = fused(**{name: fields() for name in "abcd"}).filter(
        pl.col("time") < START + timedelta(hours=hours)
    )
    assert conditions(table) == {}
    assert conditions(table.filter(entity="a")) == {}


def test_a_light_on_its_first_night_is_healthy(random):
    light = after(500, 0, random.uniform(80, 200, HOURS))
    assert conditions(fused(timedelta(minutes=1), a={"light": light})) == {}


def test_a_slow_sensor_is_silent_once_it_misses_several_reports(wander):
    daily = np.where(HOUR % 24 == 0, wander(), np.nan)
    fields = {"t": wander(), "one_missed": after(980, np.nan, daily), "dead": after(800, np.nan, daily)}
    assert conditions(fused(a=fields)) == {("a", "dead"): "silent"}


def test_dropping_is_judged_against_the_sensors_own_rate(wander, random):
    def losing(share):
        return np.where(random.random(HOURS) < share, np.nan, wander())

    table = fused(a={"always": losing(0.7), "lately": losing(after(800, 0.7, 0.1))})
    assert conditions(table) == {("a", "lately"): "dropping"}
    assert since(table) == pytest.approx(800, abs=15)


def test_drift_is_laid_on_the_sensor_that_left_its_neighbours(wander):
    ramp = 6 * np.maximum(HOUR - 700, 0) / 300
    others = {name: {"t": wander()} for name in "bcd"}
    table = fused(a={"t": wander() - ramp}, **others)
    assert conditions(table) == {("a", "t"): "drifting"}
    assert since(table) == pytest.approx(700, abs=50)
    assert gw.sensor_health(table)["detail"][0].as_py().startswith(("Reads about 5.", "Reads about 6"))
    assert "below" in gw.sensor_health(table)["detail"][0].as_py()
    alone = fused(a={"t1": wander(), "t2": wander() + ramp, "t3": wander(), "t4": wander()})
    assert conditions(alone) == {("a", "t2"): "drifting"}


def test_a_trend_that_all_share_is_not_drift(wander):
    season = after(700, (HOUR - 700) / 20, 0)
    assert conditions(fused(**{name: {"t": wander() + season} for name in "abcd"})) == {}


def test_faults_older_than_the_span_are_still_found(wander, monkeypatch):
    monkeypatch.setattr(recent, "MOST_WINDOWS", 240)
    entities = {name: {"t": wander()} for name in "abc"}
    table = fused(gone={"t": wander()[:300]}, frozen={"t": after(300, 25, wander())}, **entities)
    assert conditions(table) == {("gone", "t"): "silent", ("frozen", "t"): "stuck"}
    assert gw.sensor_health(table)["since"][0].as_py() == START + timedelta(hours=300)


def test_a_store_remembers_an_entity_that_left_before_the_span(pushed, wander, monkeypatch):
    monkeypatch.setattr(recent, "MOST_WINDOWS", 240)
    store = (
        pushed({"a": {"t": wander()}, "b": {"t": wander()}, "gone": {"t": wander()[:300]}}).parent / "store"
    )
    assert recent.from_store(Store(store)).windows == 240
    assert conditions(store) == {("gone", "t"): "silent"}


def test_a_record_from_the_future_silences_nobody(pushed, wander):
    stray = {"time": "2025-03-01T00:00:00Z", "entity": "b", "t": 20.0}
    store = pushed({name: {"t": wander()} for name in "abc"}, extra=[stray]).parent / "store"
    assert conditions(store) == {}
    assert conditions(gw.read(store)) == {}


def test_extreme_values_raise_no_warning(wander, recwarn):
    fields = {
        "huge": wander() * 1e300,
        "tiny": wander() * 1e-300,
        "spiked": np.where(HOUR == 5, 1e308, wander()),
    }
    assert conditions(fused(a=fields, b=fields, c=fields)) == {}
    assert [str(warning.message) for warning in recwarn] == []


@pytest.mark.parametrize("condition", ["silent", "stuck", "drifting", "dropping"])
def test_a_simulated_fleets_faults_are_found(fleet, condition):
    config, truth = fleet
    found = {series for series, has in conditions(config.parent / "store").items() if has == condition}
    assert truth.series(condition)
    assert min(precision_and_recall(found, truth.series(condition))) >= 0.9


def test_a_store_and_its_table_in_any_library_and_order_agree(fleet):
    store = fleet[0].parent / "store"
    table = gw.read(store)
    shuffled = table.take(np.random.default_rng(0).permutation(len(table)))
    assert conditions(table) == conditions(store)
    for frame in (shuffled, shuffled.to_pandas(), pl.from_arrow(shuffled)):
        assert gw.sensor_health(frame) == gw.sensor_health(table)


def test_few_or_no_rows_give_no_finding(wander):
    table = fused(a={"t": wander()})
    for rows in (0, 1, 2):
        assert gw.sensor_health(table[:rows]).column_names == [
            "entity",
            "field",
            "condition",
            "since",
            "detail",
        ]
        assert conditions(table[:rows]) == {}


def test_what_is_not_a_fused_table_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"not a fused table.*time, t\."):
        gw.sensor_health(pa.table({"time": [1], "t": [2.0]}))
    with pytest.raises(InputError, match="got list"):
        gw.sensor_health([1, 2])
    with pytest.raises(StoreError, match="no store"):
        gw.sensor_health(tmp_path / "absent")


def test_outliers_name_the_spiked_field_and_its_value(fleet):
    config, truth = fleet
    store = config.parent / "store"
    found = {(row["entity"], row["time"].timestamp() * 1e6): row for row in gw.outliers(store).to_pylist()}
    table = pl.from_arrow(gw.read(store))
    assert len(found) == (table["density_cluster"] == -1).sum()
    spikes = [episode for episode in truth.episodes if episode.kind == "spike"]
    named = [s for s in spikes if s.field in found.get((s.entity, s.start), {"fields": []})["fields"]]
    assert len(named) >= 0.9 * len(spikes) > 30
    row = found[named[0].entity, named[0].start]
    assert row["values"][0] == table.filter(entity=row["entity"], time=row["time"])[row["fields"][0]].item()
    some = gw.outliers(
        store, entities=row["entity"], start=row["time"], end=row["time"] + timedelta(minutes=1)
    )
    assert some.to_pylist() == [row]


def test_a_table_whose_entities_keep_their_own_minutes_is_judged_alike(wander, random):
    table = fused(a={"t": after(900, 21.5, wander())}, b={"t": wander()}, c={"t": wander()})
    offsets = pl.Series(np.repeat([0, 1_200, 2_400], HOURS) + random.integers(0, 9, len(table)))
    assert conditions(table.with_columns(pl.col("time") + pl.duration(seconds=offsets))) == {
        ("a", "t"): "stuck"
    }


@pytest.mark.parametrize("entities", [1, 4])
def test_stuck_while_on_is_not_excused_by_resting_while_off(pushed, entities):
    random = np.random.default_rng(0)
    power = (np.arange(900) // 40 % 2) * random.normal(10, 0.3, (entities, 900))
    power[0, 700:] = 10.123
    config = pushed({f"e{number}": {"power": series} for number, series in enumerate(power)})
    found = gw.sensor_health(config.parent / "store").to_pylist()
    assert [(row["entity"], row["condition"]) for row in found] == [("e0", "stuck")]


def test_sensors_that_freeze_together_after_weeks_do_not_excuse_each_other():
    temps = np.random.default_rng(0).normal(15, 2, (4, 900))
    temps[:, 700:] = 0
    hours = np.tile(np.arange(900).astype("datetime64[h]").astype("datetime64[us]"), 4)
    table = pa.table(
        {
            "entity": np.repeat([*"abcd"], 900),
            "time": hours,
            "t": temps.ravel(),
            "t__state": ["observed"] * 3_600,
        }
    )
    assert gw.sensor_health(table)["condition"].to_pylist() == ["stuck"] * 4
