"""Flows that run with no Prefect server configured, on a temporary one that ends with this process."""

import atexit
import importlib
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, ParamSpec, TypeVar
from unittest.mock import patch

import httpx
from prefect import Flow
from prefect.context import FlowRunContext
from prefect.settings import (
    PREFECT_API_URL,
    PREFECT_SERVER_ANALYTICS_ENABLED,
    PREFECT_SERVER_EPHEMERAL_ENABLED,
    PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS,
    get_current_settings,
    temporary_settings,
)

from prefect_evals.errors import InputError
from prefect_evals.locations import redact
from prefect_evals.processes import Tether
from prefect_evals.spec import without_secrets

P = ParamSpec("P")
R = TypeVar("R")

# The first start creates Prefect's database, which can take longer than its default limit of 20 seconds.
_STARTUP_SECONDS = 300
# A run imports these when it needs them, which takes seconds. While the server starts, they cost nothing.
_NEEDED_LATER = ("transformers.utils.chat_template_utils", "scipy.optimize", "pandas", "matplotlib.figure")


class SelfServingFlow(Flow[P, R]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with _server():
            return super().__call__(*args, **kwargs)

    def with_options(self, **options: Any) -> Any:
        flow = super().with_options(**options)
        flow.__class__ = type(self)  # Prefect makes a plain one, which would record secrets.
        return flow

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        shown: dict[str, Any] = without_secrets(super().serialize_parameters(parameters))
        return shown


@contextmanager
def explaining_server_faults(advice: str) -> Iterator[None]:
    """For the command line: a server that is away is wrong input."""
    try:
        yield
    except (RuntimeError, httpx.HTTPError) as error:
        url = get_current_settings().api.url
        if not url or not isinstance(error.__cause__ if isinstance(error, RuntimeError) else error, httpx.HTTPError):
            raise
        raise InputError(redact(f"Cannot use the Prefect server at {url} ({error}). {advice}")) from None


@contextmanager
def _server() -> Iterator[None]:
    settings = get_current_settings()
    if settings.api.url or FlowRunContext.get():
        yield
        return
    patience = max(_STARTUP_SECONDS, settings.server.ephemeral.startup_timeout_seconds)
    with temporary_settings(
        {
            # Prefect takes an empty URL for a server when it sends events, and then records no task run.
            PREFECT_API_URL: None,
            PREFECT_SERVER_ANALYTICS_ENABLED: False,
            PREFECT_SERVER_EPHEMERAL_ENABLED: True,
            PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS: patience,
        }
    ):
        _tether_temporary_server()
        yield


def _tether_temporary_server() -> None:
    """Prefect stops its server at exit only, so `kill -9` would orphan it, and a signal would end it too early."""
    from prefect.server.api.server import SubprocessASGIServer

    server: Any = SubprocessASGIServer()
    if server.running:
        return

    def tethered(args: list[str], **options: Any) -> subprocess.Popen:
        tether = Tether(args, **options)
        atexit.register(tether.end)
        return tether.process

    def start() -> subprocess.Popen:
        with patch(f"{SubprocessASGIServer.__module__}.subprocess", SimpleNamespace(Popen=tethered)):
            process = SubprocessASGIServer._run_uvicorn_command(server)
        for module in _NEEDED_LATER:
            importlib.import_module(module)
        return process

    server._run_uvicorn_command = start
