"""Calls to a Triton server over gRPC, and what its errors mean for a retry."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from tritonclient.grpc import InferInput, InferRequestedOutput
from tritonclient.grpc.aio import InferenceServerClient
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

from prefect_evals.engines.triton.worker_options import TritonWorkerOptions
from prefect_evals.engines.worker.retry import START_SECONDS, Failed, Unavailable, cause_in
from prefect_evals.errors import EngineError, RowError

TritonJson = dict[str, Any]
TritonArrays = dict[str, Any]
"""A call's inputs or outputs by name: NumPy arrays, or values that become one."""

# Giving any replaces the client's own, so the limits on size come too. gRPC would wait minutes to reconnect.
_CHANNEL = [
    ("grpc.max_send_message_length", 2**31 - 1),
    ("grpc.max_receive_message_length", 2**31 - 1),
    ("grpc.max_reconnect_backoff_ms", 2000),
]
# An error within a stream has no status, only a message.
_EVICTED = re.compile(r"LoRA task \d+ not found in cache")
_BUSY_OR_DOWN = re.compile(
    "Cache is full|maximum queue size|unknown model|not ready|no available versions|is (stopping|exiting)",
    re.IGNORECASE,
)
_WRONG = re.compile(
    "exceed|invalid|expected|larger than|not enabled|not within|too few|must be|need to build|not supported",
    re.IGNORECASE,
)
_DENIED = ("UNAUTHENTICATED", "PERMISSION_DENIED")


class Evicted(Failed):
    """The server no longer has an adapter."""


class Client:
    """Made and used in one event loop."""

    def __init__(self, options: TritonWorkerOptions) -> None:
        self._options = options
        bearer = {"authorization": f"Bearer {options['api_key']}"} if options["api_key"] else {}
        self._headers = bearer | {name.lower(): value for name, value in options["headers"].items()}
        for key in ("ca_file", "cert_file", "key_file"):
            path = options[key]
            if path and not Path(path).is_file():
                raise EngineError(f"`{key}`: there is no file {path}. Check the path")
        self._client = InferenceServerClient(
            options["url"],
            ssl=options["tls"],
            root_certificates=options["ca_file"],
            certificate_chain=options["cert_file"],
            private_key=options["key_file"],
            channel_args=_CHANNEL,
        )

    async def close(self) -> None:
        await self._client.close()

    async def read(self, what: str, model: str) -> TritonJson:
        """A model's `metadata` or `config`, which are empty if there is no such model."""
        ask = getattr(self._client, f"get_model_{what}")
        try:
            found = await ask(model, headers=self._headers, as_json=True, client_timeout=START_SECONDS)
        except InferenceServerException as error:
            if "unknown model" in error.message():
                return {}
            raise self._classify(error.status(), error.message()) from None
        return dict(found.get(what, found))

    async def infer(
        self, model: str, declared: dict[str, TritonJson], values: TritonArrays, outputs: list[str], request_id: str
    ) -> AsyncGenerator[TritonArrays, None]:
        """One stream for each request serves plain and decoupled models."""
        inputs = [_tensor(declared[name], value) for name, value in values.items()]

        async def only_request() -> AsyncIterator[dict[str, object]]:
            wanted = list(map(InferRequestedOutput, outputs))
            yield {"model_name": model, "inputs": inputs, "outputs": wanted, "request_id": request_id}

        call = self._client.stream_infer(only_request(), headers=self._headers)
        failure = None
        try:
            async for result, error in call:
                # It is raised once the stream has ended, which then needs no cancelling.
                if error and not failure:
                    failure = self._classify(None, error.message())
                if failure:
                    continue
                arrays = {name: result.as_numpy(name) for name in outputs}
                if found := {name: array for name, array in arrays.items() if array is not None}:
                    yield found
        except grpc.aio.AioRpcError as error:
            raise failure or self._classify(str(error.code()), error.details()) from None
        finally:
            call.cancel()
        if failure:
            raise failure

    def _classify(self, status: str | None, message: str | None) -> Exception:
        # A Python model wraps the cause in a traceback, whose source lines could match anything.
        lines = [line for line in (message or "").splitlines() if not line.startswith((" ", "Traceback", "At:"))]
        cause = cause_in(" ".join(lines), self._options)
        if status and status.endswith(_DENIED):
            return EngineError(f"the server says: {cause}. Check `api_key` and `headers`")
        if _EVICTED.search(cause):
            return Evicted(cause)
        if _BUSY_OR_DOWN.search(cause) or (status and status.endswith("UNAVAILABLE")):
            return Unavailable(cause)
        is_wrong = status.endswith("INVALID_ARGUMENT") if status else _WRONG.search(cause)
        return RowError(f"the server refused the request: {cause}") if is_wrong else Failed(cause)


def _tensor(declared: TritonJson, value: Any) -> Any:
    array = np.asarray(value, triton_to_np_dtype(declared["datatype"]))
    # The axes in front are the batch, and the one that makes a scalar a tensor.
    array = array.reshape((1,) * (len(declared["shape"]) - array.ndim) + array.shape)
    tensor = InferInput(declared["name"], list(array.shape), declared["datatype"])
    tensor.set_data_from_numpy(array)
    return tensor
