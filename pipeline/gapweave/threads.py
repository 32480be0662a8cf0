"""One thread pool for kernels, which are serial and release the GIL."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_worker = threading.local()


def thread_count() -> int:
    """`GAPWEAVE_THREADS`, or the cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("GAPWEAVE_THREADS") or cores or 1)


def may_start_threads() -> bool:
    """Not while Python exits, which is when a pipeline that was left open commits."""
    return threading.main_thread().is_alive()


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool without its threads.
    return ThreadPoolExecutor(threads, "gapweave", initializer=lambda: setattr(_worker, "busy", True))


def thread_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`work` on every item, in order. A nested call runs serially, so the pool cannot wait on itself."""
    items = list(items)
    if (
        len(items) < 2
        or getattr(_worker, "busy", False)
        or (threads := thread_count()) < 2
        or not may_start_threads()
    ):
        return [work(item) for item in items]
    todo, results = enumerate(items), dict[int, Result]()

    def drain() -> None:
        for index, item in todo:
            results[index] = work(item)

    # The caller works too: it is already on a core, and need not wait for a thread to wake.
    helpers = [_pool(threads, os.getpid()).submit(drain) for _ in items[1:threads]]
    _worker.busy = True
    try:
        drain()
    finally:
        _worker.busy = False
        deque(todo, 0)  # after an error, start nothing more
        for started in [helper for helper in helpers if not helper.cancel()]:
            started.result()
    return [results[index] for index in range(len(items))]
