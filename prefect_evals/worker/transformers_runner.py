"""Batches of similar length on a transformers model.

The loop is ours, not `generate`'s, so that each row has its own settings and seed, leaves the batch when it is done,
and takes nothing from the model's generation_config.json.
"""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from prefect_evals.worker.protocol import Request, Update


@dataclass
class _Row:
    request: Request
    ids: list[int]
    generator: Any
    ended: bool = False

    def next_token(self, logits: Any) -> int:
        request, scores = self.request, logits[None]
        if request.repetition_penalty != 1:
            seen = torch.tensor([self.ids], device=logits.device)
            scores = transformers.RepetitionPenaltyLogitsProcessor(float(request.repetition_penalty))(seen, scores)
        if request.temperature == 0:
            return int(scores.argmax())
        scores = scores / request.temperature
        if request.top_k:
            scores = transformers.TopKLogitsWarper(request.top_k)(None, scores)
        if request.top_p < 1:
            scores = transformers.TopPLogitsWarper(request.top_p)(None, scores)
        return int(torch.multinomial(scores.softmax(-1), 1, generator=self.generator))


class TransformersRunner:
    def __init__(self, model: Any, batch_size: int, batch_tokens: int) -> None:
        self._model = model
        self._accepted = inspect.signature(model.forward).parameters
        self._batch_size = batch_size
        self._batch_tokens = batch_tokens
        self._waiting: list[Request] = []
        self._rows: dict[str, _Row] = {}
        self._mask: Any = None
        self._cache: Any = None

    def wants_requests(self) -> bool:
        return not self._waiting

    def add(self, requests: list[Request]) -> None:
        self._waiting = sorted(self._waiting + requests, key=lambda request: len(request.token_ids))

    def end(self, key: str) -> None:
        self._rows[key].ended = True

    def step(self) -> list[Update]:
        with torch.inference_mode():
            going_on = any(not row.ended for row in self._rows.values())
            logits = self._forward(self._continue_batch() if going_on else self._start_batch())
            usable = logits.max(-1).values.isfinite().tolist()
            updates = []
            for (key, row), row_logits, is_usable in zip(self._rows.items(), logits, usable, strict=True):
                if is_usable:
                    row.ids.append(row.next_token(row_logits))
                    updates.append(Update(key, row.ids[-1:]))
                else:
                    updates.append(Update(key, [], "the model's logits are not finite. Check its weights and `dtype`"))
            return updates

    def _start_batch(self) -> Any:
        """Take the longest prompts first, so that a batch too large for the device fails at once."""
        width = len(self._waiting[-1].token_ids)
        count = max(1, min(self._batch_size, self._batch_tokens // width))
        batch, self._waiting = self._waiting[-count:], self._waiting[:-count]
        device = self._model.device
        self._rows = {}
        for request in batch:
            generator = None if request.seed is None else torch.Generator(device).manual_seed(request.seed)
            self._rows[request.key] = _Row(request, list(request.token_ids), generator)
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
        return torch.tensor([row.ids[-1:] for row in self._rows.values()], device=self._mask.device)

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
