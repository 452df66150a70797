"""Fit an adapter to TensorRT-LLM, here or behind Triton, which would skip a layer that it does not know."""

import re
from collections.abc import Collection

from prefect_evals.engines.base import HfConfig
from prefect_evals.engines.tensorrt_llm.lora import MODULES
from prefect_evals.engines.worker.lora import Layers, LayerShape, module_of
from prefect_evals.errors import InputError

_ATTENTION = ("q_proj", "k_proj", "v_proj")


def layers_by_convention(config: HfConfig) -> Layers:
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
    query = heads * head
    key = (config.get("num_key_value_heads") or heads) * head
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
        f"model.layers.{index}.{name}": LayerShape(inputs, outputs)
        for index in range(count)
        for name, (inputs, outputs) in sizes.items()
    }


def refuse_skipped_layers(adapted: Collection[str]) -> None:
    for layer in adapted:
        if module_of(layer) not in MODULES or not re.search(r"\.layers\.\d+\.(self_attn|mlp)\.\w+$", layer):
            raise InputError(f"TensorRT-LLM would skip its layer {layer}. Set `merge: true`")


def missing_attention_layers(adapted: Collection[str], layers: Layers) -> Layers:
    """It adapts a query, a key and a value only together.

    Its own zeros for a missing key or value have the query's size, which is wrong where heads share keys.
    """
    blocks = {layer.rpartition(".")[0] for layer in adapted if module_of(layer) in _ATTENTION}
    needed = {f"{block}.{module}" for block in blocks for module in _ATTENTION}
    return {name: layers[name] for name in sorted(needed) if name in layers and name not in adapted}


def refuse_mlp_beyond_llama(adapted: Collection[str], model_type: str | None) -> None:
    """The PyTorch backend drops those layers on Mistral, and fails on Qwen."""
    layers = [layer for layer in adapted if ".mlp." in layer]
    if layers and model_type != "llama":
        raise InputError(
            f"TensorRT-LLM's PyTorch backend adapts {layers[0]} only on a llama model, and this is {model_type}. "
            "Set `merge: true`"
        )


def require_room(adapted: Collection[str], rank: int, built: HfConfig) -> None:
    remedy = "Name the original model, so that an engine is built for it"
    if not built.get("plugin_config", {}).get("lora_plugin"):
        raise InputError(f"the engine was built without LoRA, and would run the base model. {remedy}")
    lora = built["lora_config"]
    if rank > lora["max_lora_rank"]:
        raise InputError(f"its rank of {rank} is above the engine's {lora['max_lora_rank']}. {remedy}")
    for layer in adapted:
        if MODULES[module_of(layer)].name not in lora["lora_target_modules"]:
            raise InputError(f"the engine was built without LoRA on {module_of(layer)}, and would skip it. {remedy}")
