"""Fit an adapter to TensorRT-LLM, here or behind Triton, which would skip a layer that it does not know."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from prefect_evals.engines.registry import TensorRtOptions
from prefect_evals.engines.select import EngineInfo
from prefect_evals.engines.tensorrt_llm.lora import MODULES
from prefect_evals.engines.worker.lora import module_of
from prefect_evals.errors import InputError
from prefect_evals.models.lora.adapter import Adapter
from prefect_evals.models.lora.layers import Layers
from prefect_evals.models.model import Model

_ATTENTION = ("q_proj", "k_proj", "v_proj")


def layers_by_convention(config: Mapping[str, Any]) -> Layers:
    """The layers that TensorRT-LLM can adapt, for a model that transformers cannot be asked to lay out."""
    try:
        hidden, heads, wide = config["hidden_size"], config["num_attention_heads"], config["intermediate_size"]
        count = config["num_hidden_layers"]
    except KeyError as error:
        raise InputError(
            f"its shapes cannot be checked, since no config.json gives the model's {error}. Name the model's own "
            "folder or Hub id as the `tokenizer`"
        ) from None
    head = config.get("head_dim") or config.get("head_size") or hidden // heads
    query, key = heads * head, (config.get("num_key_value_heads") or heads) * head
    sizes = {
        "self_attn.q_proj": (hidden, query),
        "self_attn.k_proj": (hidden, key),
        "self_attn.v_proj": (hidden, key),
        "self_attn.o_proj": (query, hidden),
        "mlp.gate_proj": (hidden, wide),
        "mlp.up_proj": (hidden, wide),
        "mlp.down_proj": (wide, hidden),
    }
    return {
        f"model.layers.{index}.{name}": {"inputs": inputs, "outputs": outputs, "is_inner": True}
        for index in range(count)
        for name, (inputs, outputs) in sizes.items()
    }


def for_tensorrt(adapter: Adapter, layers: Layers, model: Model, engine: EngineInfo) -> Adapter:
    assert adapter.pairs
    if way_out := engine.facts.get("lacks", {}).get("adapter"):
        raise InputError(f"the server's model takes no adapter. Remove it, or {way_out}")
    for layer in adapter.pairs:
        if module_of(layer) not in MODULES or not re.search(r"\.layers\.\d+\.(self_attn|mlp)\.\w+$", layer):
            raise InputError(f"TensorRT-LLM would skip its layer {layer}. Set `merge: true`")
    if isinstance(engine.options, TensorRtOptions) and engine.options.backend == "pytorch":
        _refuse_mlp_beyond_llama(adapter, model.config.get("model_type"))
    # Its own zeros for a missing key or value have the query's size, which is wrong where heads share keys.
    attention = {layer.rpartition(".")[0] for layer in adapter.pairs if module_of(layer) in _ATTENTION}
    absent = {f"{parent}.{module}" for parent in attention for module in _ATTENTION} & layers.keys() - set(
        adapter.pairs
    )
    adapter = replace(
        adapter, blanks={name: (layers[name]["inputs"], layers[name]["outputs"]) for name in sorted(absent)}
    )
    if model.is_tensorrt_engine:
        _require_room(adapter, model.config["build_config"])
    return adapter


def _refuse_mlp_beyond_llama(adapter: Adapter, model_type: str | None) -> None:
    """The PyTorch backend drops those layers on Mistral, and fails on Qwen."""
    if model_type != "llama" and (layers := [layer for layer in adapter.pairs or () if ".mlp." in layer]):
        raise InputError(
            f"TensorRT-LLM's PyTorch backend adapts {layers[0]} only on a llama model, and this is {model_type}. "
            "Set `merge: true`"
        )


def _require_room(adapter: Adapter, built: Mapping[str, Any]) -> None:
    way_out = "Name the original model, so that an engine is built for it"
    if not built.get("plugin_config", {}).get("lora_plugin"):
        raise InputError(f"the engine was built without LoRA, and would answer as the base model. {way_out}")
    lora = built["lora_config"]
    if adapter.rank > lora["max_lora_rank"]:
        raise InputError(f"its rank of {adapter.rank} is above the engine's {lora['max_lora_rank']}. {way_out}")
    for layer in (*(adapter.pairs or ()), *adapter.blanks):
        if MODULES[module_of(layer)].name not in lora["lora_target_modules"]:
            raise InputError(f"the engine was built without LoRA on {module_of(layer)}, and would skip it. {way_out}")
