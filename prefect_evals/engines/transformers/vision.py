"""A transformers model that sees."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch

from prefect_evals.engines.transformers.memory import as_memory_error
from prefect_evals.engines.worker.seeing import SeenRequest, VisionModel
from prefect_evals.media.processor import ModelInputs

_ENCODER = "get_image_features"


class TransformersVision(VisionModel):
    def __init__(self, model: Any) -> None:
        super().__init__(model, model.base_model if hasattr(model.base_model, _ENCODER) else model, _ENCODER, _joined)

    @property
    def position_shift(self) -> int:
        """Of the text after the images that were last read. Qwen gives an image fewer positions than tokens."""
        shift = getattr(self._owner, "rope_deltas", None)
        return 0 if shift is None else int(shift)

    def forward(self, inputs: ModelInputs, **arguments: Any) -> Any:
        device, dtype = self.model.device, self.model.dtype
        placed = {
            name: tensor.to(device, dtype if tensor.is_floating_point() else None) for name, tensor in inputs.items()
        }
        with as_memory_error():
            return self.model(**placed, **{"use_cache": False} | arguments)

    def kept(self, features: Any) -> Any:
        found = {name: getattr(features, name, None) for name in ("pooler_output", "deepstack_features")}
        used = {name: value for name, value in found.items() if value is not None}
        return used or {"last_hidden_state": features.last_hidden_state}

    def last_logits(self, request: SeenRequest, ids: list[int], count: int) -> Any:
        return self.read(request, ids, logits_to_keep=count).logits[0, -count:]


def _joined(features: Sequence[Any]) -> Any:
    def joined(name: str) -> Any:
        parts = [of_image[name] for of_image in features]
        if torch.is_tensor(parts[0]):
            return torch.cat(parts)
        if name == "deepstack_features":  # One for each of the first layers.
            return [torch.cat(level) for level in zip(*parts, strict=True)]
        return [tensor for part in parts for tensor in part]

    return SimpleNamespace(**{name: joined(name) for name in features[0]})
