import json
import math

import pyarrow.compute as pc
import pytest

import gapweave as gw
from gapweave.config import load_config
from gapweave.store import Store
from gapweave_sim import Faults, Scenario, write_simulation
from gapweave_sim.recording import Recording
from gapweave_sim.replay import play, to_store
from services.mosquitto import PROGRAM, Mosquitto


@pytest.fixture
def written(tmp_path):
    scenario = Scenario(entities=3, windows=20, faults=Faults(damaged=0.03, duplicate=0.03, delayed=0.1))
    return write_simulation(scenario, tmp_path / "fleet")


def recorded(folder, minutes):
    lines = [f"{1_700_000_040 + 60 * minute},{number}\n" for number, minute in enumerate(minutes)]
    (folder / "log.csv").write_text("time,line\n" + "".join(lines))
    (folder / "gapweave.toml").write_text('window = "1m"\n[[sources]]\npath = "log.csv"\ntime = "time"\n')
    return Recording.read(load_config(folder / "gapweave.toml"))


def played(recording, speed):
    """Each line of the file with the second at which it is played, to a receiver that takes a second."""
    now = [0.0]
    for batch in play(recording, speed, clock=lambda: sum(now), sleep=now.append):
        yield from ((line, sum(now)) for line in batch.records["line"].to_pylist())
        now.append(1)


def test_records_are_played_at_their_times(tmp_path):
    assert list(played(recorded(tmp_path, [0, 1, 2, 10]), 6)) == [(0, 0), (1, 10), (2, 20), (3, 100)]


def test_a_straggler_or_a_wrong_clock_keeps_its_place_and_holds_nobody_up(tmp_path):
    minutes = list(range(30))
    minutes[10], minutes[20] = 1440, -1440
    lines, seconds = zip(*played(recorded(tmp_path, minutes), 6), strict=True)
    assert list(lines) == list(range(30)) and seconds[-1] == 290


@pytest.mark.parametrize("minutes", [[3, 2, 1, 0], [*range(0, 100, 2), *range(1, 100, 2)]])
def test_a_file_in_another_order_is_played_by_time(tmp_path, minutes):
    assert [minutes[int(line)] for line, _ in played(recorded(tmp_path, minutes), 6)] == sorted(minutes)


def test_speed_changes_no_result_and_files_give_the_same_observed_cells(written, tmp_path, cli):
    config = load_config(written.config)
    assert cli("replay", written.config, "--speed", "inf", "--store", tmp_path / "fast").returncode == 0
    to_store(play(Recording.read(config), 6_000), config, tmp_path / "slow")
    assert cli("run", written.config).returncode == 0
    fast, slow, files = (gw.read(tmp_path / store) for store in ("fast", "slow", "fleet/store"))
    assert fast.equals(slow)
    states = [name for name in files.column_names if name.endswith("__state")]
    assert fast.select(states).equals(files.select(states))
    for state in states:
        observed, field = pc.equal(files[state], "observed"), state.removesuffix("__state")
        assert fast[field].filter(observed).equals(files[field].filter(observed))
    ledger = Store(tmp_path / "fast").ledger()
    assert ledger == Store(tmp_path / "slow").ledger()
    assert ledger["late"] and (ledger["duplicate"], ledger["rejected"]) == (
        written.duplicates,
        written.damaged,
    )


def test_a_file_gets_what_standard_output_does_and_is_never_added_to(written, tmp_path, cli):
    command, feed = ("replay", written.config.parent, "--speed", math.inf), tmp_path / "feed.jsonl"
    lines = cli(*command).stdout
    assert cli(*command, "--to", feed).returncode == 0
    assert cli(*command, "--to", feed).returncode == 2
    assert feed.read_text() == lines
    records = list(map(json.loads, lines.splitlines()))
    assert len(records) == written.records
    assert sum("entity" not in record for record in records) == written.damaged


@pytest.mark.skipif(not PROGRAM, reason="needs mosquitto")
def test_a_broker_gets_every_record(written, tmp_path, cli):
    with Mosquitto(tmp_path / "broker") as broker:
        source = {
            "entity": "entity",
            "mqtt": {"host": "127.0.0.1", "port": broker.port, "topic": "plant/all"},
        }
        settings = {"store": str(tmp_path / "store"), "window": "10m", "sources": [source]}
        with gw.Pipeline.from_config(settings) as pipeline:
            pipeline.ingest()  # subscribes
            address = f"mqtt://127.0.0.1:{broker.port}/plant/all"
            assert cli("replay", written.config, "--speed", "inf", "--to", address).returncode == 0
            ledger = pipeline.ingest().ledger
    assert (ledger["read"], ledger["rejected"]) == (written.records, written.damaged)


def test_a_password_in_the_address_is_refused_and_not_shown(written, cli):
    result = cli("replay", written.config, "--to", "mqtt://me:hunter2@127.0.0.1/topic")
    assert result.returncode == 2 and "GAPWEAVE_MQTT_PASSWORD" in result.stderr
    assert "hunter2" not in result.stderr
