"""A transformers model as the network of a prefix tree."""

import inspect
from typing import Any

import torch
from transformers import DynamicCache


class TransformersNetwork:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._picks_rows = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._cache = DynamicCache()

    def use(self, adapter: str | None) -> None:
        """The runner that generates has put it on the model."""

    def flat(self, ids: list[int], rows: list[int]) -> Any:
        return self._logprobs(ids, rows, use_cache=False)

    def keep(self, slots: list[int]) -> None:
        if not slots:
            self._cache = DynamicCache()
        for layer in self._cache.layers:
            layer.keys, layer.values = layer.keys[:, :, slots], layer.values[:, :, slots]

    def extend(self, ids: list[int], depths: list[int], visible: Any, rows: list[int]) -> Any:
        hidden = ~self._tensor(visible)[None, None]
        dtype = self._model.dtype
        mask = torch.zeros_like(hidden, dtype=dtype).masked_fill(hidden, torch.finfo(dtype).min)
        tree = {"attention_mask": mask, "position_ids": self._tensor([depths])}
        return self._logprobs(ids, rows, **tree, past_key_values=self._cache, use_cache=True)

    def _logprobs(self, ids: list[int], rows: list[int], **arguments: Any) -> Any:
        picked = {"logits_to_keep": self._tensor(rows)} if self._picks_rows else {}
        with torch.inference_mode():
            logits = self._model(input_ids=self._tensor([ids]), **picked, **arguments).logits[0]
            return (logits if picked else logits[rows]).float().log_softmax(-1)

    def _tensor(self, values: Any) -> Any:
        return torch.as_tensor(values, device=self._model.device)
