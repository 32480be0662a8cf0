"""The flows, on one real server."""

import json
import os
import subprocess
import sys
from collections import Counter

import httpx
import pytest
from prefect import get_client
from prefect.blocks.system import Secret
from prefect.settings import temporary_settings

import gapweave as gw
from gapweave.config import load_config
from gapweave.config.mqtt import MqttConfig
from gapweave.errors import ConfigError, InputError, StoreError, UnreachableError
from gapweave.sources.broker import publish
from gapweave.store import Store
from gapweave.store.table import Table
from gapweave_flows import flows
from gapweave_flows.deployments import deployments
from gapweave_flows.server import free_port, local_server
from gapweave_sim import Faults
from services.fleets import assert_same_store, both_passes, contents, simulated, twin
from services.mosquitto import PROGRAM, Mosquitto, password_settings
from services.processes import eventually, running

QUICK_RETRIES = '[schedule]\nretries = 2\nretry_delay = "1ms"'


@pytest.fixture(scope="module")
def api():
    with (
        local_server(free_port()) as address,
        temporary_settings({"api.url": f"{address}/api"}),
        httpx.Client(base_url=f"{address}/api", trust_env=False, timeout=60) as client,
    ):
        yield client


def search(api, what, **query):
    return api.post(f"/{what}/filter", json=query).raise_for_status().json()


def run(flow, config):
    return flow(str(config), return_state=True)


def of_run(state):
    return {"flow_runs": {"id": {"any_": [str(state.state_details.flow_run_id)]}}}


def artifacts(api, state):
    found = search(api, "artifacts", **of_run(state))
    assert {artifact["type"] for artifact in found} == {"table"}
    return {artifact["key"].split("-", 1)[1]: json.loads(artifact["data"]) for artifact in found}


def events(api, fleet):
    query = {"event": {"prefix": ["gapweave."]}, "resource": {"labels": {"gapweave.fleet": fleet}}}
    return search(api, "events", filter=query)["events"]


def test_the_flows_give_the_commands_table_and_tell_of_it(api, tmp_path, cli):
    config = simulated(tmp_path / "flow", '[schedule]\nname = "same"')
    by_command = twin(config, tmp_path / "command")
    assert [cli(name, by_command).returncode for name in ("ingest", "recluster")] == [0, 0]
    ingested, reclustered, maintained = (
        run(f, config) for f in (flows.ingest, flows.recluster, flows.maintenance)
    )
    assert_same_store(config.parent / "store", contents(by_command.parent / "store"))

    ledger = Store(config.parent / "store").ledger()
    assert {row["records"]: row["this run"] for row in artifacts(api, ingested)["ledger"]} == ledger
    told = artifacts(api, reclustered)
    assert [row["id"] for row in told["regimes"]] == reclustered.result().model.ids.tolist()
    assert "temp" in {row["field"] for row in told["fill-quality"]}
    assert "maintenance" in artifacts(api, maintained)

    def steps():
        return Counter(
            task["name"].rsplit("-", 1)[0] for task in search(api, "task_runs", **of_run(ingested))
        )

    eventually(lambda: steps().keys() == {"ingest pass", "read", "merge", "cluster"}, every=0.3)
    assert steps().total() < 20 < ledger["read"] / 100  # a task is a batch, not a record


def test_a_new_regime_and_a_dead_sensor_are_announced_once(api, tmp_path):
    name = "![x](http://127.0.0.1/x) <b>\x1b[31m"
    config = simulated(tmp_path, '[schedule]\nname = "told"', fleet="uniform", faults=Faults.only())
    records = tmp_path / "raw" / "records.jsonl"
    rows = [json.loads(line) for line in records.read_text().splitlines()]
    for number, row in enumerate(rows):
        if row["entity"] == "unit-1":
            row["entity"] = name
            if number > 0.7 * len(rows):
                row.pop("a1", None)
    records.write_text("".join(json.dumps(row) + "\n" for row in rows))
    run(flows.ingest, config)
    state = run(flows.recluster, config)
    run(flows.recluster, config)
    run(flows.maintenance, config)

    regimes = state.result().model.ids.tolist()
    eventually(lambda: len(events(api, "told")) > len(regimes), every=0.3)
    last = run(flows.recluster, config)
    # Events arrive in order, so once this run's end is known, so is any repeat before it.
    ended = {"event": {"name": ["prefect.flow-run.Completed"]}}
    ended["resource"] = {"id": [f"prefect.flow-run.{last.state_details.flow_run_id}"]}
    eventually(lambda: search(api, "events", filter=ended)["events"], every=0.3)
    found = events(api, "told")
    assert sorted(e["payload"]["id"] for e in found if e["event"] == "gapweave.regime.new") == sorted(regimes)
    (dead,) = [event["payload"] for event in found if event["event"] == "gapweave.sensor.silent"]
    assert (dead["entity"], [row["field"] for row in dead["fields"]]) == (name, ["a1"])
    assert name.replace("\x1b", "\\x1b") in [row["entity"] for row in artifacts(api, state)["sensor-health"]]


@pytest.mark.parametrize(
    ("fault", "attempts"),
    [
        (UnreachableError("no answer"), 3),
        (ConfigError("wrong"), 1),
        (InputError("bad"), 1),
        (StoreError("new"), 1),
    ],
)
def test_only_faults_that_may_pass_are_retried(api, tmp_path, monkeypatch, fault, attempts):
    calls = []

    def fail(pipeline):
        calls.append(pipeline)
        raise fault

    monkeypatch.setattr(gw.Pipeline, "ingest", fail)
    state = run(flows.ingest, simulated(tmp_path, QUICK_RETRIES, windows=10))
    assert (state.is_failed(), len(calls)) == (True, attempts)
    assert str(fault) in state.message


def test_a_retry_goes_on_from_the_last_commit(api, tmp_path, monkeypatch):
    config = simulated(tmp_path / "flow", QUICK_RETRIES)
    both_passes(unbroken := twin(config, tmp_path / "unbroken"))
    commit, failed = Table.commit, set()

    def fail_once_for_each_table(table, *arguments):
        if (name := os.path.basename(table.folder.location)) not in failed and name != "rejects":
            failed.add(name)
            raise OSError("the network share went away")
        commit(table, *arguments)

    monkeypatch.setattr(Table, "commit", fail_once_for_each_table)
    assert run(flows.ingest, config).is_completed() and run(flows.recluster, config).is_completed()
    assert failed == {"readings", "live", "settled"}
    assert_same_store(config.parent / "store", contents(unbroken.parent / "store"))


def test_a_run_is_skipped_while_another_process_does_its_job(api, tmp_path):
    config = simulated(tmp_path, windows=10)
    with Store(tmp_path / "store").lock("ingest"):
        state = run(flows.ingest, config)
    assert (state.name, state.is_completed()) == ("Skipped", True)


@pytest.mark.skipif(not PROGRAM, reason="needs Mosquitto")
def test_a_password_from_a_secret_is_written_nowhere(api, tmp_path, caplog):
    password, folder = "open-sesame-4711", tmp_path / "fleet"
    folder.mkdir()
    with Mosquitto(tmp_path, *password_settings(tmp_path, "ann", password)) as broker:
        mqtt = f'port = {broker.port}, topic = "a/{{entity}}", username = "ann", password_secret = "broker"'
        (config := folder / "gapweave.toml").write_text(f'window = "1m"\n[[sources]]\nmqtt = {{ {mqtt} }}')
        assert "no Secret block" in run(flows.ingest, config).message
        Secret(value=password).save("broker")
        run(flows.ingest, config)
        publish(MqttConfig(port=broker.port, topic="#", username="ann"), [("a/x", b"1")], password=password)
        state = run(flows.ingest, config)
    assert state.result().ledger["merged"] == 1
    known = [search(api, what, **of_run(state)) for what in ("flow_runs", "task_runs", "artifacts")]
    assert password not in f"{known} {search(api, 'logs')} {caplog.text}"
    assert not [
        path for path in folder.rglob("*") if path.is_file() and password.encode() in path.read_bytes()
    ]


def test_schedules_come_from_the_config(tmp_path, cli):
    settings = 'every = "2h"\n[schedule]\nmaintenance = "0 3 * * *"\ntimezone = "Europe/Rome"'
    config = simulated(tmp_path, settings, windows=10)
    ingest, recluster, maintenance = (each.schedules[0].schedule for each in deployments(config))
    assert (ingest.interval.total_seconds(), recluster.interval.total_seconds()) == (60, 7_200)
    assert (maintenance.cron, maintenance.timezone) == ("0 3 * * *", "Europe/Rome")
    config.write_text(config.read_text().replace("0 3 *", "0 25 *"))
    refused = cli("serve", config)
    assert refused.returncode == 2 and "schedule.maintenance = '0 25 * * *'" in refused.stderr
    config.write_text(config.read_text().replace("0 25 * * *", "daily"))
    with pytest.raises(ConfigError, match=r"schedule\.maintenance = 'daily'"):
        load_config(config)


def test_our_server_keeps_to_itself(api):
    assert api.get("/admin/settings").json()["server"]["analytics_enabled"] is False
    foreign = api.get("/health", headers={"Origin": "http://site.example"})
    assert "access-control-allow-origin" not in foreign.headers


def test_importing_the_flows_switches_analytics_off():
    check = (
        "import gapweave_flows, os; from prefect.settings import get_current_settings as settings;"
        "print(os.environ['DO_NOT_TRACK'], settings().server.analytics_enabled)"
    )
    bare = {
        name: value for name, value in os.environ.items() if "ANALYTICS" not in name and "TRACK" not in name
    }
    assert subprocess.check_output([sys.executable, "-c", check], env=bare, text=True) == "1 False\n"


@pytest.mark.slow
def test_a_worker_runs_the_deployments_of_a_work_pool(api, tmp_path, cli):
    config = simulated(tmp_path / "fleet", '[schedule]\nname = "pooled"\ningest = "0 0 1 1 *"', windows=50)
    refused = cli("serve", config, "--work-pool", "sensors")
    assert refused.returncode == 2 and "no work pool 'sensors'" in refused.stderr
    api.post("/work_pools/", json={"name": "sensors", "type": "process"}).raise_for_status()
    assert cli("serve", config, "--work-pool", "sensors").returncode == 0
    with get_client(sync_client=True) as client:
        for job in ("recluster", "maintenance", "ingest"):
            deployment = client.read_deployment_by_name(f"gapweave-{job}/pooled")
            assert deployment.work_pool_name == "sensors"
        started = client.create_flow_run_from_deployment(deployment.id)
        worker = [sys.executable, "-m", "prefect", "worker", "start", "--pool", "sensors", "--run-once"]
        environment = os.environ | {"PREFECT_API_URL": str(api.base_url).rstrip("/")}
        subprocess.run(worker, env=environment, cwd=tmp_path, check=True)
        assert client.read_flow_run(started.id).state.is_completed()
    assert Store(config.parent / "store").ledger()["merged"] > 0


@pytest.mark.slow
def test_serve_uses_a_configured_server_and_leaves_it_running(api, tmp_path):
    config = simulated(tmp_path, '[schedule]\nname = "guest"', windows=50)
    with running("serve", config, env={"PREFECT_API_URL": str(api.base_url).rstrip("/")}) as serve:
        done = {
            "deployments": {"name": {"any_": ["guest"]}},
            "flow_runs": {"state": {"type": {"any_": ["COMPLETED"]}}},
        }
        eventually(lambda: search(api, "flow_runs", **done), every=0.5)
        serve.terminate()
        assert serve.wait() == 0
    assert [each["paused"] for each in search(api, "deployments", deployments=done["deployments"])] == [
        True
    ] * 3
