"""Ingest of 2 million JSON lines, by the command's own code and through the Prefect flow on a real server."""

import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.ingest import fleet
from gapweave_flows.opening import open_pipeline
from gapweave_flows.server import free_port, local_server

ROUNDS = 5


def command(config):
    with open_pipeline(config) as pipeline:
        pipeline.ingest()


def seconds(ingest, config):
    shutil.rmtree(config.parent / "store", ignore_errors=True)
    began = time.perf_counter()
    ingest(str(config))
    return time.perf_counter() - began


def main(folder):
    os.environ.update(PREFECT_HOME=str(folder / "prefect"), PREFECT_LOGGING_LEVEL="WARNING")
    config, _ = fleet(folder / "fleet", 2_000_000)
    with local_server(free_port()) as address:
        os.environ["PREFECT_API_URL"] = f"{address}/api"
        from gapweave_flows.flows import ingest

        # The first round is start-up: imports, kernels and connections.
        rounds = [(seconds(command, config), seconds(ingest, config)) for _ in range(1 + ROUNDS)][1:]
    plain, flow = map(statistics.median, zip(*rounds, strict=True))
    print("| The command | The flow | The flow takes longer by |\n|---:|---:|---:|")
    print(f"| {plain:.2f} s | {flow:.2f} s | {flow / plain - 1:.0%} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
