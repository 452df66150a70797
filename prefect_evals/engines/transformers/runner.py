"""Generation on a transformers model.

The loop is ours, not `generate`'s, so that each row has its own settings and seed, leaves the batch when it is done,
and takes nothing from the model's generation_config.json.
"""

import functools
import itertools
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import GenerationConfig

from prefect_evals.engines.transformers.batch import Batch
from prefect_evals.engines.transformers.memory import as_memory_error
from prefect_evals.engines.worker.lora import WEIGHTS_FILE, key_of, layers_in
from prefect_evals.engines.worker.protocol import ENDED_EARLY, Request, Update
from prefect_evals.engines.worker.torch_sampling import SampledSequence, choose_tokens

_OUT_OF_MEMORY = "the request alone does not fit the device's memory. Lower `max_tokens`, or set `device_map: auto`"


def _add_lora(down: Any, up: Any, layer: Any, inputs: Any, output: Any) -> Any:
    return (output + inputs[0].to(down.dtype) @ down.T @ up.T).to(output.dtype)


class TransformersRunner:
    mixes_adapters = False
    gives_logprobs = True

    def __init__(self, model: Any, batch: Batch) -> None:
        self._model = model
        model.generation_config = GenerationConfig()
        self._batch = batch
        self._hooks: list[Any] = []
        self._beam_searches: list[Request] = []

    def use(self, adapter: str | None) -> None:
        self._batch.clear()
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
        return not self._batch.waiting and not self._beam_searches

    def add(self, requests: list[Request]) -> None:
        self._beam_searches += [request for request in requests if request.beams > 1]
        self._batch.add([SampledSequence(request) for request in requests if request.beams == 1])

    def end(self, key: str) -> None:
        for row in self._batch.rows:
            row.ended |= row.request.key == key

    @torch.inference_mode()
    def step(self) -> list[Update]:
        if self._beam_searches:
            return [self._search(self._beam_searches.pop())]
        try:
            with as_memory_error():
                logits = self._batch.step()
                return choose_tokens(self._batch.rows, logits)
        except MemoryError:
            alone = self._batch.halve()
            return [Update(alone.request.key, [], _OUT_OF_MEMORY)] if alone else []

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
