"""The engines that a candidate may get without naming one."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from prefect_evals.engines.options.base import EngineOptions
from prefect_evals.errors import InputError
from prefect_evals.section import Text
from prefect_evals.worker.vllm_engine import RANKS


class OpenVinoOptions(EngineOptions):
    name: Literal["openvino"] = "openvino"
    device: Text = "CPU"
    pipeline: Literal["batching", "stateful"] | None = None
    weights: Literal["fp32", "fp16", "int8", "int4"] | None = None
    symmetric: bool | None = None
    precision: Literal["f32", "f16", "bf16"] | None = None
    cache_precision: Literal["f16", "f32"] | None = None
    batch_size: int = Field(default=256, ge=1)
    batch_tokens: int = Field(default=1024, ge=1)
    cache_gb: int = Field(default=4, ge=1)

    @field_validator("device")
    @classmethod
    def _in_capitals(cls, device: str) -> str:
        return device.upper()

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        given = self.model_dump(exclude_defaults=True)
        if self.device.startswith("NPU"):
            fixed = {"pipeline": "stateful", "weights": "int4", "symmetric": True}
            for key in ("pipeline", "weights", "symmetric", "precision", "cache_precision"):
                if key in given and given[key] != fixed.get(key):
                    raise ValueError(f"an NPU runs symmetric int4 weights on the stateful pipeline. Remove `{key}`")
        elif self.symmetric and self.weights not in ("int8", "int4"):
            raise ValueError("`symmetric` shapes quantised weights. Remove it, or set `weights` to int8 or int4")
        if self.precision == "bf16" and self.cache_precision:
            raise ValueError("with `precision: bf16` the cache is bf16 too. Remove `cache_precision`")
        for key in ("batch_size", "batch_tokens", "cache_gb"):
            if key in given and self._is_stateful:
                raise ValueError(f"the stateful pipeline takes one prompt at a time. Remove `{key}`")
        return self

    @property
    def _is_stateful(self) -> bool:
        return self.pipeline == "stateful" or self.device.startswith("NPU")

    @property
    def lacks(self) -> set[str]:
        # It has the two penalties, but adds them to a negative logit, which rewards the repetition.
        lacking = {"presence_penalty", "frequency_penalty", "bad_words", "logit_bias"}
        return lacking | ({"beams", "logprobs"} if self._is_stateful else set())

    @property
    def way_to_likelihoods(self) -> str | None:
        return "use the batching pipeline, on a CPU or a GPU" if self._is_stateful else None

    @property
    def unscorable_tokens(self) -> int:
        return 0

    @property
    def compiles(self) -> bool:
        return self.device != "CPU" or self._is_stateful

    @property
    def reloads_for_adapters(self) -> bool:
        return True

    def refuse_values(self, settings: Mapping[str, Any]) -> None:
        if {"min_p", "top_p"} <= settings.keys():
            raise InputError("the engine openvino cannot apply `min_p` before `top_p`. Remove one, or use another.")


class TransformersOptions(EngineOptions):
    name: Literal["transformers"] = "transformers"
    device: str | None = Field(default=None, pattern=r"^(cpu|cuda(:\d+)?)$")
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    batch_size: int = Field(default=32, ge=1)
    batch_tokens: int = Field(default=8192, ge=1)

    @property
    def lacks(self) -> set[str]:
        return {"json_schema"}

    @property
    def unscorable_tokens(self) -> int:
        return 0


# vLLM's arguments that the spec or the run decides, each with the way to say it.
_NOT_PASSED_THROUGH = {
    **dict.fromkeys(("model", "revision", "tokenizer", "tokenizer_revision"), "the candidate's own keys"),
    **dict.fromkeys(("generation_config", "override_generation_config", "logprobs_mode", "seed"), "`generation`"),
    **dict.fromkeys(("enable_lora", "max_lora_rank", "lora_target_modules"), "the candidate's `adapter`"),
    "skip_tokenizer_init": "the candidate's `tokenizer`",
    "max_model_len": "the candidate's `context`",
    "tensor_parallel_size": "`tensor_parallel`",
    "dtype": "`dtype`, outside `args`",
    "quantization": "`quantization`, outside `args`",
    "hf_token": "the environment's HF_TOKEN",
}


class VllmOptions(EngineOptions):
    name: Literal["vllm"] = "vllm"
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    tensor_parallel: int = Field(default=1, ge=1)
    quantization: Text | None = None
    args: dict[str, JsonValue] = Field(default_factory=dict)

    @field_validator("args")
    @classmethod
    def _leave_ours_alone(cls, args: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for key in args.keys() & _NOT_PASSED_THROUGH:
            raise ValueError(f"`{key}` is not passed through. Remove it, and use {_NOT_PASSED_THROUGH[key]}")
        return args

    @property
    def lacks(self) -> set[str]:
        return {"beams"}

    @property
    def highest_rank(self) -> float:
        return RANKS[-1]

    def refuse_values(self, settings: Mapping[str, Any]) -> None:
        if not 0.01 <= settings.get("temperature", 1) <= 2:
            raise InputError("the engine vllm takes a `temperature` of 0, or from 0.01 to 2. Choose one of those.")
