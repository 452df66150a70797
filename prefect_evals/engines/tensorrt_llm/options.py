"""TensorRT-LLM's options, and the limits of its sampler, which Triton's backend shares."""

from collections.abc import Collection
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from prefect_evals.engines.base import ALL_SETTINGS, Capabilities, EngineOptions, ModelInfo
from prefect_evals.engines.tensorrt_llm import adapter_checks, prebuilt
from prefect_evals.engines.tensorrt_llm.worker_options import BuildSizes
from prefect_evals.engines.worker.lora import Layers
from prefect_evals.engines.worker.protocol import EngineDescription, WorkloadSize
from prefect_evals.errors import InputError, suggest
from prefect_evals.utils.config_model import Text
from prefect_evals.utils.generation_config import Generation
from prefect_evals.utils.json_text import JsonObject

_HIGHEST_TOP_K = 1024
_SHAPE_THE_LOGITS = {"temperature", "repetition_penalty", "presence_penalty", "frequency_penalty"}
_SHAPE_THE_LOGITS |= {"bad_words", "logit_bias"}
_UNCALIBRATED = (None, "W8A16", "W4A16", "FP8_PER_CHANNEL_PER_TOKEN")
# ModelOpt does these. The library's own calibration reads only the few datasets that it knows by name.
_FROM_A_FOLDER = ("FP8", "NVFP4", "W4A16_AWQ", "W4A8_AWQ", "W8A8_SQ_PER_CHANNEL")
_SHORTEST_BUILD = 2048
_LOWEST_BUILT_RANK = 8


def refuse_beyond_the_sampler(settings: Generation, *, has_raw_logprobs: bool, remedy: str) -> None:
    if (settings.top_k or 0) > _HIGHEST_TOP_K:
        raise InputError(f"TensorRT-LLM would lower `top_k` to {_HIGHEST_TOP_K}. Lower it yourself, or remove it.")
    if settings.logprobs and settings.min_tokens:
        raise InputError("with `min_tokens`, TensorRT-LLM leaves the end token out of `logprobs`. Remove one of them.")
    shaping = _SHAPE_THE_LOGITS & settings.active().keys()
    if settings.logprobs and shaping and not has_raw_logprobs:
        raise InputError(f"its `logprobs` would be those after `{min(shaping)}`. {remedy}, or remove one of them.")


def _rounded_up(size: int, least: int) -> int:
    """To a power of two, so that a similar run finds the same build."""
    return max(least, 1 << (size - 1).bit_length())


def _allow_small_letters(schema: Any) -> None:
    schema["anyOf"].append({"enum": ["fp8", "int8"]})


class TensorRtOptions(EngineOptions):
    worker_module = "prefect_evals.engines.tensorrt_llm.engine"
    prebuilt_format = prebuilt.CompiledEngine()
    path_keys = ("calibration",)

    name: Literal["tensorrt-llm"] = "tensorrt-llm"
    backend: Literal["tensorrt", "pytorch"] | None = None
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    tensor_parallel: int = Field(default=1, ge=1)
    quantization: Text | None = None
    cache_quantization: Literal["FP8", "INT8"] | None = Field(default=None, json_schema_extra=_allow_small_letters)
    calibration: Text | None = None
    batch_size: int = Field(default=256, ge=1)
    cache_share: float = Field(default=0.8, gt=0, lt=1)

    @field_validator("quantization", "cache_quantization", mode="before")
    @classmethod
    def _in_capitals(cls, name: Any) -> Any:
        return name.upper() if isinstance(name, str) else name

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.backend == "pytorch" and (self.quantization or self.cache_quantization):
            key = "quantization" if self.quantization else "cache_quantization"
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
    def capabilities(self) -> Capabilities:
        compiles = self.backend != "pytorch"
        settings = ALL_SETTINGS - {"json_schema"}
        return Capabilities(
            # On PyTorch, every request of an engine must have the same number of beams.
            settings=settings if compiles else settings - {"beams"},
            loglikelihoods=True,
            adapters=True,
            compiles=compiles,
        )

    def as_described(self, description: EngineDescription) -> Self:
        """A release that builds no engines runs PyTorch, whose limits then apply."""
        runs_pytorch = description.identity.get("backend") == "pytorch"
        return self.model_copy(update={"backend": "pytorch"}) if runs_pytorch else self

    def identity_in_keys(self, identity: JsonObject, *, is_merged: bool) -> JsonObject:
        # A merge is saved in float32, so its key must say what it is built in.
        return identity if is_merged and self.backend != "pytorch" else identity | {"dtype": self.dtype}

    def for_model(self, model: ModelInfo) -> Self:
        if not model.prebuilt:
            return self
        gpus = prebuilt.gpus_built_for(model)
        given = self.model_dump(exclude_defaults=True, exclude={"name", "python", "cache_share"})
        if self.tensor_parallel == gpus:
            given.pop("tensor_parallel", None)
        if self.backend == "tensorrt":
            del given["backend"]
        if given:
            raise InputError(f"the model is already compiled. Remove `{min(given)}`, or name the original model")
        return self.model_copy(update={"tensor_parallel": gpus})

    def check_model(self, model: ModelInfo, description: EngineDescription) -> None:
        if model.prebuilt:
            prebuilt.require_same_platform(model, description.identity)

    def check_settings(self, settings: Generation, model: ModelInfo) -> None:
        has_raw_logprobs = self.backend != "pytorch"
        remedy = "Use `backend: tensorrt` on release 1.2"
        refuse_beyond_the_sampler(settings, has_raw_logprobs=has_raw_logprobs, remedy=remedy)
        if model.prebuilt:
            prebuilt.refuse_wider_beams(model, settings.beams or 1)

    def check_scoring(self, model: ModelInfo) -> None:
        if model.prebuilt:
            prebuilt.require_context_logits(model)

    def adaptable_layers(self, model: ModelInfo) -> Layers | None:
        return adapter_checks.layers_by_convention(model.config) if model.prebuilt else None

    def fit_adapter(self, adapted: Collection[str], rank: int, layers: Layers, model: ModelInfo) -> Layers:
        adapter_checks.refuse_skipped_layers(adapted)
        if self.backend == "pytorch":
            adapter_checks.refuse_mlp_beyond_llama(adapted, model.config.get("model_type"))
        missing = adapter_checks.missing_attention_layers(adapted, layers)
        if model.prebuilt:
            adapter_checks.require_room([*adapted, *missing], rank, model.config["build_config"])
        return missing

    def build_sizes(self, workload: WorkloadSize, context: int) -> JsonObject:
        sizes: BuildSizes = {
            "tokens": min(context, _rounded_up(workload.total_tokens, _SHORTEST_BUILD)),
            "batch_size": self.batch_size,
            "beams": workload.beams,
            "rank": _rounded_up(workload.rank, _LOWEST_BUILT_RANK) if workload.modules else 0,
            "modules": list(workload.modules),
        }
        if workload.scores:
            sizes["context_logits"] = True
        return dict(sizes)
