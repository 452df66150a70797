"""What a model's config.json says about which engines can run it, and how. No weights are needed to read it."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from prefect_evals.media.processor import has_processor

HfConfig = dict[str, Any]
"""A model's config.json, or another file that Hugging Face's libraries write."""
AdapterUse = Literal["applied", "merged"] | None

MODELOPT = "modelopt"
_MODELOPT_FILE = "hf_quant_config.json"
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")


@dataclass(frozen=True)
class ModelTraits:
    model_type: str
    text_type: str
    """That of its language model, which differs if it also sees or hears."""
    architectures: tuple[str, ...]
    dtype: str | None
    quantization: str | None
    quantises_activations: bool
    has_own_code: bool
    has_soft_cap: bool
    """On its attention scores, as in Gemma 2."""
    longrope_switch: int | None
    """The length beyond which LongRoPE uses other frequencies, for the whole text."""
    asks_for_long_context: bool | None
    """Whether the spec's `context` is beyond that length, if it has one."""
    is_merged: bool
    """Whether an adapter will be merged into it first, which is saved in float32."""
    adapts_a_mixture: bool
    """Whether it is a mixture of experts, to which the engine must apply an adapter."""
    must_see: bool = False
    """Whether it has a processor, and will be shown images."""


def traits_of(
    config: HfConfig,
    file_names: Collection[str],
    context: int | None,
    adapter: AdapterUse = None,
    *,
    is_shown_images: bool = False,
) -> ModelTraits:
    text = text_config(config)
    scheme = text.get("quantization_config") or {}
    switch = longrope_switch(text)
    return ModelTraits(
        model_type=str(config.get("model_type")),
        text_type=str(text.get("model_type")),
        architectures=tuple(config.get("architectures") or ()),
        dtype=text.get("dtype") or text.get("torch_dtype"),
        quantization=MODELOPT if _MODELOPT_FILE in file_names else _method(scheme),
        quantises_activations=any(group.get("input_activations") for group in _groups(scheme)),
        has_own_code=bool(config.get("auto_map")),
        has_soft_cap=bool(text.get("attn_logit_softcapping")),
        longrope_switch=switch,
        asks_for_long_context=context > switch if switch and context else None,
        is_merged=adapter == "merged",
        adapts_a_mixture=adapter == "applied" and any(map(text.get, _EXPERT_COUNTS)),
        must_see=is_shown_images and has_processor(config, file_names),
    )


def read_text_config(folder: str) -> HfConfig:
    return text_config(json.loads(Path(folder, "config.json").read_bytes()))


def text_config(config: HfConfig) -> HfConfig:
    """The language model's keys, over those of the whole."""
    own = config.get("text_config") or {}
    return config | {key: value for key, value in own.items() if value is not None}


def is_recurrent(config: HfConfig) -> bool:
    """Whether some of its layers keep a state in place of attention's keys and values."""
    return any(key.startswith(("mamba", "linear_conv", "conv_")) for key in config)


def longrope_switch(config: HfConfig) -> int | None:
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if rope.get("rope_type", rope.get("type")) not in ("longrope", "su"):
        return None
    return config.get("original_max_position_embeddings") or rope.get("original_max_position_embeddings")


def _method(scheme: HfConfig) -> str | None:
    if not scheme:
        return None
    if scheme.get("load_in_4bit") or scheme.get("load_in_8bit"):
        return "bitsandbytes"
    method = str(scheme.get("quant_method", "an unnamed method")).lower()
    return MODELOPT if method.startswith(MODELOPT) else method


def _groups(scheme: HfConfig) -> list[HfConfig]:
    """Of compressed-tensors."""
    return [group for group in (scheme.get("config_groups") or {}).values() if isinstance(group, dict)]
