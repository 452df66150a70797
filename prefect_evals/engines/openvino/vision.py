"""An export that sees, run through optimum-intel, one prompt at a time."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from optimum.intel import OVModelForVisualCausalLM

from prefect_evals.engines.openvino.loglikelihood import add_adapter
from prefect_evals.engines.openvino.pipeline import refusing_properties
from prefect_evals.engines.openvino.worker_options import OpenVinoWorkerOptions
from prefect_evals.engines.worker.protocol import Request, Update
from prefect_evals.engines.worker.seeing import SeenRequest, VisionModel, score_chains, text_inputs
from prefect_evals.engines.worker.torch_sampling import SampledSequence, choose_tokens
from prefect_evals.media.processor import ModelInputs

_TILED_MODELS = ("idefics3", "smolvlm")


class OpenVinoVision(VisionModel):
    def __init__(self, options: OpenVinoWorkerOptions, folder: str) -> None:
        self._properties: dict[str, object] = {
            "INFERENCE_PRECISION_HINT": options["precision"],
            "KV_CACHE_PRECISION": options["cache_precision"],
            "CACHE_DIR": "",
        }
        self._properties |= options["properties"]
        model = OVModelForVisualCausalLM.from_pretrained(
            folder, device=options["device"], ov_config=self._properties, compile=False, local_files_only=True
        )
        super().__init__(model, model, "get_vision_embeddings", _joined)
        self._unadapted = model.language_model.model
        self._adapter: str | None = None
        # LLaVA would expand an image of fewer tokens than this a second time.
        model.config.image_seq_length = 0
        if model.config.model_type in _TILED_MODELS:
            _place_patches_as_transformers_does(model)

    def use(self, adapter: str | None) -> None:
        language_model = self.model.language_model
        if adapter != self._adapter:
            language_model.request, language_model.model = None, self._unadapted.clone()
            if adapter:
                add_adapter(language_model.model, adapter, is_renamed=True)
            self._adapter = adapter
        with refusing_properties(self._properties):
            language_model.compile()

    def forward(self, inputs: ModelInputs, **arguments: Any) -> Any:
        """With the inputs that its `generate` would make, as some architectures count positions in their own way."""
        length = inputs["input_ids"].shape[1]
        is_first = "past_key_values" not in arguments
        if is_first:
            self.model.rope_deltas = None  # Qwen3-VL would keep those of the last prompt.
        more = {"cache_position": torch.arange(length), "use_cache": True, "is_first_iteration": is_first}
        return self.model(**self.model.prepare_inputs_for_generation(**inputs | more | arguments))

    def kept(self, features: Any) -> Any:
        return tuple(map(np.array, features)) if isinstance(features, tuple) else np.array(features)


def _joined(features: Sequence[Any]) -> Any:
    if isinstance(features[0], tuple):  # Qwen3-VL's second part has an entry for each of the first layers.
        merged, by_layer = zip(*features, strict=True)
        return np.concatenate(merged), np.concatenate(by_layer, axis=1)
    return np.concatenate(features)


def _place_patches_as_transformers_does(model: Any) -> None:
    """optimum-intel has transformers 4.55's rounding, which gives most patches their neighbour's position."""
    from transformers.models.idefics3.modeling_idefics3 import Idefics3VisionEmbeddings

    config = model.config.vision_config
    embeddings = Idefics3VisionEmbeddings(
        type(config)(**config.to_dict() | {"hidden_size": 1, "num_attention_heads": 1})
    )
    torch.nn.init.zeros_(embeddings.patch_embedding.weight)
    torch.nn.init.zeros_(embeddings.patch_embedding.bias)
    # So it embeds each patch as the number of its position.
    embeddings.position_embedding.weight.data = torch.arange(float(embeddings.num_positions))[:, None]
    encode = model.vision_embeddings.forward

    def forward(pixel_values: Any, patch_attention_mask: Any, **_: Any) -> Any:
        positions = embeddings(pixel_values, patch_attention_mask)[..., 0].long()
        # A tile at a time, which takes far less memory.
        tiles = zip(pixel_values.split(1), patch_attention_mask.split(1), positions.split(1), strict=True)
        outputs = [encode(tile, patch_attention_mask=mask, patch_position_ids=ids) for tile, mask, ids in tiles]
        outputs[0].last_hidden_state = np.concatenate([output.last_hidden_state for output in outputs])
        return outputs[0]

    model.vision_embeddings.forward = forward


class VisionRunner:
    """It takes plain texts too, where the model has no other export."""

    mixes_adapters = False
    gives_logprobs = True

    def __init__(self, vision: OpenVinoVision) -> None:
        self._vision = vision
        self._waiting: deque[Request] = deque()
        self._row: SampledSequence | None = None
        self._past: Any = None

    def use(self, adapter: str | None) -> None:
        self._vision.use(adapter)

    def wants_requests(self) -> bool:
        """Not while one runs, since scoring would overwrite its state."""
        return not (self._waiting or self._row)

    def add(self, requests: list[Request]) -> None:
        self._waiting += requests

    def end(self, key: str) -> None:
        if self._row and self._row.request.key == key:
            self._row = None

    @torch.inference_mode()
    def step(self) -> list[Update]:
        if self._row:
            length = len(self._row.token_ids)
            output = self._vision.forward(
                text_inputs(self._row.token_ids), past_key_values=self._past, cache_position=torch.tensor([length - 1])
            )
        elif self._waiting[0].continuations:
            return [score_chains(self._waiting.popleft(), self._last_logits)]
        else:
            request = self._waiting.popleft()
            self._row = SampledSequence(request)
            output = (
                self._vision.read(request, request.token_ids)
                if isinstance(request, SeenRequest)
                else self._vision.forward(text_inputs(request.token_ids))
            )
        self._past = output.past_key_values
        return choose_tokens([self._row], output.logits[:, -1].float())

    def _last_logits(self, ids: list[int], count: int) -> Any:
        return self._vision.forward(text_inputs(ids)).logits[0, -count:]
