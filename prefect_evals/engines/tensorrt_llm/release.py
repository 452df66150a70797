"""The installed release of TensorRT-LLM, and what differs between releases."""

import re
import sys
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from prefect_evals.engines.tensorrt_llm.worker_options import TensorRtWorkerOptions
from prefect_evals.errors import EngineError

_OLDEST = (1, 2)
_LAST_TO_BUILD = (1, 2)


def installed_release() -> str:
    try:
        release = version("tensorrt_llm")
    except PackageNotFoundError:
        release = "none"
    if _series(release) < _OLDEST:
        raise EngineError(
            f"it needs tensorrt-llm 1.2 or later, and {sys.executable} has {release}. Install that in its own "
            "environment, and name its interpreter in `engine.python`"
        )
    return release


def library_versions(release: str) -> dict[str, str]:
    if _series(release) > _LAST_TO_BUILD:
        return {"tensorrt_llm": release, "torch": version("torch")}
    import tensorrt

    return {"tensorrt_llm": release, "tensorrt": tensorrt.__version__, "torch": version("torch")}


def choose_backend(options: TensorRtWorkerOptions, release: str, *, is_prebuilt: bool) -> str:
    """Unless one is named, engines are built where the release can."""
    if _series(release) <= _LAST_TO_BUILD:
        return options["backend"] or "tensorrt"
    if is_prebuilt:
        remedy = "Name the original model"
    elif options["quantization"] or options["cache_quantization"]:
        key = "quantization" if options["quantization"] else "cache_quantization"
        remedy = f"Remove `{key}` and name a quantised model"
    elif options["backend"] == "tensorrt":
        remedy = "Remove `backend`"
    else:
        return "pytorch"
    raise EngineError(
        f"only release 1.2 builds and loads TensorRT engines, and {sys.executable} has {release}. {remedy}, or "
        "install 1.2"
    )


def sampler_arguments() -> dict[str, str]:
    """Where there is a choice, the default may pass over seeds, penalties and bad words. The last one left does not."""
    from tensorrt_llm.llmapi import TorchLlmArgs

    return {"sampler_type": "TRTLLMSampler"} if "sampler_type" in TorchLlmArgs.model_fields else {}


def lora_config_class() -> Any:
    try:
        from tensorrt_llm._torch.peft.lora.config import LoraConfig
    except ModuleNotFoundError:
        from tensorrt_llm.lora_helper import LoraConfig
    return LoraConfig


def _series(release: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", release)[:2]))
