"""`gapweave serve` as a process, with the server that it starts."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest

import gapweave as gw
from gapweave.store import Store
from gapweave_flows.server import free_port
from services.fleets import Feed, both_passes, observed_cells, simulated, twin
from services.processes import eventually, family, kill, listening_addresses, listens, running

SCHEDULE = '[schedule]\ningest = "8s"\nrecluster = "8s"\nmaintenance = "0 0 1 1 *"'


class Served:
    def __init__(self, folder):
        self.config = simulated(folder / "fleet", SCHEDULE, entities=2, windows=100)
        self.whole = twin(self.config, folder / "whole")
        self.store, self.feed, self.port = self.config.parent / "store", Feed(self.config, 2), free_port()
        self.home = {"PREFECT_HOME": str(folder / "prefect")}

    @contextmanager
    def serving(self):
        arguments = "serve", self.config, "--port", self.port
        with running(*arguments, env=self.home, start_new_session=True) as self.process:
            yield self.process

    def runs(self, job, *states):
        assert self.process.poll() is None
        query = {
            "flows": {"name": {"any_": [f"gapweave-{job}"]}},
            "flow_runs": {"state": {"type": {"any_": states}}},
        }
        with suppress(httpx.TransportError), httpx.Client(trust_env=False, timeout=60) as client:
            return client.post(f"http://127.0.0.1:{self.port}/api/flow_runs/filter", json=query).json()
        return []

    def wait(self, condition):
        return eventually(condition, 300, every=0.5)

    def finish(self):
        """Write the rest of the feed, and see it settled."""
        self.feed.grow()
        both_passes(self.whole)
        whole = Store(self.whole.parent / "store")
        self.wait(lambda: Store(self.store).settled.state.get("arrivals") == whole.settled.state["arrivals"])
        assert Store(self.store).ledger() | {"late": 0} == whole.ledger()
        table, expected = gw.read(self.store), gw.read(whole.folder.location)
        assert observed_cells(table) == observed_cells(expected)
        assert table["stage"].to_pylist() == ["settled"] * len(expected)


def test_scheduled_runs_follow_a_growing_feed(tmp_path, capfd):
    served = Served(tmp_path)
    served.feed.grow()
    with served.serving() as serve:
        served.wait(lambda: served.runs("ingest", "COMPLETED"))
        served.finish()
        for job in ("ingest", "recluster"):
            served.wait(lambda job=job: any(run["auto_scheduled"] for run in served.runs(job, "COMPLETED")))
            assert not served.runs(job, "FAILED", "CRASHED")
        assert listening_addresses(family(serve.pid)) == {"127.0.0.1"}
        os.killpg(serve.pid, signal.SIGINT)  # as a terminal does
        assert serve.wait() == 0
    assert not listens(served.port)
    assert "KeyboardInterrupt" not in capfd.readouterr().err


@pytest.mark.slow
def test_runs_resume_after_runner_and_server_are_killed(tmp_path):
    served = Served(tmp_path)
    served.feed.grow()
    with served.serving() as serve:
        served.wait(
            lambda: served.runs("ingest", "COMPLETED") and served.runs("ingest", "PENDING", "RUNNING")
        )
        kill(family(serve.pid))
    with served.serving():
        served.finish()
        assert served.runs("ingest", "CRASHED")


@pytest.mark.slow
def test_a_killed_server_is_replaced_and_none_outlives_the_runner(tmp_path):
    served = Served(tmp_path)
    served.feed.grow()
    with served.serving() as serve:
        served.wait(lambda: served.runs("ingest", "COMPLETED"))
        with running("serve", served.config, env=served.home, stderr=subprocess.PIPE, text=True) as second:
            assert "already serving" in second.communicate()[1]
        (server,) = [each for each in family(serve.pid) if "gapweave_flows.server" in each.cmdline()]
        server.kill()
        served.finish()
        everyone = family(serve.pid)
        try:
            serve.kill()
            eventually(lambda: not listens(served.port))
        finally:
            kill(everyone)
