"""Merge an adapter into a model's weights with PEFT, and prove that the result is what PEFT computes."""

from typing import Any

from prefect_evals.engines.worker.adapter_check import CHANGES_NOTHING, ROUNDING
from prefect_evals.engines.worker.checkpoints import load_checkpoint
from prefect_evals.engines.worker.environment import versions
from prefect_evals.errors import EngineError

_LARGEST_MERGING_ERROR = 0.02


def merge(source: str, adapter: str, check_prompt: list[int], out: str) -> None:
    versions("transformers", "peft", "torch")
    import torch

    def logprobs(model: Any) -> Any:
        with torch.no_grad():
            return model.eval()(torch.tensor([check_prompt])).logits.log_softmax(-1)

    # In 16 bits, a small update would be rounded away.
    model = load_checkpoint(source, "float32")
    base = logprobs(model)
    model = _with_adapter(model, adapter)
    adapted = logprobs(model)
    if (adapted - base).abs().max() <= ROUNDING:
        raise EngineError(CHANGES_NOTHING)
    _merged(model).save_pretrained(out)
    del model
    difference = (logprobs(load_checkpoint(out, "float32")) - adapted).abs().max()
    if not difference <= _LARGEST_MERGING_ERROR:  # So written, NaN fails too.
        raise EngineError("the merged model does not compute what the adapter does. It cannot be evaluated merged")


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
    merged.config.tie_word_embeddings = False
    return merged
