"""Continuous batching on OpenVINO GenAI, with every shared prefix computed once."""

import itertools
from collections import deque
from typing import Any

import numpy as np
import openvino
import openvino_genai as genai

from prefect_evals.errors import EngineError
from prefect_evals.worker.protocol import Request, Update

# The prefix cache holds whole blocks of this many tokens.
_BLOCK = 32


def _shared_blocks(first: list[int], second: list[int]) -> int:
    blocks = min(len(first), len(second)) // _BLOCK
    spans = (slice(block * _BLOCK, (block + 1) * _BLOCK) for block in range(blocks))
    return next((block for block, span in enumerate(spans) if first[span] != second[span]), blocks)


class OpenVinoRunner:
    def __init__(self, options: dict[str, Any], folder: str) -> None:
        device, precision = options["device"], options["precision"]
        if precision == "bf16" and "BF16" not in openvino.Core().get_property(device, "OPTIMIZATION_CAPABILITIES"):
            raise EngineError("this processor has no bf16 arithmetic. Remove `precision`")
        scheduler = genai.SchedulerConfig()
        scheduler.enable_prefix_caching = True
        scheduler.cache_size = options["cache_gb"]
        scheduler.max_num_seqs = options["batch_size"]
        scheduler.max_num_batched_tokens = options["batch_tokens"]
        # Left alone, OpenVINO computes in bf16 where it can and may quantise the cache, and the texts change.
        properties = {"INFERENCE_PRECISION_HINT": precision, "KV_CACHE_PRECISION": options["cache_precision"]}
        self._pipeline = genai.ContinuousBatchingPipeline(folder, scheduler, device, properties)
        self._batch_size = options["batch_size"]
        self._request_ids = itertools.count()
        self._waiting: deque[Request] = deque()
        self._running: dict[str, Any] = {}
        self._reading: dict[str, list[int]] = {}  # prompts admitted, and not yet in the cache
        self._last_read: list[int] = []

    def wants_requests(self) -> bool:
        return not self._waiting

    def add(self, requests: list[Request]) -> None:
        self._waiting.extend(sorted(requests, key=lambda request: request.token_ids))

    def step(self) -> list[Update]:
        while self._waiting and len(self._running) < self._batch_size and not self._should_wait(self._waiting[0]):
            self._admit(self._waiting.popleft())
        self._pipeline.step()
        updates = []
        for key, handle in self._running.items():
            token_ids = []
            while handle.can_read():
                token_ids += [token for output in handle.read().values() for token in output.generated_ids]
            error = None
            if (status := handle.get_status()) == genai.GenerationStatus.IGNORED:
                error = "the request does not fit the engine's cache. Raise `engine.cache_gb`"
            elif status != genai.GenerationStatus.RUNNING:
                error = "the engine ended the request early"
            if token_ids or error:
                self._last_read = self._reading.pop(key, self._last_read)
                updates.append(Update(key, token_ids, error))
        return updates

    def end(self, key: str) -> None:
        self._running.pop(key).stop()

    def _should_wait(self, request: Request) -> bool:
        """Requests that enter together all miss the cache, so one waits while another computes what they share.

        Requests come sorted, so the latest prompt is the one that shares most.
        """
        if not self._reading:
            return False
        coming = next(reversed(self._reading.values()))
        return _shared_blocks(request.token_ids, coming) > _shared_blocks(request.token_ids, self._last_read)

    def _admit(self, request: Request) -> None:
        config = genai.GenerationConfig()
        config.max_new_tokens = request.max_tokens
        config.ignore_eos = True
        config.repetition_penalty = request.repetition_penalty
        if request.temperature > 0:
            config.do_sample = True
            config.temperature = request.temperature
            config.top_p = request.top_p
            config.rng_seed = request.seed
            if request.top_k:
                config.top_k = request.top_k
        prompt = openvino.Tensor(np.array([request.token_ids], dtype=np.int64))
        self._running[request.key] = self._pipeline.add_request(next(self._request_ids), prompt, config)
        self._reading[request.key] = request.token_ids
