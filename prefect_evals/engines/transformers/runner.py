"""Batches of similar length on a transformers model.

The loop is ours, not `generate`'s, so that each row has its own settings and seed, leaves the batch when it is done,
and takes nothing from the model's generation_config.json.
"""

import functools
import inspect
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import GenerationConfig

from prefect_evals.engines.transformers.sampling import SampledSequence
from prefect_evals.engines.worker.lora import WEIGHTS_FILE, key_of, layers_in
from prefect_evals.engines.worker.protocol import ENDED_EARLY, Request, Update


def _add_lora(down: Any, up: Any, layer: Any, inputs: Any, output: Any) -> Any:
    return (output + inputs[0].to(down.dtype) @ down.T @ up.T).to(output.dtype)


class TransformersRunner:
    mixes_adapters = False
    gives_logprobs = True

    def __init__(self, model: Any, batch_size: int, batch_tokens: int) -> None:
        self._model = model
        model.generation_config = GenerationConfig()
        self._hooks: list[Any] = []
        self._beam_searches: list[Request] = []
        self._accepted = inspect.signature(model.forward).parameters
        self._batch_size = batch_size
        self._batch_tokens = batch_tokens
        self._waiting: list[Request] = []
        self._rows: dict[str, SampledSequence] = {}
        self._mask: Any = None
        self._cache: Any = None

    def use(self, adapter: str | None) -> None:
        while self._hooks:
            self._hooks.pop().remove()
        if adapter:
            tensors = load_file(Path(adapter, WEIGHTS_FILE), device=str(self._model.device))
            for name in layers_in(adapter):
                hook = functools.partial(_add_lora, tensors[key_of(name, "A")], tensors[key_of(name, "B")])
                self._hooks.append(self._model.get_submodule(name).register_forward_hook(hook))

    def wants_requests(self) -> bool:
        return not self._waiting and not self._beam_searches

    def add(self, requests: list[Request]) -> None:
        self._beam_searches += [request for request in requests if request.beams > 1]
        self._waiting += [request for request in requests if request.beams == 1]
        self._waiting.sort(key=lambda request: len(request.token_ids))

    def end(self, key: str) -> None:
        if key in self._rows:
            self._rows[key].ended = True

    def step(self) -> list[Update]:
        with torch.inference_mode():
            if self._beam_searches:
                return [self._search(self._beam_searches.pop())]
            going_on = any(not row.ended for row in self._rows.values())
            logits = self._forward(self._continue_batch() if going_on else self._start_batch())
            usable = logits.max(-1).values.isfinite().tolist()
            updates = []
            for (key, row), row_logits, is_usable in zip(self._rows.items(), logits, usable, strict=True):
                if is_usable:
                    updates.append(row.advance(row_logits))
                else:
                    updates.append(Update(key, [], "the model's logits are not finite. Check its weights and `dtype`"))
            return updates

    def _search(self, request: Request) -> Update:
        prompt = torch.tensor([request.token_ids], device=self._model.device)
        best = self._model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            num_beams=request.beams,
            max_new_tokens=request.max_tokens,
            eos_token_id=request.end_ids or None,
        )
        return Update(request.key, best[0, prompt.shape[1] :].tolist(), ENDED_EARLY)

    def _start_batch(self) -> Any:
        """Take the longest prompts first, so that a batch too large for the device fails at once."""
        width = len(self._waiting[-1].token_ids)
        count = max(1, min(self._batch_size, self._batch_tokens // width))
        batch, self._waiting = self._waiting[-count:], self._waiting[:-count]
        device = self._model.device
        self._rows = {request.key: SampledSequence(request, device) for request in batch}
        # Padding is masked by length, so its id does not matter.
        pads = [width - len(request.token_ids) for request in batch]
        self._mask = torch.tensor([[0] * pad + [1] * (width - pad) for pad in pads], device=device)
        self._cache = None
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
        positions = (self._mask.cumsum(-1) - 1).clamp(min=0)[:, -input_ids.shape[1] :]
        optional = {"position_ids": positions, "logits_to_keep": 1}
        output = self._model(
            input_ids=input_ids,
            attention_mask=self._mask,
            past_key_values=self._cache,
            use_cache=True,
            **{name: value for name, value in optional.items() if name in self._accepted},
        )
        self._cache = output.past_key_values
        return output.logits[:, -1].float()
