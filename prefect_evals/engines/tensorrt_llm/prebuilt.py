"""A model that is a TensorRT-LLM engine, built elsewhere: what runs it, and what it cannot do."""

from prefect_evals.engines.registry import EngineOptions, TensorRtOptions
from prefect_evals.engines.select import EngineInfo
from prefect_evals.engines.tensorrt_llm.engine import BUILT_FOR_FILE
from prefect_evals.errors import InputError
from prefect_evals.models.files import read_json
from prefect_evals.models.model import Model

_REBUILD = "Name the original model, so that an engine is built here"


def engine_for(model: Model, options: EngineOptions | None) -> EngineOptions | None:
    if not model.is_tensorrt_engine:
        if model.is_openvino_export and isinstance(options, TensorRtOptions):
            raise InputError("the model is an OpenVINO export. Use `engine: openvino`, or name the original model")
        return options
    options = options or TensorRtOptions()
    if not isinstance(options, TensorRtOptions):
        raise InputError("the model is a compiled engine. Use `engine: tensorrt-llm`, or name the original model")
    mapping = model.config.get("mapping", {})
    gpus = mapping.get("tp_size", 1)
    if mapping.get("world_size", gpus) != gpus:
        raise InputError(f"the engine is split between GPUs by more than tensor parallelism. {_REBUILD}")
    given = options.model_dump(exclude_defaults=True, exclude={"name", "python", "cache_share"})
    for key in given.keys() - ({"tensor_parallel"} if options.tensor_parallel == gpus else set()):
        raise InputError(f"the model is already compiled. Remove `{key}`, or name the original model")
    return options.model_copy(update={"tensor_parallel": gpus})


def require_fit(model: Model, engine: EngineInfo) -> None:
    """Only our own builds record their GPU. For the others, TensorRT says so when they load."""
    if not (model.folder and model.is_tensorrt_engine and engine.identity.get("versions")):
        return
    built_for = read_json(model.folder / BUILT_FOR_FILE) or {"tensorrt_llm": model.config.get("version")}
    for key, found in (engine.identity | engine.identity["versions"]).items():
        if built_for.get(key) not in (None, found):
            raise InputError(f"the engine was built for {key} {built_for[key]}, but here it is {found}. {_REBUILD}")


def refuse_wider_beams(model: Model, beams: int) -> None:
    if model.is_tensorrt_engine and beams > (widest := model.config["build_config"]["max_beam_width"]):
        raise InputError(f"`beams` is {beams}, but the engine was built for {widest}. {_REBUILD}.")


def require_context_logits(model: Model) -> None:
    if model.is_tensorrt_engine and not model.config["build_config"].get("gather_context_logits"):
        raise InputError(f"the engine was built without gather_context_logits, so it cannot score. {_REBUILD}.")
