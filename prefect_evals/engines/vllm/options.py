"""What a spec may say about vLLM, and what it cannot do."""

import logging
from typing import Literal

from pydantic import Field, JsonValue, field_validator

from prefect_evals.engines.base import ALL_SETTINGS, Capabilities, ModelInfo, refuse_reserved
from prefect_evals.engines.torch_options import TorchOptions
from prefect_evals.engines.vllm.engine import RANKS
from prefect_evals.engines.worker.protocol import EngineDescription
from prefect_evals.engines.worker.traits import longrope_switch
from prefect_evals.errors import InputError
from prefect_evals.utils.config_model import Text
from prefect_evals.utils.generation_config import Generation
from prefect_evals.utils.json_text import JsonObject

logger = logging.getLogger(__name__)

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


class VllmOptions(TorchOptions):
    worker_module = "prefect_evals.engines.vllm.engine"

    name: Literal["vllm"] = "vllm"
    tensor_parallel: int = Field(default=1, ge=1)
    quantization: Text | None = None
    args: dict[str, JsonValue] = Field(default_factory=dict)

    @field_validator("args")
    @classmethod
    def _leave_ours_alone(cls, args: dict[str, JsonValue]) -> dict[str, JsonValue]:
        refuse_reserved(args, _NOT_PASSED_THROUGH)
        return args

    @property
    def runs_remote_code(self) -> bool:
        return self.trust_remote_code or bool(self.args.get("trust_remote_code"))

    @property
    def capabilities(self) -> Capabilities:
        settings = ALL_SETTINGS - {"beams"}
        return Capabilities(settings=settings, loglikelihoods=True, images=True, adapters=True, max_lora_rank=RANKS[-1])

    def check_model(self, model: ModelInfo, description: EngineDescription) -> None:
        if description.identity.get("longrope") == "long":
            switch = longrope_switch(model.config)
            logger.warning(
                "vLLM gives all of this model's texts LongRoPE's frequencies for long ones, so short texts get other "
                "outputs than on transformers. If none is over %s tokens, set `context: %s`.",
                switch,
                switch,
            )

    def for_worker(self, served_model: str | None = None) -> JsonObject:
        return super().for_worker() | {"trust_remote_code": self.runs_remote_code}

    def check_settings(self, settings: Generation, model: ModelInfo) -> None:
        if settings.temperature and not 0.01 <= settings.temperature <= 2:
            raise InputError("the engine vllm takes a `temperature` of 0, or from 0.01 to 2. Choose one of those.")
