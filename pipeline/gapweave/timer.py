"""Work that repeats in the background."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("gapweave")


@contextmanager
def every(seconds: float, work: Callable[[], object], name: str, *, at_once: bool = False) -> Iterator[None]:
    """Do `work` on a thread, `seconds` after each time it ends. A failure is logged, and tried again."""
    stop = threading.Event()

    def repeat() -> None:
        wait = 0.0 if at_once else seconds
        while not stop.wait(wait):
            wait = seconds
            try:
                work()
            except Exception as error:
                log.error("The %s failed, and will be tried again: %s", name, error)

    thread = threading.Thread(target=repeat, name=f"gapweave {name}", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
