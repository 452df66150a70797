"""What a spec may say about each engine, and what each cannot do. Its other half is `worker/<name>_engine.py`."""

from prefect_evals.engines.options.base import EngineOptions
from prefect_evals.engines.options.local import OpenVinoOptions, TransformersOptions, VllmOptions
from prefect_evals.engines.options.servers import OpenAiOptions, TritonOptions
from prefect_evals.engines.options.tensorrt import TensorRtOptions

__all__ = ["AUTOMATIC", "ENGINES", "EngineOptions", "OpenVinoOptions", "TensorRtOptions"]

AUTOMATIC: dict[str, type[EngineOptions]] = {
    "openvino": OpenVinoOptions,
    "transformers": TransformersOptions,
    "vllm": VllmOptions,
}
ENGINES: dict[str, type[EngineOptions]] = {
    **AUTOMATIC,
    "tensorrt-llm": TensorRtOptions,
    "triton": TritonOptions,
    "openai": OpenAiOptions,
}
