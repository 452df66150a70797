"""What a spec may say about each engine, and what each cannot do. Its other half is `worker/<name>_engine.py`."""

from prefect_evals.engines.base import EngineOptions
from prefect_evals.engines.openai.options import OpenAiOptions
from prefect_evals.engines.openvino.options import OpenVinoOptions
from prefect_evals.engines.tensorrt_llm.options import TensorRtOptions
from prefect_evals.engines.transformers.options import TransformersOptions
from prefect_evals.engines.triton.options import TritonOptions
from prefect_evals.engines.vllm.options import VllmOptions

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
