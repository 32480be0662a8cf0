"""Spreading the pipeline's pure work over a Dask cluster."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import chain, islice
from typing import Any, Generic, Self, TypeVar

import dask
from prefect_dask.task_runners import DaskTaskRunner

from gapweave.config.operations import DaskConfig
from gapweave.errors import UnreachableError
from gapweave.execution import Executor, in_order
from gapweave.threads import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

_PATIENCE_S = 60


class _Call(Generic[Item, Result]):
    """Opaque to Dask, which would search an argument's tuples and strings for tasks and keys."""

    def __init__(self, work: Callable[[Item], Result], item: Item) -> None:
        self._work, self._item = work, item

    def __call__(self) -> Result:
        return self._work(self._item)


class DaskExecutor(Executor):
    """Maps on the cluster, which is started or joined only once there is work to share."""

    def __init__(self, config: DaskConfig, local: Executor) -> None:
        self._config, self._local = config, local
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def step(self, name: str, work: Callable[[], Result]) -> Result:
        return self._local.step(name, work)

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        items = iter(items)
        first = list(islice(items, 2))
        if len(first) < 2:
            yield from map(work, first)
            return
        client = self.client
        threads = sum(client.nthreads().values())

        def submit(item: Item) -> Any:
            # Plain Dask tasks: a Prefect task for each would cost more than most of them take.
            # The scheduler keeps each call, not only its result, so it can repeat a dead worker's.
            return client.submit(_Call(work, item), pure=False)

        yield from in_order(submit, chain(first, items), 2 * max(threads, 1))

    @cached_property
    def client(self) -> Any:
        self._stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}))
        if workers := self._config.workers:
            runner = DaskTaskRunner(cluster_kwargs=_on_loopback(workers))
        else:
            runner = DaskTaskRunner(address=self._config.address)
        runner.logger.disabled = True  # it would announce a dashboard that is not there
        try:
            client = self._stack.enter_context(runner).client
            client.wait_for_workers(workers or 1, timeout=_PATIENCE_S)
        except OSError as error:
            raise UnreachableError(f"The Dask cluster is not ready: {error}. Check `[dask]`.") from None
        return client


def _on_loopback(workers: int) -> dict[str, Any]:
    return {
        "n_workers": workers,
        "threads_per_worker": 1,
        "env": {"GAPWEAVE_THREADS": str(max(1, thread_count() // workers))},
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",  # None would leave its HTTP server on every interface
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.ERROR,
    }
