"""Open a Hugging Face folder with transformers, refusing what it would otherwise make up."""

import json
import sys
from pathlib import Path
from typing import Any

from prefect_evals.errors import EngineError


def load_checkpoint(folder: str, dtype: str) -> Any:
    from transformers import AutoModelForCausalLM

    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, output_loading_info=True, trust_remote_code=False
    )
    _refuse_missing(report["missing_keys"])
    _refuse_dropped_scales(report["unexpected_keys"], {name for name, _ in model.named_modules()})
    return model


def _refuse_dropped_scales(unused: set[str], layers: set[str]) -> None:
    """Those of a part that is not loaded, such as a vision tower, do no harm."""
    for name in sorted(unused):
        layer, _, tensor = name.rpartition(".")
        if tensor.startswith("weight_scale") and layer in layers:
            raise EngineError(
                f"transformers does not know the checkpoint's quantisation, and would drop scales such as {name}. "
                "Use vllm, or name the original model"
            )


def require_every_tensor(folder: str) -> None:
    """By name, with no weight read. Where the checkpoint has names of its own, as quantised ones do, it cannot tell."""
    from safetensors import safe_open

    try:
        model = _empty_model(folder)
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
        _refuse_missing({name for name, tensor in model.named_parameters() if id(tensor) not in filled})


def _refuse_missing(names: set[str]) -> None:
    if names:
        raise EngineError(
            f"the checkpoint lacks {len(names)} of the model's tensors, such as {min(names)}, which would be filled "
            "at random. Name a complete causal language model"
        )


def _empty_model(folder: str) -> Any:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder, trust_remote_code=False))


def list_layers(source: str, out: str) -> None:
    """Write down, as PEFT names them, the layers that an adapter can touch. No weight is read."""
    import torch
    from transformers.pytorch_utils import Conv1D

    model = _empty_model(source)
    layers = {}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Embedding | Conv1D):
            shape = layer.weight.shape
            outputs, inputs = shape if isinstance(layer, torch.nn.Linear) else reversed(shape)
            is_inner = not isinstance(layer, torch.nn.Embedding) and layer is not model.get_output_embeddings()
            layers[name] = {"inputs": inputs, "outputs": outputs, "is_inner": is_inner}
    Path(out, "layers.json").write_text(json.dumps(layers))


def save_tokenizer(source: str, out: str) -> None:
    # Hidden, torch is not imported, which saves several seconds.
    sys.modules["torch"] = None  # type: ignore[assignment]
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise EngineError(f"{type(tokenizer).__name__} has no form in the `tokenizers` library")
    # Given only a config.json, transformers builds a tokenizer with an empty vocabulary.
    if not any(Path(source, name).exists() for name in ("tokenizer.json", *tokenizer.vocab_files_names.values())):
        raise EngineError("it has no vocabulary file")
    backend = tokenizer.backend_tokenizer
    backend.no_padding()
    backend.no_truncation()
    backend.save(str(Path(out, "tokenizer.json")))
    template = tokenizer.chat_template
    facts = {
        "chat_template": template.get("default") if isinstance(template, dict) else template,
        "tool_template": template.get("tool_use") if isinstance(template, dict) else None,
        "special_tokens": {name: token for name, token in tokenizer.special_tokens_map.items() if token},
        "bos_id": tokenizer.bos_token_id,
        "eos_id": tokenizer.eos_token_id,
    }
    Path(out, "facts.json").write_text(json.dumps(facts))
    # With this the folder opens in transformers, for engines that build a grammar from it.
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": tokenizer.eos_token}
    Path(out, "tokenizer_config.json").write_text(json.dumps(config))
