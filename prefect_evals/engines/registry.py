"""The engines by name: ours, and those that other packages register as entry points."""

import importlib
import inspect
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from prefect_evals.engines.base import EngineOptions
from prefect_evals.engines.function.options import FunctionOptions
from prefect_evals.engines.openai.options import OpenAiOptions
from prefect_evals.engines.openvino.options import OpenVinoOptions
from prefect_evals.engines.tensorrt_llm.options import TensorRtOptions
from prefect_evals.engines.transformers.options import TransformersOptions
from prefect_evals.engines.triton.options import TritonOptions
from prefect_evals.engines.vllm.options import VllmOptions
from prefect_evals.utils.cache import file_digest
from prefect_evals.utils.json_text import JsonObject, digest

GROUP = "prefect_evals.engines"

ENGINES: dict[str, type[EngineOptions]] = {
    "openvino": OpenVinoOptions,
    "transformers": TransformersOptions,
    "vllm": VllmOptions,
    "tensorrt-llm": TensorRtOptions,
    "triton": TritonOptions,
    "openai": OpenAiOptions,
}
# Those that a candidate may get without naming one, the best first.
DEFAULTS_ON_CPU = ("openvino", "transformers", "vllm")
DEFAULTS_ON_GPU = ("vllm", "openvino", "transformers")

PREBUILT_FORMATS = [engine.prebuilt_format for engine in ENGINES.values() if engine.prebuilt_format]


def default_options(name: str) -> EngineOptions:
    return ENGINES[name].model_validate({})


def function_options(given: JsonObject) -> EngineOptions:
    return FunctionOptions.model_validate(given)


def unlisted_engine(name: str) -> type[EngineOptions] | None:
    """A plug-in, or the engine of functions, which only jobs name."""
    return FunctionOptions if name == "function" else load_plugin(name)


def plugin_names() -> list[str]:
    return sorted(entry_points(group=GROUP).names - ENGINES.keys())


def load_plugin(name: str) -> type[EngineOptions] | None:
    """Raises `ValueError` for one that is installed but cannot be used."""
    if not (entry_point := _entry_point(name)):
        return None
    try:
        options = entry_point.load()
    except Exception as error:  # Importing another package can raise anything.
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"the engine {name!r} cannot be loaded ({cause}). Install its package again") from None
    if not (isinstance(options, type) and issubclass(options, EngineOptions) and hasattr(options, "worker_module")):
        raise ValueError(f"the engine {name!r} must be an `EngineOptions` class with a `worker_module`. Fix that")
    return options


def plugin_identity(name: str) -> JsonObject:
    """Added to a plug-in's identity, so that it shares no key with another engine, or with itself after an edit."""
    entry_point = _entry_point(name)
    if not (entry_point and entry_point.dist):
        return {}
    module = importlib.import_module(entry_point.module)
    file = Path(inspect.getfile(module))
    sources = sorted(file.parent.rglob("*.py")) if module.__package__ else [file]
    code = digest([file_digest(source) for source in sources])
    return {"name": name, "plugin": f"{entry_point.dist.name} {entry_point.dist.version}", "code": code}


def _entry_point(name: str) -> EntryPoint | None:
    if name in ENGINES:
        return None
    found = list(entry_points(group=GROUP, name=name))
    if len({entry_point.value for entry_point in found}) > 1:
        raise ValueError(f"several installed packages bring an engine named {name!r}. Uninstall all but one")
    return found[0] if found else None
