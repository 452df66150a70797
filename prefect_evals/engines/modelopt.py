"""Checkpoints that NVIDIA's ModelOpt has quantised. transformers would load their weights without the scales."""

from prefect_evals.engines.base import ModelInfo
from prefect_evals.errors import InputError

_OWN_FILE = "hf_quant_config.json"


def refuse_modelopt(model: ModelInfo, engine: str) -> None:
    """While planning, so that no output that was cached from such a load is used either."""
    method = str((model.config.get("quantization_config") or {}).get("quant_method"))
    if method.startswith("modelopt") or (model.folder and (model.folder / _OWN_FILE).exists()):
        raise InputError(
            f"the checkpoint was quantised with ModelOpt, whose scales the engine {engine} would drop. "
            "Use vllm or tensorrt-llm, or name the original model"
        )
