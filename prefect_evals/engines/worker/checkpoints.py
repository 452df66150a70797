"""Open a Hugging Face folder with transformers, refusing what it would otherwise make up or drop."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from prefect_evals.engines.worker.lora import is_beyond_text, is_for_images
from prefect_evals.engines.worker.traits import ModelTraits
from prefect_evals.errors import EngineError

# Older releases saved these buffers, which the model computes.
_COMPUTED = re.compile(r"inv_freq|(cos|sin)_cached|masked_bias|causal_mask|\.(attn|attention)\.bias$")
_LAYER_NUMBER = re.compile(r"\blayers\.(\d+)\.")
NEVER_TEXT_ALONE = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")
"""transformers has no class for their language models, whose output heads are plain."""
_DRAFT_LAYER_COUNTS = ("num_nextn_predict_layers", "num_mtp_layers")


def opens_in_transformers(traits: ModelTraits) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

    methods = {None, "bitsandbytes", *AUTO_QUANTIZER_MAPPING}
    is_causal = traits.model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    has_causal_part = _also_sees(traits.model_type) and traits.text_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    return traits.quantization in methods and (is_causal or has_causal_part or traits.model_type in NEVER_TEXT_ALONE)


def load_checkpoint(
    folder: str, dtype: str, *, trust_remote_code: bool = False, sees: bool = False, **arguments: Any
) -> Any:
    """The whole model. `language_model_of` leaves out the parts that see or hear."""
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        arguments["attn_implementation"] = "eager"  # The default would pass over the cap.
    model, report = _auto_class(config).from_pretrained(
        folder, dtype=dtype, output_loading_info=True, trust_remote_code=trust_remote_code, **arguments
    )
    _refuse_missing({name for name in report["missing_keys"] if _is_needed(name, sees=sees)})
    _refuse_dropped(report["unexpected_keys"], model)
    return model


def language_model_of(model: Any) -> Any:
    """A causal language model that shares its weights, so that all engines know a layer by one name."""
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    if not _is_composite(model.config):
        return model
    decoder = model.get_decoder()
    if hasattr(decoder, "lm_head"):
        return decoder
    with torch.device("meta"):
        has_no_class = model.config.model_type in NEVER_TEXT_ALONE
        text_model = AutoModelForCausalLM.from_config(
            LlamaConfig(num_hidden_layers=0) if has_no_class else decoder.config
        )
    if has_no_class:
        text_model.config = decoder.config
    setattr(text_model, text_model.base_model_prefix, decoder)
    text_model.set_output_embeddings(model.get_output_embeddings())
    text_model.config.tie_word_embeddings = model.config.tie_word_embeddings
    return text_model.eval()


def save_language_model(model: Any, folder: str) -> None:
    # For a model that sees, or its part, transformers would restore older names wrongly, and vLLM refuse them.
    keeps_its_names = model.config.model_type.endswith("_text") or _is_composite(model.config)
    model.save_pretrained(folder, save_original_format=not keeps_its_names)


def require_every_tensor(folder: str, *, sees: bool = False) -> None:
    """By name, with no weight read. Where the checkpoint has names of its own, as quantised ones do, it cannot tell."""
    from safetensors import safe_open

    try:
        model = _empty_model(folder, trust_remote_code=False)
    except ValueError:  # An architecture that only the engine knows.
        return
    saved = set()
    for path in Path(folder).glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            saved.update(file.keys())
    tensors = model.state_dict(keep_vars=True)
    if saved and saved <= tensors.keys():
        # Tied names share one tensor.
        filled = {id(tensors[name]) for name in saved}
        unfilled = [name for name, tensor in model.named_parameters() if id(tensor) not in filled]
        _refuse_missing({name for name in unfilled if _is_needed(name, sees=sees)})


def list_layers(source: str, out: str, trust_remote_code: bool) -> None:
    """Write down, as PEFT names them, the layers that an adapter can touch. No weight is read."""
    import torch
    from transformers.pytorch_utils import Conv1D

    model = language_model_of(_empty_model(source, trust_remote_code=trust_remote_code))
    layers = {}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Embedding | Conv1D):
            shape = layer.weight.shape
            outputs, inputs = shape if isinstance(layer, torch.nn.Linear) else reversed(shape)
            is_inner = not isinstance(layer, torch.nn.Embedding) and layer is not model.get_output_embeddings()
            layers[name] = {"inputs": inputs, "outputs": outputs, "is_inner": is_inner}
    Path(out, "layers.json").write_text(json.dumps(layers))


def _empty_model(folder: str, *, trust_remote_code: bool) -> Any:
    import torch
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    with torch.device("meta"):
        return _auto_class(config).from_config(config, trust_remote_code=trust_remote_code)


def _auto_class(config: Any) -> Any:
    from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

    return AutoModelForImageTextToText if _is_composite(config) else AutoModelForCausalLM


def _is_composite(config: Any) -> bool:
    return hasattr(config, "text_config") and _also_sees(config.model_type)


def _also_sees(model_type: str) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

    return model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES


def _is_needed(tensor: str, *, sees: bool) -> bool:
    return not is_beyond_text(tensor) or (sees and is_for_images(tensor))


def _refuse_missing(names: Collection[str]) -> None:
    if names:
        raise EngineError(
            f"the checkpoint lacks {len(names)} of the model's tensors, such as {min(names)}, which would be filled "
            "at random. Name a complete causal language model"
        )


def _refuse_dropped(unused: Collection[str], model: Any) -> None:
    """Those outside the language model's layers do no harm: a vision tower, a draft head or a trainer's value head."""
    config = model.config.get_text_config()
    has_draft_layers = any(getattr(config, key, 0) for key in _DRAFT_LAYER_COUNTS)
    used = (model.get_decoder(), model.get_output_embeddings())
    places = tuple(f"{name}." for name, module in model.named_modules() if any(module is part for part in used))
    for name in sorted(unused):
        number = _LAYER_NUMBER.search(name)
        is_draft = has_draft_layers and number and int(number[1]) >= config.num_hidden_layers
        is_tied_copy = name.endswith("lm_head.weight")
        if not name.startswith(places) or is_draft or is_tied_copy or is_beyond_text(name) or _COMPUTED.search(name):
            continue
        if "scale" in name.rpartition(".")[2]:
            raise EngineError(
                f"transformers does not know the checkpoint's quantisation, and would drop scales such as {name}. "
                "Use vllm, or name the original model"
            )
        raise EngineError(
            f"the model has no place for some of the checkpoint's tensors, such as {name}, which would be dropped. "
            "Check that config.json belongs to these weights"
        )
