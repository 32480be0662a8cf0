import os
import signal
import time
from functools import partial

import psutil
import pytest

from gapweave import stream
from gapweave.config.operations import DaskConfig
from gapweave.execution import Executor
from gapweave.recluster import plan
from gapweave.sources import pieces
from gapweave_flows.opening import open_pipeline
from services.fleets import assert_same_store, both_passes, contents, simulated, twin
from services.processes import family, listening_addresses

pytest.importorskip("prefect_dask")

from gapweave_flows.dask_executor import DaskExecutor


@pytest.fixture(scope="module")
def cluster():
    """An executor that has started two local workers."""
    with DaskExecutor(DaskConfig(workers=2), Executor()) as executor:
        yield executor


@pytest.fixture
def sharded(monkeypatch):
    """Makes a small fleet into several pieces, spans and blocks."""
    monkeypatch.setattr(pieces, "PIECE_BYTES", 100_000)
    monkeypatch.setattr(stream, "_SPAN_CELLS", 5_000)
    monkeypatch.setattr(plan, "_BLOCK_ENTITIES", 2)


def test_results_come_in_order_from_other_processes(cluster):
    def slowly(item):
        time.sleep(0.05)
        return item, os.getpid()

    items = [(len, "like a task"), *range(9)]
    found, workers = zip(*cluster.map(slowly, items), strict=True)
    assert list(found) == items
    assert len(set(workers) - {os.getpid()}) == 2
    with pytest.raises(ZeroDivisionError):
        list(cluster.map(lambda number: 1 / number, [1, 0]))


def test_a_local_cluster_listens_on_loopback_only(cluster):
    workers = cluster.client.run(os.getpid).values()
    assert listening_addresses([psutil.Process(), *(family(pid)[0] for pid in workers)]) == {"127.0.0.1"}


def test_one_item_starts_no_cluster():
    with DaskExecutor(DaskConfig(workers=2), Executor()) as executor:
        assert list(executor.map(lambda _: os.getpid(), [0])) == [os.getpid()]


@pytest.mark.parametrize("completion", ["centres", pytest.param("context", marks=pytest.mark.slow)])
def test_the_table_is_the_single_process_one_though_a_worker_is_killed(
    cluster, sharded, tmp_path, monkeypatch, completion
):
    alone = simulated(tmp_path / "alone", completion=completion, entities=6)
    spread = twin(alone, tmp_path / "spread", f'[dask]\naddress = "{cluster.client.scheduler.address}"')
    both_passes(alone)
    ours, diary = os.getpid(), tmp_path / "diary"
    diary.mkdir()

    def noted(work, item):
        result = work(item)
        kind = type(result).__name__
        if os.getpid() != ours:
            (diary / kind).touch()
            if kind == "Settled":  # its file is written, and its result is never delivered
                try:
                    (diary / "killed").touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
                except FileExistsError:
                    pass
        return result

    usual = DaskExecutor.map
    monkeypatch.setattr(
        DaskExecutor, "map", lambda self, work, items: usual(self, partial(noted, work), items)
    )
    with open_pipeline(spread, clock=lambda: 0.0) as pipeline:
        pipeline.ingest()
        pipeline.recluster()
    done_by_workers = {path.name for path in diary.iterdir()}
    assert done_by_workers > {"Rows", "Survey", "Settled", "killed"}  # and the pieces of files
    assert_same_store(spread.parent / "store", contents(alone.parent / "store"), tolerance=1e-9)
