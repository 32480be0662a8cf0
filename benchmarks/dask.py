"""Both passes in one process and on two Dask workers, with the tables compared.

python -m benchmarks.dask [WINDOWS]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from gapweave.config.operations import DaskConfig
from gapweave.execution import Executor
from gapweave.pipeline import Pipeline
from gapweave_flows.dask_executor import DaskExecutor
from gapweave_sim import Faults
from tests.services.fleets import assert_same_store, both_passes, contents, simulated, twin

ENTITIES = 100


def passes(config, executor):
    with Pipeline.from_config(config, executor=executor, clock=lambda: 0.0) as pipeline:
        for job in (pipeline.ingest, pipeline.recluster):
            began = time.perf_counter()
            job()
            yield time.perf_counter() - began


def main(folder, windows):
    shape = {
        "completion": "context",
        "entities": ENTITIES,
        "fleet": "uniform",
        "faults": Faults.only(dropped=0.15),
    }
    files = simulated(folder / "files", windows=windows, **shape)
    warm_up = simulated(folder / "warm", windows=100, **shape | {"entities": 2})
    print("| Where | Ingest | Recluster | Speed-up of both |\n|---|---:|---:|---:|")
    totals = []

    def measure(name, executor):
        # Start-up aside: each worker loads the kernels first.
        list(executor.map(both_passes, [twin(warm_up, folder / f"warm{len(totals)}-{n}") for n in range(2)]))
        config = twin(files, folder / str(len(totals)))
        ingest, recluster = passes(config, executor)
        totals.append(ingest + recluster)
        print(f"| {name} | {ingest:.1f} s | {recluster:.1f} s | {totals[0] / totals[-1]:.2f}x |", flush=True)
        assert_same_store(config.parent / "store", contents(folder / "0" / "store"), tolerance=1e-9)

    for threads in ("1", "2"):
        os.environ["GAPWEAVE_THREADS"] = threads
        measure(f"One process, `GAPWEAVE_THREADS={threads}`", Executor())
    with DaskExecutor(DaskConfig(workers=2), Executor()) as cluster:
        measure("Two Dask workers of one thread each", cluster)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1_100)
