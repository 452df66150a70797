"""What a spec may say about each engine. Its other half is `worker/<name>_engine.py`."""

from typing import Literal

from pydantic import Field

from prefect_evals.section import Section, Text


class EngineOptions(Section):
    name: str
    python: Text | None = None


class OpenVinoOptions(EngineOptions):
    name: Literal["openvino"] = "openvino"
    device: Literal["CPU"] = "CPU"
    weights: Literal["fp32", "fp16", "int8", "int4"] | None = None
    precision: Literal["f32", "bf16"] = "f32"
    cache_precision: Literal["f16", "f32"] | None = None
    batch_size: int = Field(default=256, ge=1)
    batch_tokens: int = Field(default=1024, ge=1)
    cache_gb: int = Field(default=4, ge=1)


class TransformersOptions(EngineOptions):
    name: Literal["transformers"] = "transformers"
    device: str | None = Field(default=None, pattern=r"^(cpu|cuda(:\d+)?)$")
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    batch_size: int = Field(default=32, ge=1)
    batch_tokens: int = Field(default=8192, ge=1)


ENGINES: dict[str, type[EngineOptions]] = {"openvino": OpenVinoOptions, "transformers": TransformersOptions}
