import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

GAPWEAVE = [sys.executable, "-c", "from gapweave_flows.cli import main; main()"]


def eventually(condition, seconds=120, every=0.05):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(every)
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def family(pid):
    """A process and its descendants."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    return []


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)


def listening_addresses(processes):
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found |= {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"}
    return found


@contextmanager
def running(*arguments, env=None, **options):
    """A `gapweave` command in the background. What is left of it at the end is killed."""
    process = subprocess.Popen([*GAPWEAVE, *map(str, arguments)], env=os.environ | (env or {}), **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            kill(family(process.pid))
        process.wait()
