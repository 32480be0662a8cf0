"""The Prefect flows. Each takes the path of a config, and leaves the work to the library."""

from collections.abc import Callable
from typing import Any, TypeVar

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed

from gapweave.config import Config, load_config
from gapweave.config.base import SECOND
from gapweave.errors import GapweaveError, StoreBusyError, StoreError, UnreachableError
from gapweave.execution import Executor
from gapweave.pipeline import Pipeline
from gapweave_flows import announcing
from gapweave_flows.opening import open_pipeline

Result = TypeVar("Result")


@flow(name="gapweave-ingest", persist_result=False)
def ingest(config: str) -> Any:
    """Read what is new, and make live rows."""
    return _run("ingest", config, Pipeline.ingest, announcing.ingested)


@flow(name="gapweave-recluster", persist_result=False)
def recluster(config: str) -> Any:
    """Settle what is new or was changed by late records, and check the sensors' health."""
    return _run("recluster", config, Pipeline.recluster, announcing.reclustered)


@flow(name="gapweave-maintenance", persist_result=False)
def maintenance(config: str) -> Any:
    """Join small files, apply retention, and delete unused files."""
    return _run("maintenance", config, Pipeline.maintain, announcing.maintained)


def _run(
    job: str, path: str, work: Callable[[Pipeline], Result], announce: Callable[[Config, Result], None]
) -> Result | State[Any]:
    """A whole pass as a task. A retry opens the store afresh, and goes on from its last commit."""
    config = load_config(path)

    def attempt() -> Result | State[Any]:
        try:
            with open_pipeline(path, executor=_Tasks()) as pipeline:
                result = work(pipeline)
        except StoreBusyError as busy:
            if job == "maintenance":  # it runs seldom, so it waits its turn
                raise
            return Completed(name="Skipped", message=str(busy))  # the other process is doing this work
        announce(config, result)
        return result

    retries, delay_s = config.schedule.retries, config.schedule.retry_delay / SECOND
    return _as_task(
        f"{job} pass",
        attempt,
        retries=retries,
        retry_delay_seconds=[delay_s * 2**number for number in range(max(retries, 1))],
        retry_condition_fn=lambda task, run, state: may_pass(state.data),
    )


def may_pass(error: BaseException) -> bool:
    """Whether trying again could help. It cannot where the config, the data or the store needs a change."""
    if isinstance(error, StoreError) and error.__cause__:  # the disk or the object store failed
        return True
    return isinstance(error, UnreachableError | StoreBusyError) or not isinstance(error, GapweaveError)


class _Tasks(Executor):
    """Makes a task run of each batch."""

    def step(self, name: str, work: Callable[[], Result]) -> Result:
        return _as_task(name, work, retries=0)


def _as_task(name: str, work: Callable[[], Result], **options: Any) -> Result:
    # The result goes round Prefect, which would search it and keep every batch until the flow ends.
    results: list[Result] = []

    def run() -> None:
        results.append(work())

    task(name=name, cache_policy=NO_CACHE, persist_result=False, **options)(run)()
    return results.pop()
