import json
import subprocess
import sys
import time

import numpy as np

import gapweave as gw
from gapweave.config import load_config
from gapweave.health.status import store_status
from gapweave.store import Store

FILES = 'window = "1m"\n[[sources]]\npath = "log.csv"\ntime = "time"\n'


def test_json_holds_the_ledger_regimes_and_health(cli, fleet):
    config, truth = fleet
    status = json.loads(cli("status", config, "--json").stdout)
    records = status["records"]
    assert list(records) == ["read", "merged", "duplicate", "rejected", "late"]
    assert records["read"] == records["merged"] + records["duplicate"] + records["rejected"] > 0
    assert sum(reject["count"] for reject in status["rejects"] if not reject["field"]) == records["rejected"]
    assert status["lag"]["newest_row"] == "2025-01-07T23:50:00+00:00"
    assert status["lag"]["unsettled_records"] == 0
    assert round(sum(regime["share"] for regime in status["regimes"]), 6) == 1
    assert status["health"]["series"] == 8 * 11
    assert status["health"]["stuck"] == len(truth.series("stuck"))


def test_the_text_names_each_failing_entity_and_loads_no_compiler(fleet):
    config, truth = fleet
    command = [sys.executable, "-X", "importtime", "-c", "from gapweave_flows.cli import main; main()"]
    result = subprocess.run([*command, "status", config], capture_output=True, text=True, check=True)
    assert all(entity in result.stdout for entity, _ in truth.series("silent") | truth.series("stuck"))
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "deltalake" in imported
    assert not imported & {"numba", "sklearn", "matplotlib", "prefect", "scipy"}


def test_lag_is_the_time_since_the_newest_window_ended(pushed):
    config = load_config(pushed({"a": {"t": np.arange(30.0)}}))
    lag = store_status(config, Store(config.store_location), 1_735_689_600 + 3_600)["lag"]
    assert lag["seconds"] == 1_800


def test_a_store_that_does_not_exist_yet(cli, tmp_path):
    config = tmp_path / "gapweave.toml"
    config.write_text(FILES)
    result = cli("status", config)
    assert result.returncode == 0
    assert f"gapweave run {config}" in result.stdout
    status = json.loads(cli("status", config, "--json").stdout)
    assert (status["exists"], status["records"]["read"], status["health"]["failing"]) == (False, 0, [])
    assert not (tmp_path / "store").exists()


def test_a_held_back_line_and_unsettled_records(cli, tmp_path):
    config = tmp_path / "gapweave.toml"
    config.write_text(FILES)
    (tmp_path / "log.csv").write_text("time,t\n2025-01-01T00:00:00Z,1\n2025-01-01T00:01:00Z,2")
    with gw.Pipeline.from_config(config) as pipeline:
        pipeline.ingest()
    text = cli("status", config).stdout
    assert "log.csv has no line end" in text
    assert "1 record to settle" in text


def test_names_cannot_drive_the_terminal(cli, pushed):
    noise = np.random.default_rng(0).normal(size=200)
    dead = np.where(np.arange(200) < 100, noise, np.nan)
    config = pushed({"\x1b[2J[red]x": {"t": dead}, "b": {"t": noise}, "c": {"t": noise}})
    assert "\\x1b[2J[red]x" in cli("status", config).stdout
    assert "\x1b" not in cli("status", config).stdout + cli("status", config, "--json").stdout


def test_a_large_fleet_shows_the_last_reclusters_health_while_reclusters_keep_coming(pushed, monkeypatch):
    monkeypatch.setattr("gapweave.health.checkup._MANY_SERIES", 2)
    varying = np.random.default_rng(0).normal(size=(3, 200))
    varying[0, 150:] = np.nan
    config = load_config(pushed({name: {"t": values} for name, values in zip("abc", varying, strict=True)}))

    def health(hours_later):
        return store_status(config, Store(config.store_location), time.time() + 3_600 * hours_later)["health"]

    kept = health(100)
    assert kept["failing"] == gw.sensor_health(config.store_location).to_pylist()
    assert [row["entity"] for row in kept["failing"]] == ["a"]
    with gw.Pipeline(config) as pipeline:
        for minute in range(200, 260):
            pipeline.push([{"time": 1_735_689_600 + 60 * minute, "entity": e, "t": minute} for e in "ac"])
    assert health(1) == kept
    assert [row["entity"] for row in health(3)["failing"]] == ["b"]
    (config.folder / "store/health.json").write_text("{")
    assert health(1) == health(3)
