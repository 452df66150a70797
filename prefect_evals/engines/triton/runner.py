"""One call to Triton for each request. An adapter travels with the first that needs it, and again after eviction."""

import asyncio
import contextlib
import functools
import hashlib
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

import numpy as np

from prefect_evals.engines.tensorrt_llm.lora import as_tensors
from prefect_evals.engines.triton.client import Client, Evicted, TritonArrays
from prefect_evals.engines.triton.llmapi import LlmApiTensors
from prefect_evals.engines.triton.metadata import TritonModel, read_model
from prefect_evals.engines.triton.tensors import IdTensors, TextTensors, best_beam
from prefect_evals.engines.triton.worker_options import TritonWorkerOptions
from prefect_evals.engines.worker.async_runner import ConcurrentRunner, Emit
from prefect_evals.engines.worker.loglikelihood import Chain, Sums
from prefect_evals.engines.worker.protocol import LoadConfig, Request, Update
from prefect_evals.engines.worker.retry import START_SECONDS, Failed, Retrier
from prefect_evals.errors import EngineError, RowError

# Most calls whose completion is finished are about to end by themselves.
_OWN_END_SECONDS = 0.25
_NO_IDS: TritonArrays = {"input_ids": [0], "input_lengths": 1, "request_output_len": 1}


class Lora:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        weights, config = as_tensors(folder)
        if np.abs(weights).max() > np.finfo(np.float16).max:
            raise EngineError("its weights are too large for 16 bits. Its training has diverged")
        # The server passes over new weights under an id that it knows.
        digest = hashlib.sha256(weights.tobytes() + config.tobytes()).digest()
        self._id = {"lora_task_id": int.from_bytes(digest[:8], "big") >> 1}
        self._sending: asyncio.Lock | None = None
        self._is_cached = False
        self._times_sent = 0

    async def applied_to(self, call: Callable[[TritonArrays], Awaitable[None]]) -> None:
        self._sending = self._sending or asyncio.Lock()
        while True:
            if self._is_cached:
                times_sent = self._times_sent
                with contextlib.suppress(Evicted):
                    return await call(self._id)
                # Another request may have sent it again meanwhile.
                self._is_cached = self._is_cached and times_sent != self._times_sent
            async with self._sending:
                if not self._is_cached:
                    weights, config = as_tensors(self._folder)
                    try:
                        await call(self._id | {"lora_weights": weights, "lora_config": config})
                    except asyncio.CancelledError:  # As a streamed request is, at its stop.
                        self._note_sent()
                        raise
                    return self._note_sent()

    def _note_sent(self) -> None:
        self._is_cached = True
        self._times_sent += 1


class TritonRunner(ConcurrentRunner):
    ended_early = "the server cut the answer short of `max_tokens`. Set `context` to its engine's max_seq_len"

    def __init__(self, options: TritonWorkerOptions, load_config: LoadConfig) -> None:
        super().__init__(options["concurrency"])
        self._retrier = Retrier(options)
        self._logits = options["logits"]
        self._vocab_size = load_config.vocab_size
        self._client, self._model = self.wait_for(self._connect(options))
        text_class = LlmApiTensors if self._model.is_llmapi else TextTensors
        tensors_class = IdTensors if self._model.takes_ids else text_class
        self._tensors = tensors_class(self._model, load_config, self._logits)
        self._lora = functools.cache(Lora)
        self.gives_logprobs = "logprobs" not in self._model.lacks(self._logits)

    def use(self, adapter: str | None) -> None:
        if adapter:
            self._lora(adapter)
        super().use(adapter)

    def close(self) -> None:
        self.wait_for_cancellations(START_SECONDS)

    async def generate(self, request: Request, adapter: str | None, emit: Emit) -> None:
        inputs, outputs = self._tensors.inputs(request), self._tensors.outputs(request)
        streams = isinstance(self._tensors, IdTensors) and self._tensors.streams(request)
        updates: list[Update] = []

        async def generate(lora: TritonArrays) -> None:
            if updates:
                updates.clear()
                emit(Update(request.key, [], starts_over=True))
            async with contextlib.aclosing(self._infer(inputs | lora, outputs)) as responses:
                async for arrays in responses:
                    updates[:] = [self._tensors.update(request, arrays)]
                    self._retrier.note_success()
                    if streams:
                        emit(updates[-1])
                    if self._tensors.is_enough(request, updates[-1]):
                        break
            if not updates:
                raise Failed("the server gave no answer")

        await self._call(adapter, generate)
        if not streams:
            emit(await self._scored(request, adapter, updates[-1]))
        if isinstance(self._tensors, IdTensors):
            emit(Update(request.key, self._tensors.dropped_end(request)))

    async def _scored(self, request: Request, adapter: str | None, update: Update) -> Update:
        """With `logits: context`, a second call reads the completion as a prompt."""
        tensors = self._tensors
        if not (request.logprobs and self._logits == "context" and update.token_ids and isinstance(tensors, IdTensors)):
            return update
        logits = await self._context_logits(request.token_ids + update.token_ids[:-1], adapter)
        return update._replace(logprobs=tensors.scored(request.token_ids, update.token_ids, logits))

    async def score(self, chain: Chain, adapter: str | None, sums: Sums) -> None:
        sums.add_context_logits(chain, await self._context_logits(chain.ids, adapter), self._vocab_size)

    async def _context_logits(self, token_ids: list[int], adapter: str | None) -> Any:
        assert isinstance(self._tensors, IdTensors)
        inputs = self._tensors.scoring(token_ids)
        found: list[Any] = []

        async def ask(lora: TritonArrays) -> None:
            found[:] = [arrays["context_logits"] async for arrays in self._infer(inputs | lora, ["context_logits"])]
            if not found:
                raise Failed("the server gave no answer")

        await self._call(adapter, ask)
        return best_beam(found[0], 2)

    async def _call(self, adapter: str | None, call: Callable[[TritonArrays], Awaitable[None]]) -> None:
        await self._retrier.call(lambda: self._lora(adapter).applied_to(call) if adapter else call({}))

    async def _infer(self, inputs: TritonArrays, outputs: list[str]) -> AsyncGenerator[TritonArrays, None]:
        request_id = str(uuid.uuid4().int >> 65)
        responses: asyncio.Queue[TritonArrays | Exception | None] = asyncio.Queue()

        async def read_to_the_end() -> None:
            try:
                stream = self._client.infer(self._model.name, self._model.inputs, inputs, outputs, request_id)
                async for arrays in stream:
                    responses.put_nowait(arrays)
                responses.put_nowait(None)
            except Exception as error:
                responses.put_nowait(error)

        reading = asyncio.create_task(read_to_the_end())
        try:
            while (response := await responses.get()) is not None:
                if isinstance(response, Exception):
                    raise response
                yield response
        finally:
            await self._wind_down(reading, request_id)

    async def _wind_down(self, reading: asyncio.Task[None], request_id: str) -> None:
        """Cancelling is the last resort: an ensemble does not pass it on, and it can crash a server as a call ends."""
        try:
            await asyncio.wait([reading], timeout=_OWN_END_SECONDS)
            with contextlib.suppress(Failed, RowError, asyncio.TimeoutError):
                if not reading.done() and await asyncio.wait_for(self._stop(request_id), START_SECONDS):
                    await asyncio.wait([reading], timeout=START_SECONDS)
        finally:
            reading.cancel()

    async def _stop(self, request_id: str) -> bool:
        """Whether the server could be asked. `tensorrt_llm_bls` gives its inner request another id."""
        inner = self._model
        if inner.is_ensemble:
            inner = await read_model(self._client, inner.inner, None)
        required = {"text_input": ""} if inner.is_llmapi else _NO_IDS
        values = required | {"stop": True}
        if not values.keys() <= inner.inputs.keys():
            return False
        try:
            async for _ in self._client.infer(inner.name, inner.inputs, values, [], request_id):
                pass
        except Failed as error:
            # That is how llmapi says that it has.
            return "Request cancelled" in str(error)
        return True

    async def _connect(self, options: TritonWorkerOptions) -> tuple[Client, TritonModel]:
        client = Client(options)
        return client, await self._retrier.call(lambda: read_model(client, options["model"], options["logits"]))
