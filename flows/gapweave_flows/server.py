"""A Prefect server of our own, for users who have none. Run as a module, this is that server."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from gapweave.errors import UnreachableError
from gapweave_flows import NO_ANALYTICS

_LOOPBACK = "127.0.0.1"
_START_S = 180
_STOP_S = 10


def free_port(wanted: int = 0) -> int:
    """`wanted` if nothing listens there, or else any free port."""
    try:
        probe = socket.create_server((_LOOPBACK, wanted))
    except OSError:
        probe = socket.create_server((_LOOPBACK, 0))
    with probe:
        return int(probe.getsockname()[1])


@contextmanager
def local_server(port: int) -> Iterator[str]:
    """A server with its scheduler, on Prefect's usual database. Gives the address of its pages."""
    address = f"http://{_LOOPBACK}:{port}"
    settings = {
        **NO_ANALYTICS,
        # By default any web page that the user opens may call the API, and so run code here.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"{address},http://localhost:{port}",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    # In a session of its own, Ctrl-C reaches the runner first, which needs the server to sign off.
    server = subprocess.Popen(
        [sys.executable, "-m", __name__, str(port)],
        env=os.environ | settings,
        stdin=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        _wait_for(server, address)
        yield address
    finally:
        server.terminate()
        try:
            server.communicate(timeout=_STOP_S)
        except subprocess.TimeoutExpired:
            server.kill()
            server.communicate()


def _wait_for(server: "subprocess.Popen[bytes]", address: str) -> None:
    deadline = time.monotonic() + _START_S
    with httpx.Client(trust_env=False) as client:
        while server.poll() is None and time.monotonic() < deadline:
            try:
                client.get(f"{address}/api/health").raise_for_status()
            except httpx.HTTPError:
                time.sleep(0.2)
            else:
                return
    raise UnreachableError(f"The Prefect server at {address} did not start. Its own messages are above.")


def _stop_with_parent() -> None:
    """The pipe closes however the parent ends, SIGKILL included."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    import uvicorn
    from prefect.server.api.server import create_app

    threading.Thread(target=_stop_with_parent, daemon=True).start()
    uvicorn.run(
        create_app(final=True),
        host=_LOOPBACK,
        port=int(sys.argv[1]),
        log_level="error",
        timeout_graceful_shutdown=2,
    )
