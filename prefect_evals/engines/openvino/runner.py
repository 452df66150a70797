"""Continuous batching on OpenVINO GenAI, with every shared prefix computed once."""

import heapq
import itertools
from collections import deque
from typing import Any

import openvino_genai as genai

from prefect_evals.engines.openvino.pipeline import Loader
from prefect_evals.engines.openvino.worker_options import OpenVinoWorkerOptions
from prefect_evals.engines.worker.protocol import ENDED_EARLY, Request, Update

# The prefix cache holds whole blocks of this many tokens.
_BLOCK = 32


def _shared_blocks(first: list[int], second: list[int]) -> int:
    blocks = min(len(first), len(second)) // _BLOCK
    spans = (slice(block * _BLOCK, (block + 1) * _BLOCK) for block in range(blocks))
    return next((block for block, span in enumerate(spans) if first[span] != second[span]), blocks)


def _prefix_hashes(token_ids: list[int]) -> list[int]:
    return list(itertools.accumulate(token_ids, lambda earlier, token: hash((earlier, token)), initial=0))


class OpenVinoRunner:
    mixes_adapters = False
    gives_logprobs = True

    def __init__(self, options: OpenVinoWorkerOptions, loader: Loader) -> None:
        self._loader = loader
        self._pipeline: Any = None
        self._scheduler = genai.SchedulerConfig()
        self._scheduler.enable_prefix_caching = True
        self._scheduler.cache_size = options["cache_gb"]
        self._scheduler.max_num_seqs = options["batch_size"]
        self._scheduler.max_num_batched_tokens = options["batch_tokens"]
        self._batch_size = options["batch_size"]
        self._request_ids = itertools.count()
        self._waiting: deque[Request] = deque()
        self._running: dict[str, genai.GenerationHandle] = {}
        self._reading: dict[str, list[int]] = {}  # prompts admitted, and not yet in the cache
        self._last_read: list[int] = []
        self._prompts: set[int] = set()  # the hashes of all that this pipeline was given
        self._extended: dict[str, set[int]] = {}  # by prompt being read, those of them that it starts with

    def use(self, adapter: str | None) -> None:
        """The prefix cache is not keyed by adapter, so each gets a new pipeline, after the last has been freed."""
        self._pipeline, self._last_read, self._prompts = None, [], set()
        self._pipeline = self._loader.load(genai.ContinuousBatchingPipeline, adapter, scheduler_config=self._scheduler)

    def wants_requests(self) -> bool:
        return not self._waiting

    def add(self, requests: list[Request]) -> None:
        self._waiting.extend(sorted(requests, key=lambda request: request.token_ids))

    def step(self) -> list[Update]:
        while self._waiting and len(self._running) < self._batch_size and not self._should_wait(self._waiting[0]):
            *starts, whole = _prefix_hashes(self._waiting[0].token_ids)
            # OpenVINO lends an earlier prompt's half-filled last block to each prompt that goes on from there. Two that
            # are read in one step would both write into it, and get wrong outputs.
            extended = self._prompts.intersection(starts)
            if not all(map(extended.isdisjoint, self._extended.values())):
                break
            self._prompts.add(whole)
            self._extended[self._waiting[0].key] = extended
            self._admit(self._waiting.popleft())
        self._pipeline.step()
        updates = []
        for key, handle in self._running.items():
            token_ids, logprobs = [], []
            while handle.can_read():
                # A beam search gives all its beams, in no order.
                for output in heapq.nlargest(1, handle.read().values(), key=lambda output: output.score):
                    token_ids += output.generated_ids
                    logprobs += output.generated_log_probs
            error = None
            status = handle.get_status()
            if status == genai.GenerationStatus.IGNORED:
                error = "the request does not fit the engine's cache. Raise `engine.cache_gb`"
            elif status != genai.GenerationStatus.RUNNING:
                error = ENDED_EARLY
            if token_ids or error:
                self._last_read = self._reading.pop(key, self._last_read)
                self._extended.pop(key, None)
                updates.append(Update(key, token_ids, error, logprobs))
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
        prompt, config = self._loader.prompt(request), self._loader.config(request)
        self._running[request.key] = self._pipeline.add_request(next(self._request_ids), prompt, config)
        # A beam search reports nothing until it ends.
        if request.beams == 1:
            self._reading[request.key] = request.token_ids
