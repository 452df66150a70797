"""Merge an adapter into a model's weights with PEFT, and prove that the result is what PEFT computes."""

import re
import shutil
from pathlib import Path
from typing import Any

from prefect_evals.engines.worker.adapter_check import CHANGES_NOTHING, ROUNDING
from prefect_evals.engines.worker.checkpoints import (
    NEVER_TEXT_ALONE,
    language_model_of,
    load_checkpoint,
    save_language_model,
)
from prefect_evals.engines.worker.environment import versions
from prefect_evals.engines.worker.lora import WEIGHTS_FILE, is_for_images
from prefect_evals.errors import EngineError

_LARGEST_MERGING_ERROR = 0.02
# As an adapter that was trained on a model with a vision tower does, unless it has been normalised.
_NAMES_THE_WHOLE_MODEL = re.compile(r"\.(language|text)_model\.")


def merge(source: str, adapter: str, check_prompt: list[int], out: str, trust_remote_code: bool, sees: bool) -> None:
    """Unless it `sees`, only the language model need be kept."""
    versions("transformers", "peft", "torch")
    import torch

    def logprobs(model: Any) -> Any:
        with torch.no_grad():
            return model.eval()(torch.tensor([check_prompt])).logits.log_softmax(-1)

    # In 16 bits, a small update would be rounded away.
    whole = load_checkpoint(source, "float32", trust_remote_code=trust_remote_code, sees=sees)
    names = _tensor_names(adapter)
    model = (
        whole
        if any(map(_NAMES_THE_WHOLE_MODEL.search, names)) or any(map(is_for_images, names))
        else language_model_of(whole)
    )
    base = logprobs(model)
    model = _with_adapter(model, adapter)
    adapted = logprobs(model)
    if (adapted - base).abs().max() <= ROUNDING and not (sees and any(map(is_for_images, names))):
        raise EngineError(CHANGES_NOTHING)
    model = _merged(model)
    if sees or whole.config.model_type in NEVER_TEXT_ALONE:
        model = _with_head_of(model, whole)
    save_language_model(model, out)
    if sees:
        _copy_processor(Path(source), Path(out))
    del model, whole
    reloaded = load_checkpoint(out, "float32", trust_remote_code=trust_remote_code)
    difference = (logprobs(reloaded) - adapted).abs().max()
    if not difference <= _LARGEST_MERGING_ERROR:  # So written, NaN fails too.
        raise EngineError("the merged model does not compute what the adapter does. It cannot be evaluated merged")


def _with_head_of(merged: Any, whole: Any) -> Any:
    """The two share all their other layers."""
    whole.set_output_embeddings(merged.get_output_embeddings())
    whole.config.tie_word_embeddings = whole.config.get_text_config().tie_word_embeddings = False
    return whole


def _copy_processor(source: Path, out: Path) -> None:
    """With its tokenizer, for the engines that look for it beside the weights."""
    for file in source.iterdir():
        is_small = file.suffix in (".json", ".jinja", ".model", ".txt") and not file.name.endswith(".index.json")
        if is_small and not (out / file.name).exists():
            shutil.copyfile(file, out / file.name)


def _tensor_names(adapter: str) -> list[str]:
    from safetensors import safe_open

    with safe_open(Path(adapter, WEIGHTS_FILE), "pt") as file:
        return list(file.keys())


def _with_adapter(model: Any, adapter: str) -> Any:
    from peft import PeftConfig, PeftModel

    config = PeftConfig.from_pretrained(adapter)
    if config.is_prompt_learning:
        raise EngineError("a learned prompt has no weights to merge. Only adapters of the weights can be evaluated")
    model = PeftModel(model, config)
    report = model.load_adapter(adapter, "default", torch_device="cpu")
    if strays := [*report.unexpected_keys, *report.missing_keys]:
        raise EngineError(f"PEFT cannot place {len(strays)} tensors, such as {strays[0]}. Save the adapter again")
    return model


def _merged(model: Any) -> Any:
    import torch

    # A head that shares the embeddings' weights needs its own, or a change to one would reach both, or be lost.
    head = model.get_output_embeddings()
    head = head.get_base_layer() if hasattr(head, "get_base_layer") else head
    if isinstance(head, torch.nn.Linear):
        head.weight = torch.nn.Parameter(head.weight.clone())
    merged = model.merge_and_unload(safe_merge=True)
    merged.config.tie_word_embeddings = merged.config.get_text_config().tie_word_embeddings = False
    return merged
