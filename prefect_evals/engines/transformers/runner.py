"""Batches of similar length on a transformers model.

The loop is ours, not `generate`'s, so that each row has its own settings and seed, leaves the batch when it is done,
and takes nothing from the model's generation_config.json.
"""

import copy
import functools
import inspect
import itertools
import math
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import GenerationConfig

from prefect_evals.engines.transformers.memory import as_memory_error
from prefect_evals.engines.transformers.sampling import SampledSequence
from prefect_evals.engines.worker.lora import WEIGHTS_FILE, key_of, layers_in
from prefect_evals.engines.worker.messages import WARNING_PREFIX
from prefect_evals.engines.worker.protocol import ENDED_EARLY, Request, Update
from prefect_evals.errors import EngineError

# Attention's, and then those of state-space models in different releases.
_CACHE_NAMES = ("past_key_values", "cache_params", "cache")
_OUT_OF_MEMORY = "the request alone does not fit the device's memory. Lower `max_tokens`, or set `device_map: auto`"
_NOT_FINITE = "the model's logits are not finite. Check its weights and `dtype`"


def _add_lora(down: Any, up: Any, layer: Any, inputs: Any, output: Any) -> Any:
    return (output + inputs[0].to(down.dtype) @ down.T @ up.T).to(output.dtype)


class TransformersRunner:
    mixes_adapters = False
    gives_logprobs = True

    def __init__(self, model: Any, batch_size: int, batch_tokens: int, longrope_switch: int | None) -> None:
        self._model = model
        model.generation_config = GenerationConfig()
        self._hooks: list[Any] = []
        self._beam_searches: list[Request] = []
        self._accepted = inspect.signature(model.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._accepted), None)
        self._batch_size = batch_size
        self._batch_tokens = batch_tokens
        self._tokens_that_fit = sys.maxsize
        self._longrope_switch = longrope_switch or math.inf
        self._waiting: list[SampledSequence] = []
        self._rows: dict[str, SampledSequence] = {}
        self._mask: Any = None
        self._cache: Any = None

    def use(self, adapter: str | None) -> None:
        while self._hooks:
            self._hooks.pop().remove()
        if adapter:
            tensors = load_file(Path(adapter, WEIGHTS_FILE))
            for name in layers_in(adapter):
                layer = self._model.get_submodule(name)
                device = next(itertools.chain(layer.parameters(), layer.buffers())).device
                down, up = (tensors[key_of(name, matrix)].to(device) for matrix in "AB")
                self._hooks.append(layer.register_forward_hook(functools.partial(_add_lora, down, up)))

    def wants_requests(self) -> bool:
        return not self._waiting and not self._beam_searches

    def add(self, requests: list[Request]) -> None:
        self._beam_searches += [request for request in requests if request.beams > 1]
        self._wait([SampledSequence(request) for request in requests if request.beams == 1])

    def end(self, key: str) -> None:
        if key in self._rows:
            self._rows[key].ended = True

    @torch.inference_mode()
    def step(self) -> list[Update]:
        if self._beam_searches:
            return [self._search(self._beam_searches.pop())]
        # LongRoPE turns all of a text's positions anew once it passes a length, so its cache is then void.
        self._put_back([key for key, row in self._rows.items() if row.generated and self._is_at_the_switch(row)])
        try:
            with as_memory_error():
                going_on = any(not row.ended for row in self._rows.values())
                logits = self._forward(self._continue_batch() if going_on else self._start_batch())
                return self._choose_tokens(logits)
        except MemoryError:
            return self._halve_the_batch()

    def _wait(self, rows: list[SampledSequence]) -> None:
        self._waiting = sorted(self._waiting + rows, key=lambda row: len(row.token_ids))

    def _put_back(self, keys: list[str]) -> None:
        """They wait again, and go on from the tokens that they have."""
        running = [self._rows[key] for key in keys if not self._rows[key].ended]
        if running:
            self._wait([copy.copy(row) for row in running])
        for row in running:
            row.ended = True

    def _is_at_the_switch(self, row: SampledSequence) -> bool:
        return len(row.request.token_ids) + len(row.generated) == self._longrope_switch + 1

    def _halve_the_batch(self) -> list[Update]:
        running = [key for key, row in self._rows.items() if not row.ended]
        self._cache = None
        if len(running) == 1:
            return [Update(running[0], [], _OUT_OF_MEMORY)]
        # In tokens, so that shorter texts still run in large batches.
        half = len(running) * max(len(self._rows[key].token_ids) for key in running) // 2
        if self._tokens_that_fit == sys.maxsize:
            print(f"{WARNING_PREFIX}A batch of {len(running)} ran out of memory, and is halved.", file=sys.stderr)
        self._tokens_that_fit = min(self._tokens_that_fit, half)
        self._put_back(running)
        return []

    def _search(self, request: Request) -> Update:
        prompt = torch.tensor([request.token_ids], device=self._model.device)
        try:
            with as_memory_error():
                best = self._model.generate(
                    prompt,
                    attention_mask=torch.ones_like(prompt),
                    num_beams=request.beams,
                    max_new_tokens=request.max_tokens,
                    eos_token_id=request.end_ids or None,
                )
        except MemoryError:
            return Update(request.key, [], _OUT_OF_MEMORY)
        return Update(request.key, best[0, prompt.shape[1] :].tolist(), ENDED_EARLY)

    def _start_batch(self) -> Any:
        """Take the longest prompts first, so that a batch too large for the device fails at once."""
        width = len(self._waiting[-1].token_ids)
        count = max(1, min(self._batch_size, min(self._batch_tokens, self._tokens_that_fit) // width))
        batch = self._waiting[-count:]
        if width > self._longrope_switch:  # The longest text decides it for the whole batch.
            batch = [row for row in batch if len(row.token_ids) > self._longrope_switch]
        del self._waiting[-len(batch) :]
        self._rows = {row.request.key: row for row in batch}
        self._cache = None
        # Padding is masked by length, so its id does not matter.
        pads = [width - len(row.token_ids) for row in batch]
        device = self._model.device
        self._mask = torch.tensor([[0] * pad + [1] * (width - pad) for pad in pads], device=device)
        return torch.tensor([[0] * pad + row.token_ids for pad, row in zip(pads, batch, strict=True)], device=device)

    def _continue_batch(self) -> Any:
        kept = [index for index, row in enumerate(self._rows.values()) if not row.ended]
        if len(kept) < len(self._rows):
            self._rows = {key: row for key, row in self._rows.items() if not row.ended}
            self._mask = self._mask[kept]
            self._cache.reorder_cache(torch.tensor(kept, device=self._mask.device))
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        return torch.tensor([row.generated[-1:] for row in self._rows.values()], device=self._mask.device)

    def _forward(self, input_ids: Any) -> Any:
        if not self._cache_name:
            raise EngineError("the model takes no cache, so it cannot generate here. Use vllm")
        positions = (self._mask.cumsum(-1) - 1).clamp(min=0)[:, -input_ids.shape[1] :]
        optional = {"position_ids": positions, "logits_to_keep": 1}
        # A model with no attention masks only what it is fed.
        mask = self._mask if self._cache_name == _CACHE_NAMES[0] else self._mask[:, -input_ids.shape[1] :]
        output = self._model(
            input_ids=input_ids,
            attention_mask=mask,
            use_cache=True,
            **{self._cache_name: self._cache},
            **{name: value for name, value in optional.items() if name in self._accepted},
        )
        self._cache = next(output[name] for name in _CACHE_NAMES if name in output)
        return output.logits[:, -1].float()

    def _choose_tokens(self, logits: Any) -> list[Update]:
        rows = list(self._rows.values())
        largest, tokens = logits.max(-1)
        usable = largest.isfinite()
        for index, row in enumerate(rows):
            if not row.takes_the_likeliest:
                tokens[index] = row.choose(logits[index].where(usable[index], 0))
        logprobs = torch.zeros_like(largest)
        if any(row.request.logprobs for row in rows):
            logprobs = logits.log_softmax(-1).gather(-1, tokens[:, None])[:, 0]
        # The step's one wait for the device. A float32 holds any token's id exactly.
        chosen = torch.stack([tokens.float(), usable.float(), logprobs], dim=1).tolist()
        updates = []
        for row, (token, is_usable, logprob) in zip(rows, chosen, strict=True):
            if is_usable:
                row.generated.append(int(token))
                updates.append(Update(row.request.key, [int(token)], None, [logprob] if row.request.logprobs else None))
            else:
                updates.append(Update(row.request.key, [], _NOT_FINITE))
        return updates
