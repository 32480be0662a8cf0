"""Where the pipeline's work runs. Prefect and Dask plug in by overriding these two methods."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from gapweave.threads import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_order(
    submit: Callable[[Item], "Future[Result]"], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """Each item's result in order, with at most `ahead` more under way, so that memory stays bounded."""
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(submit(item))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


class Executor:
    """Runs everything in this process."""

    def step(self, name: str, work: Callable[[], Result]) -> Result:
        """Do one batch of a pass, in this process. Steps hold state, so a failed one is not repeated."""
        return work()

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """`work` on each item, lazily and in order. `work` is pure; it, the items and the results pickle."""
        threads = thread_count()
        pool = ThreadPoolExecutor(threads, "gapweave-map")
        try:
            yield from in_order(lambda item: pool.submit(work, item), items, 2 * threads)
        finally:
            pool.shutdown(cancel_futures=True)
