"""Samples and real data through the command line."""

import shutil
import tomllib
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gapweave as gw
from gapweave.config import parse_config
from gapweave.execution import Executor
from gapweave.sources.catalog import Catalog
from gapweave.sources.files import FileSource
from gapweave.store import Store

EXAMPLES = Path(__file__).parents[3] / "docs/examples"


@pytest.fixture
def run(cli, tmp_path):
    def run(*init_arguments):
        for command in (("init", *init_arguments, "--out"), ("run",)):
            result = cli(*command, tmp_path / "gapweave.toml")
            assert result.returncode == 0, result.stderr
        return gw.read(tmp_path / "store").to_pandas(), Store(str(tmp_path / "store"))

    return run


@pytest.fixture
def samples(real_data):
    return real_data.parent / "samples"


def observed(rows, field):
    return [
        value if state == "observed" else None
        for value, state in zip(rows[field], rows[f"{field}__state"], strict=True)
    ]


def test_title_row(run, samples):
    rows, store = run(samples / "title_row.csv")
    assert (observed(rows, "Temp, °C"), observed(rows, "RH, %")) == ([18.25, 17.75, 17.5], [61.5, 63, None])
    assert (store.ledger()["read"], len(store.rejects())) == (4, 0)


def test_four_header_rows(run, samples):
    rows, store = run(samples / "four_header_rows.dat")
    assert (observed(rows, "AirT"), store.ledger()["read"], len(store.rejects())) == (
        [0.5, None, -0.25],
        3,
        0,
    )


def test_german_spreadsheet(run, samples):
    rows, store = run(samples / "spreadsheet_de.csv", "--timezone", "Europe/Berlin")
    found = dict(
        zip(observed(rows, "Temperatur °C"), zip(rows.entity, rows.time.dt.hour, strict=True), strict=True)
    )
    assert found == {9.5: ("Köln", 23), 9.1: ("Köln", 0), 8.8: ("Köln", 1), 8.4: ("007", 2)}
    assert (store.ledger()["read"], store.rejects()["text"].to_pylist()) == (4, ["Fehler"])


def test_ambiguous_dates(cli, samples, tmp_path):
    for command in (("init", samples / "ambiguous_dates.csv", "--out"), ("run",)):
        result = cli(*command, tmp_path / "gapweave.toml")
        assert result.returncode == 2
        assert "cannot be told apart" in result.stderr and "time_format" in result.stderr


def test_devices(run, samples):
    rows, store = run(samples / "devices.jsonl")
    ledger = store.ledger()
    assert (ledger["read"], ledger["merged"], ledger["duplicate"], ledger["rejected"]) == (7, 4, 1, 2)
    assert [observed(rows, field) for field in ("env.temp", "vib", "amps")] == [
        [21, 21.7, None],
        [0.12, None, None],
        [None, None, 3.5],
    ]
    assert "ERR" in store.rejects()["text"].to_pylist()


def test_long(run, samples):
    rows, _ = run(samples / "long.csv", "--window", "1m")
    assert (list(rows.entity), observed(rows, "temp"), observed(rows, "co2")) == (
        ["a", "b"],
        [21, 19],
        [415, None],
    )


def by_pandas(folder):
    """The data set's numbers by station and time on its own clock, read without gapweave."""
    if folder.name == "beijing":
        frame = pd.concat(pd.read_csv(path) for path in sorted(folder.iterdir()))
        parts = ["year", "month", "day", "hour"]
        frame = frame.assign(time=pd.to_datetime(frame[parts])).drop(columns=[*parts, "No", "wd"])
        return frame.set_index(["station", "time"])
    if folder.name == "buoy":
        frame = pd.concat(
            pd.read_csv(path, sep=r"\s+", skiprows=[1], na_values=["MM", "-99"]) for path in folder.iterdir()
        )
        parts = {"#YY": "year", "MM": "month", "DD": "day", "hh": "hour", "mm": "minute"}
        time = pd.to_datetime(frame[list(parts)].rename(columns=parts))
        frame = frame.drop(columns=list(parts))
    elif folder.name == "air_quality":
        frame = (
            pd.read_csv(next(folder.iterdir()), sep=";", decimal=",").dropna(how="all").replace(-200, np.nan)
        )
        time = pd.to_datetime(frame.Date + frame.Time, format="%d/%m/%Y%H.%M.%S")
    else:
        frame = pd.read_csv(next(folder.iterdir()))
        time = pd.to_datetime(frame.Date + " " + frame.Time).dt.floor("30s")
    numbers = frame.select_dtypes("number").dropna(axis=1, how="all")
    return numbers.groupby([np.full(len(time), ""), time.to_numpy()]).mean()


def assert_observed_as_in(folder, rows, store, hours_ahead=0, ignored=()):
    expected = by_pandas(folder).drop(columns=list(ignored))
    entity = rows.entity.astype(str) if folder.name == "beijing" else np.full(len(rows), "")
    rows = rows.set_index([entity, rows.time.dt.tz_localize(None) + pd.Timedelta(hours=hours_ahead)])
    assert rows.index.is_unique
    assert {name.removesuffix("__state") for name in rows if name.endswith("__state")} == set(expected)
    for field in expected:
        ours, theirs = (
            rows[field][rows[f"{field}__state"] == "observed"].sort_index(),
            expected[field].dropna().sort_index(),
        )
        assert ours.index.equals(theirs.index), field
        np.testing.assert_array_equal(ours, theirs, field)
    assert (len(store.rejects()), store.ledger()["late"]) == (0, 0)


DATA_SETS = {
    "buoy": {},
    "air_quality": {"hours_ahead": 1},
    "room_occupancy": {"ignored": ["Room_Occupancy_Count"]},
    "beijing": {"hours_ahead": 8},
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "buoy")) for name in DATA_SETS]
)
def test_real_data_needs_no_edit_after_init(run, real_data, name):
    assert_observed_as_in(real_data / name, *run(*sorted((real_data / name).iterdir())))


@pytest.mark.parametrize("name", DATA_SETS)
def test_the_example_configs_read_every_number(real_data, name):
    config = parse_config(tomllib.loads((EXAMPLES / f"{name}.toml").read_text()), real_data)
    catalog, values = Catalog(config), defaultdict(set)
    for source in config.sources:
        for batch in FileSource(config, source, catalog).read({}, final=True, executor=Executor()):
            assert not len(batch.rejects)
            for field in batch.cells.keys() & catalog.numeric:
                values[field] |= set(batch.cells[field].drop_null().unique().to_pylist())
    expected = by_pandas(real_data / name).drop(columns=DATA_SETS[name].get("ignored", []))
    assert values == {field: set(expected[field].dropna().unique()) for field in expected}


@pytest.mark.slow
@pytest.mark.parametrize("name", DATA_SETS)
def test_the_example_configs(cli, real_data, tmp_path, name):
    (tmp_path / name).symlink_to(real_data / name)
    assert cli("run", shutil.copy(EXAMPLES / f"{name}.toml", tmp_path)).returncode == 0
    rows, store = gw.read(tmp_path / "store").to_pandas(), Store(str(tmp_path / "store"))
    assert_observed_as_in(real_data / name, rows, store, **DATA_SETS[name])
