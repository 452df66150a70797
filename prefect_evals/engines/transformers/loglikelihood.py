"""A transformers model as the network that scores texts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import DynamicCache

from prefect_evals.engines.transformers.memory import as_memory_error
from prefect_evals.engines.worker.prefix_tree import Attention, Masks, Place


class TransformersNetwork:
    def __init__(self, model: Any, attention: Attention) -> None:
        self._model = model
        self._decoder = model.get_decoder()
        self._attention = attention
        self._cache = DynamicCache()

    def use(self, adapter: str | None) -> None:
        """The runner that generates has put it on the model."""

    def flat(self, texts: list[list[int]], places: list[Place], most_rows: int) -> Iterator[Any]:
        width = max(map(len, texts))
        # No token sees the padding that follows it, so it needs no mask.
        padded = [ids + ids[-1:] * (width - len(ids)) for ids in texts]
        with as_memory_error():
            states = self._states(padded, use_cache=False)
            for start in range(0, len(places), most_rows):
                yield self._logprobs(states, places[start : start + most_rows])

    def keep(self, slots: list[int]) -> None:
        if not slots:
            self._cache = DynamicCache()
        with as_memory_error():
            kept = self._tensor(slots)
            for layer in self._cache.layers:
                on_device = kept.to(layer.keys.device)
                layer.keys, layer.values = layer.keys[:, :, on_device], layer.values[:, :, on_device]

    def extend(self, ids: list[int], depths: list[int], masks: Masks, rows: list[int]) -> Any:
        with as_memory_error():
            tree = {"attention_mask": self._attention_mask(masks), "position_ids": self._tensor([depths])}
            states = self._states([ids], **tree, past_key_values=self._cache, use_cache=True)
            return self._logprobs(states, [Place(0, row) for row in rows])

    def _attention_mask(self, masks: Masks) -> Any:
        if masks.in_window is None:
            return self._additive(masks.full)
        if self._attention.sliding_layers is None:
            return self._additive(masks.in_window)
        return {"full_attention": self._additive(masks.full), "sliding_attention": self._additive(masks.in_window)}

    def _additive(self, visible: Any) -> Any:
        hidden = ~self._tensor(visible)[None, None]
        dtype = self._model.dtype
        return torch.zeros_like(hidden, dtype=dtype).masked_fill(hidden, torch.finfo(dtype).min)

    @torch.inference_mode()
    def _states(self, texts: list[list[int]], **arguments: Any) -> Any:
        return self._decoder(input_ids=self._tensor(texts), **arguments)

    @torch.inference_mode()
    def _logprobs(self, states: Any, places: list[Place]) -> Any:
        """Through the model's own `forward`, since some scale or cap what their output head gives."""
        texts, positions = map(list, zip(*places, strict=True))
        picked = type(states)(last_hidden_state=states.last_hidden_state[texts, positions][None])
        with _returning(self._decoder, picked):
            logits = self._model(input_ids=self._tensor([[0] * len(places)])).logits[0]
        return logits.log_softmax(-1, dtype=torch.float32)

    def _tensor(self, values: Any) -> Any:
        return torch.as_tensor(values, device=self._model.device)


@contextmanager
def _returning(module: Any, output: Any) -> Iterator[None]:
    forward = module.forward
    module.forward = lambda *_, **__: output
    try:
        yield
    finally:
        module.forward = forward
