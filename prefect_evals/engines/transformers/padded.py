"""Batches of similar length on the model's own cache, for architectures that cannot use ours."""

import inspect
import math
from typing import Any

import torch

from prefect_evals.engines.transformers.batch import Batch
from prefect_evals.engines.transformers.vision import TransformersVision
from prefect_evals.engines.worker.seeing import SeenRequest
from prefect_evals.engines.worker.torch_sampling import SampledSequence
from prefect_evals.errors import EngineError

# Attention's, and then those of state-space models in different releases.
_CACHE_NAMES = ("past_key_values", "cache_params", "cache")


class PaddedBatch(Batch):
    def __init__(
        self,
        model: Any,
        vision: TransformersVision | None,
        batch_size: int,
        batch_tokens: int,
        longrope_switch: float = math.inf,
    ) -> None:
        super().__init__(model, vision, batch_size, batch_tokens)
        self._accepted = inspect.signature(model.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._accepted), None)
        self._longrope_switch = longrope_switch
        self._mask: Any = None
        self._cache: Any = None
        self._position_shift = 0

    def add(self, rows: list[SampledSequence]) -> None:
        self.waiting = sorted(self.waiting + rows, key=lambda row: (bool(row.request.media), len(row.token_ids)))

    def clear(self) -> None:
        super().clear()
        self._cache, self._position_shift = None, 0

    def step(self) -> Any:
        # LongRoPE turns all of a text's positions anew once it passes a length, so its cache is then void.
        if at_the_switch := [row for row in self.rows if self._is_at_the_switch(row) and not row.ended]:
            self._put_back(at_the_switch)
        if not all(row.ended for row in self.rows):
            return self._forward(self._continue())
        self.clear()
        request = self.waiting[-1].request
        return self._start_alone(request) if isinstance(request, SeenRequest) else self._forward(self._start())

    def _is_at_the_switch(self, row: SampledSequence) -> bool:
        return bool(row.generated) and len(row.request.token_ids) + len(row.generated) == self._longrope_switch + 1

    def _start(self) -> Any:
        """Take the longest prompts first, so that a batch too large for the device fails at once."""
        width = len(self.waiting[-1].token_ids)
        count = max(1, min(self._batch_size, min(self._batch_tokens, self._tokens_that_fit) // width))
        self.rows = self.waiting[-count:]
        if width > self._longrope_switch:  # The longest text decides it for the whole batch.
            self.rows = [row for row in self.rows if len(row.token_ids) > self._longrope_switch]
        del self.waiting[-len(self.rows) :]
        # Padding is masked by length, so its id does not matter.
        pads = [width - len(row.token_ids) for row in self.rows]
        device = self._model.device
        self._mask = torch.tensor([[0] * pad + [1] * (width - pad) for pad in pads], device=device)
        return torch.tensor(
            [[0] * pad + row.token_ids for pad, row in zip(pads, self.rows, strict=True)], device=device
        )

    def _start_alone(self, request: SeenRequest) -> Any:
        assert self._vision
        self.rows = [self.waiting.pop()]
        ids = self.rows[0].token_ids
        output = self._vision.read(request, ids, use_cache=True, logits_to_keep=1)
        self._cache, self._position_shift = output.past_key_values, self._vision.position_shift
        self._mask = torch.ones((1, len(ids)), dtype=torch.long, device=self._model.device)
        return output.logits[:, -1].float()

    def _continue(self) -> Any:
        kept = [index for index, row in enumerate(self.rows) if not row.ended]
        if len(kept) < len(self.rows):
            self.rows = [self.rows[index] for index in kept]
            self._mask = self._mask[kept]
            self._cache.reorder_cache(torch.tensor(kept, device=self._mask.device))
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        return torch.tensor([row.generated[-1:] for row in self.rows], device=self._mask.device)

    def _forward(self, input_ids: Any) -> Any:
        if not self._cache_name:
            raise EngineError("the model takes no cache, so it cannot generate here. Use vllm")
        positions = (self._mask.cumsum(-1) - 1).clamp(min=0)[:, -input_ids.shape[1] :] + self._position_shift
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
