"""TensorRT-LLM's options, and the limits of its sampler, which Triton's backend shares."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from prefect_evals.engines.base import EngineOptions
from prefect_evals.engines.worker.protocol import WorkloadSize
from prefect_evals.errors import InputError, suggest
from prefect_evals.utils.config_model import Text

_HIGHEST_TOP_K = 1024
_SHAPE_THE_ODDS = {"temperature", "repetition_penalty", "presence_penalty", "frequency_penalty"}
_SHAPE_THE_ODDS |= {"bad_words", "logit_bias"}
_UNCALIBRATED = (None, "W8A16", "W4A16", "FP8_PER_CHANNEL_PER_TOKEN")
# ModelOpt does these. The library's own calibration reads only the few datasets that it knows by name.
_FROM_A_FOLDER = ("FP8", "NVFP4", "W4A16_AWQ", "W4A8_AWQ", "W8A8_SQ_PER_CHANNEL")
_SHORTEST_BUILD = 2048
_LOWEST_BUILT_RANK = 8


def refuse_beyond_the_sampler(settings: Mapping[str, Any], *, has_raw_logprobs: bool, way_out: str) -> None:
    if settings.get("top_k", 0) > _HIGHEST_TOP_K:
        raise InputError(f"TensorRT-LLM would lower `top_k` to {_HIGHEST_TOP_K}. Lower it yourself, or remove it.")
    if {"logprobs", "min_tokens"} <= settings.keys():
        raise InputError("with `min_tokens`, TensorRT-LLM leaves the end token out of `logprobs`. Remove one of them.")
    if "logprobs" in settings and not has_raw_logprobs and (shaping := _SHAPE_THE_ODDS & settings.keys()):
        raise InputError(f"its `logprobs` would be those after `{min(shaping)}`. {way_out}, or remove one of them.")


def _rounded_up(size: int, least: int) -> int:
    """To a power of two, so that a similar run finds the same build."""
    return max(least, 1 << (size - 1).bit_length())


class TensorRtOptions(EngineOptions):
    name: Literal["tensorrt-llm"] = "tensorrt-llm"
    backend: Literal["tensorrt", "pytorch"] = "tensorrt"
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    tensor_parallel: int = Field(default=1, ge=1)
    quantization: Text | None = None
    cache_quantization: Literal["FP8", "INT8"] | None = None
    calibration: Text | None = None
    batch_size: int = Field(default=256, ge=1)
    cache_share: float = Field(default=0.8, gt=0, lt=1)

    @field_validator("quantization", "cache_quantization", mode="before")
    @classmethod
    def _in_capitals(cls, name: Any) -> Any:
        return name.upper() if isinstance(name, str) else name

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.backend == "pytorch":
            for key in self.model_dump(include={"quantization", "cache_quantization"}, exclude_none=True):
                raise ValueError(f"the PyTorch backend cannot quantise. Remove `{key}`, and name a quantised model")
        calibrates = self.cache_quantization or self.quantization not in _UNCALIBRATED
        if calibrates:
            self._require_modelopt()
        if calibrates and not self.calibration:
            raise ValueError("this quantisation learns from data. Set `calibration` to a folder of it")
        if self.calibration and not calibrates:
            raise ValueError("nothing here learns from `calibration`. Remove it")
        return self

    def _require_modelopt(self) -> None:
        weights, cache = self.quantization, self.cache_quantization
        if weights in _FROM_A_FOLDER or (weights, cache) == (None, "FP8"):
            return
        if weights not in _UNCALIBRATED:
            hint = suggest(str(weights), [*_FROM_A_FOLDER, *filter(None, _UNCALIBRATED)])
            raise ValueError(f"TensorRT-LLM cannot calibrate {weights} from a folder. {hint}")
        raise ValueError(
            f"TensorRT-LLM cannot calibrate an {cache} cache from a folder beside {weights or 'unquantised'} weights. "
            f"Remove `cache_quantization`, or set `quantization` to one of {', '.join(_FROM_A_FOLDER)}"
        )

    @property
    def lacks(self) -> set[str]:
        # On PyTorch, every request of an engine must have the same number of beams.
        return {"json_schema"} | ({"beams"} if self.backend == "pytorch" else set())

    @property
    def compiles(self) -> bool:
        return self.backend == "tensorrt"

    @property
    def has_tensorrt_lora(self) -> bool:
        return True

    def refuse_values(self, settings: Mapping[str, Any]) -> None:
        refuse_beyond_the_sampler(settings, has_raw_logprobs=self.compiles, way_out="Use `backend: tensorrt`")

    def build_sizes(self, workload: WorkloadSize, context: int) -> dict[str, Any]:
        return {
            "tokens": min(context, _rounded_up(workload.total_tokens, _SHORTEST_BUILD)),
            "batch_size": self.batch_size,
            "beams": workload.beams,
            "rank": _rounded_up(workload.rank, _LOWEST_BUILT_RANK) if workload.modules else 0,
            "modules": list(workload.modules),
            **({"context_logits": True} if workload.scores else {}),
        }
