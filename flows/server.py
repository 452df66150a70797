"""Flows that need no configured Prefect server, and record no secret among their parameters."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import httpx
from prefect import Flow

from prefect_evals.errors import InputError
from prefect_evals.spec import without_secrets
from prefect_evals.spec.inline_data import without_records
from prefect_evals.tasks.temporary_server import configured_url, on_a_server
from prefect_evals.utils.paths import redact

P = ParamSpec("P")
R = TypeVar("R")
PrefectArguments = dict[str, Any]


class SelfServingFlow(Flow[P, R]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with on_a_server():
            return super().__call__(*args, **kwargs)

    def with_options(self, **options: Any) -> Any:
        # Prefect returns a plain flow, which would record secrets.
        flow = copy.copy(self)
        vars(flow).update(vars(super().with_options(**options)))
        return flow

    def serialize_parameters(self, parameters: PrefectArguments) -> PrefectArguments:
        return without_secrets(super().serialize_parameters(without_records(parameters)))


@contextmanager
def explaining_server_errors(advice: str) -> Iterator[None]:
    """For the command line: a server that is down is wrong input."""
    try:
        yield
    except (RuntimeError, httpx.HTTPError) as error:
        url = configured_url()
        cause = error.__cause__ if isinstance(error, RuntimeError) else error
        if not url or not isinstance(cause, httpx.HTTPError):
            raise
        raise InputError(redact(f"Cannot use the Prefect server at {url} ({error}). {advice}")) from None
