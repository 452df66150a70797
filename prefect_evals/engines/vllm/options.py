"""What a spec may say about vLLM, and what it cannot do."""

from typing import Literal

from pydantic import Field, JsonValue, field_validator

from prefect_evals.engines.base import ALL_SETTINGS, Capabilities, EngineOptions, ModelInfo
from prefect_evals.engines.vllm.engine import RANKS
from prefect_evals.errors import InputError
from prefect_evals.utils.config_model import Text
from prefect_evals.utils.generation_config import Generation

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
    worker_module = "prefect_evals.engines.vllm.engine"

    name: Literal["vllm"] = "vllm"
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    tensor_parallel: int = Field(default=1, ge=1)
    quantization: Text | None = None
    args: dict[str, JsonValue] = Field(default_factory=dict)

    @field_validator("args")
    @classmethod
    def _leave_ours_alone(cls, args: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for key in args:
            if key in _NOT_PASSED_THROUGH:
                raise ValueError(f"`{key}` is not passed through. Remove it, and use {_NOT_PASSED_THROUGH[key]}")
        return args

    @property
    def capabilities(self) -> Capabilities:
        settings = ALL_SETTINGS - {"beams"}
        return Capabilities(settings=settings, loglikelihoods=True, adapters=True, max_lora_rank=RANKS[-1])

    def check_settings(self, settings: Generation, model: ModelInfo) -> None:
        if settings.temperature and not 0.01 <= settings.temperature <= 2:
            raise InputError("the engine vllm takes a `temperature` of 0, or from 0.01 to 2. Choose one of those.")
