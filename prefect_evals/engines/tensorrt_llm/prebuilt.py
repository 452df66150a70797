"""A model that is a TensorRT-LLM engine, built elsewhere: how to tell one, and what it cannot do."""

import json
from pathlib import Path

from prefect_evals.engines.base import HfConfig, ModelInfo, PrebuiltFormat
from prefect_evals.engines.tensorrt_llm.engine import BUILT_FOR_FILE
from prefect_evals.errors import InputError
from prefect_evals.utils.json_text import JsonObject

_REBUILD = "Name the original model, so that an engine is built here"


class CompiledEngine(PrebuiltFormat):
    engine = "tensorrt-llm"
    noun = "a compiled engine"
    weight_files = ("rank*.engine", "rank*_managed_weights.safetensors")
    keeps_hf_files = False

    def matches(self, folder: Path, config: HfConfig) -> bool:
        return "build_config" in config

    def as_hf_config(self, config: HfConfig) -> HfConfig:
        config = config | (config.get("pretrained_config") or {})
        if not (length := config["build_config"].get("max_seq_len")):
            return config
        # No scaling of positions reaches past the length that it was built for.
        return config | {"max_position_embeddings": length, "rope_scaling": None, "rope_parameters": None}


def gpus_built_for(model: ModelInfo) -> int:
    mapping = model.config.get("mapping", {})
    gpus: int = mapping.get("tp_size", 1)
    if mapping.get("world_size", gpus) != gpus:
        raise InputError(f"the engine is split between GPUs by more than tensor parallelism. {_REBUILD}")
    return gpus


def require_same_platform(model: ModelInfo, identity: JsonObject) -> None:
    """Only our own builds record their GPU. For the others, TensorRT says so when they load."""
    versions = identity.get("versions")
    if not (model.folder and isinstance(versions, dict)):
        return
    record = model.folder / BUILT_FOR_FILE
    try:
        recorded = dict(json.loads(record.read_bytes())) if record.exists() else {}
    except (TypeError, ValueError) as error:
        raise InputError(f"{record} is not a JSON object ({error}). Restore the file.") from None
    built_for = recorded or {"tensorrt_llm": model.config.get("version")}
    for key, found in (identity | versions).items():
        if built_for.get(key) not in (None, found):
            raise InputError(f"the engine was built for {key} {built_for[key]}, but here it is {found}. {_REBUILD}")


def refuse_wider_beams(model: ModelInfo, beams: int) -> None:
    widest = model.config["build_config"]["max_beam_width"]
    if beams > widest:
        raise InputError(f"`beams` is {beams}, but the engine was built for {widest}. {_REBUILD}.")


def require_context_logits(model: ModelInfo) -> None:
    if not model.config["build_config"].get("gather_context_logits"):
        raise InputError(f"the engine was built without gather_context_logits, so it cannot score. {_REBUILD}.")
