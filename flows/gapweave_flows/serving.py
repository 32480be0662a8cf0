"""Running a config's deployments from this process, through restarts of it or of the server."""

import asyncio
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import UUID

from filelock import FileLock, Timeout
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.deployments.runner import RunnerDeployment
from prefect.runner import Runner
from prefect.settings import get_current_settings, temporary_settings
from prefect.states import Crashed

from gapweave.config import Config, load_config
from gapweave.config.base import SECOND
from gapweave.errors import StoreBusyError
from gapweave_flows.deployments import (
    deployments,
    describe,
    require_server,
    server_trouble,
    timings,
)
from gapweave_flows.naming import deployment_name
from gapweave_flows.server import free_port, local_server

_RECONNECT_S = 5


def serve(config_path: str | Path, *, port: int = 4200, tell: Callable[[str], None] = print) -> None:
    """Run the deployments on their schedules until SIGINT or SIGTERM."""
    config, planned = load_config(config_path), deployments(config_path)
    with _alone(deployment_name(config)):
        if get_current_settings().api.url:
            require_server()
            while not _run(config, planned, tell):
                while server_trouble():
                    time.sleep(_RECONNECT_S)
            return
        while True:
            with local_server(free_port(port)) as address:
                tell(f"Prefect's pages are at {address}")
                with temporary_settings({"api.url": f"{address}/api"}):
                    if _run(config, planned, tell):
                        return


@contextmanager
def _alone(name: str) -> Iterator[None]:
    try:
        held = FileLock(get_current_settings().home / f"gapweave-{name}.lock").acquire(blocking=False)
    except Timeout:
        raise StoreBusyError(f"Another `gapweave serve` is already serving {name}. Stop it first.") from None
    with held:
        yield


def _run(config: Config, planned: list[RunnerDeployment], tell: Callable[[str], None]) -> bool:
    """True when told to stop, and False when the server was lost."""
    intervals_s = [timing / SECOND for timing in timings(config).values() if isinstance(timing, int)]
    poll_s = max(1, min([50, *intervals_s]) / 5)
    runner = Runner(deployment_name(config), query_seconds=poll_s, prefetch_seconds=poll_s)
    try:
        ids = [asyncio.run(runner.aadd_deployment(deployment)) for deployment in planned]
        with get_client(sync_client=True) as client:
            for id in ids:
                _free_slot(client, id)
            client.create_flow_run_from_deployment(ids[0])  # the first ingest need not wait its turn
        tell("\n  ".join(["Serving, until Ctrl-C:", *describe(config)]))
        if asyncio.run(_until_stopped(runner)):
            return True
    except Exception:
        if not server_trouble():
            raise
    tell("The Prefect server is gone. Runs resume when it is back.")
    return False


async def _until_stopped(runner: Runner) -> bool:
    with _stopping_on_ctrl_c(runner):
        # Left to itself, the runner waits minutes for a lost server, and then frees no slot.
        serving, lost = asyncio.create_task(runner.start()), asyncio.create_task(_server_lost())
        await asyncio.wait([serving, lost], return_when=asyncio.FIRST_COMPLETED)
        if serving.done():
            serving.result()
            return True
        runner.pause_on_shutdown = False
        serving.cancel()
        await asyncio.gather(serving, return_exceptions=True)
        return False


async def _server_lost() -> None:
    misses = 0
    while misses < 2:
        await asyncio.sleep(_RECONNECT_S)
        misses = misses + 1 if await asyncio.to_thread(server_trouble) else 0


@contextmanager
def _stopping_on_ctrl_c(runner: Runner) -> Iterator[None]:
    """Ctrl-C stops the runner as SIGTERM does, and the runner cancels its runs."""
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield
        return
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, runner.handle_sigterm)
    # The terminal signals the runs too, and each would die with a traceback. They inherit this thread's
    # mask, so another thread is left to take the signal.
    ended = threading.Event()
    threading.Thread(target=ended.wait).start()
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)
        ended.set()


def _free_slot(client: SyncPrefectClient, deployment: UUID) -> None:
    """Close the runs of a runner that was killed. Each would keep its deployment's one slot for ever."""
    unfinished = FlowRunFilter.model_validate(
        {
            "deployment_id": {"any_": [deployment]},
            "state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}},
        }
    )
    for run in client.read_flow_runs(flow_run_filter=unfinished):
        client.set_flow_run_state(run.id, Crashed(message="Its runner stopped before it ended."), force=True)
    if limit := client.read_deployment(deployment).global_concurrency_limit:
        client.update_global_concurrency_limit(limit.name, GlobalConcurrencyLimitUpdate(active_slots=0))
