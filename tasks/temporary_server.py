"""A Prefect server on loopback for a process that has none configured. It keeps its history in PREFECT_HOME."""

import atexit
import contextlib
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator

import httpx
from prefect.context import FlowRunContext
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from prefect_evals.utils.processes import Tether

# The first start creates Prefect's database.
_STARTUP_SECONDS = 300
_SHUTDOWN_SECONDS = 10
_starting = threading.Lock()
_url: str | None = None


def configured_url() -> str | None:
    """The server that the user has named, which workers can reach too."""
    url = get_current_settings().api.url
    return url if url and url != _url else None


@contextlib.contextmanager
def on_a_server() -> Iterator[None]:
    """Prefect's own temporary server would outlive `kill -9`, and Ctrl-C would end it before the run is recorded."""
    global _url
    if get_current_settings().api.url or FlowRunContext.get():
        yield
        return
    with _starting:
        _url = _url or _start()
    with temporary_settings({PREFECT_API_URL: _url}):
        yield


def _start() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--no-ui", "--no-scheduler", "--no-late-runs", "--analytics-off"]
    url = f"http://127.0.0.1:{port}/api"
    deadline = time.monotonic() + _STARTUP_SECONDS
    with tempfile.TemporaryFile() as log, httpx.Client(trust_env=False) as client:
        server = Tether(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        atexit.register(_stop, server)
        while server.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                if client.get(f"{url}/health").is_success:
                    return url
            time.sleep(0.1)
        log.seek(0)
        last_words = " ".join(log.read().decode(errors="replace").split())[-400:]
    raise ConnectionError(f"The temporary Prefect server did not start ({last_words})")


def _stop(server: Tether) -> None:
    """It records task runs and events in batches, and writes the last one as it ends."""
    server.process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        server.process.wait(_SHUTDOWN_SECONDS)
    server.end()
