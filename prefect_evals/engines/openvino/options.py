"""What a spec may say about OpenVINO, and what it cannot do."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from prefect_evals.engines.base import (
    ALL_SETTINGS,
    Capabilities,
    EngineOptions,
    HfConfig,
    ModelInfo,
    PrebuiltFormat,
    refuse_reserved,
)
from prefect_evals.engines.openvino.worker_options import SEEING_MODEL
from prefect_evals.engines.worker.checkpoints import NEVER_TEXT_ALONE
from prefect_evals.engines.worker.traits import ModelTraits
from prefect_evals.errors import InputError
from prefect_evals.utils.config_model import Text
from prefect_evals.utils.generation_config import Generation

# A chat or a tool loop is compiled for the whole context, and an NPU's memory grows with that.
_NPU_CONTEXT = 4096
_CPU_INFO = Path("/proc/cpuinfo")
_NOT_WITH_IMAGES = ("beams", "json_schema")
# OpenVINO's properties that the spec or the run decides, each with the way to say it.
_NOT_PASSED_THROUGH = {
    "INFERENCE_PRECISION_HINT": "`precision`",
    "KV_CACHE_PRECISION": "`cache_precision`",
    "ATTENTION_BACKEND": "`pipeline`",
    "CACHE_DIR": "the environment's PREFECT_EVALS_CACHE",
    "MAX_PROMPT_LEN": "the candidate's `context`",
    "MIN_RESPONSE_LEN": "`max_tokens`",
}


class OpenVinoExport(PrebuiltFormat):
    engine = "openvino"
    noun = "an OpenVINO export"
    weight_files = ("openvino_model.xml", "openvino_model.bin", "openvino_*_model.xml", "openvino_*_model.bin")
    keeps_hf_files = True

    def matches(self, folder: Path, config: HfConfig) -> bool:
        return any((folder / name).exists() for name in (self.weight_files[0], SEEING_MODEL))


class OpenVinoOptions(EngineOptions):
    worker_module = "prefect_evals.engines.openvino.engine"
    prebuilt_format = OpenVinoExport()

    name: Literal["openvino"] = "openvino"
    device: Text = "CPU"
    pipeline: Literal["batching", "stateful"] | None = None
    weights: Literal["fp32", "fp16", "int8", "int4"] | None = None
    symmetric: bool | None = None
    group_size: Literal[-1, 16, 32, 64, 128, 256] | None = None
    precision: Literal["f32", "f16", "bf16"] | None = None
    cache_precision: Literal["f16", "f32"] | None = None
    batch_size: int = Field(default=256, ge=1)
    batch_tokens: int = Field(default=1024, ge=1)
    cache_gb: int = Field(default=4, ge=1)
    properties: dict[Text, bool | int | float | str] = Field(default_factory=dict)

    @field_validator("properties")
    @classmethod
    def _leave_ours_alone(cls, properties: dict[str, bool | int | float | str]) -> dict[str, bool | int | float | str]:
        refuse_reserved(properties, _NOT_PASSED_THROUGH)
        return properties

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
        elif self.group_size and self.weights != "int4":
            raise ValueError("`group_size` shapes int4 weights. Remove it, or set `weights: int4`")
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
    def capabilities(self) -> Capabilities:
        # It has the two penalties, but adds them to a negative logit, which rewards the repetition.
        settings = ALL_SETTINGS - {"presence_penalty", "frequency_penalty", "bad_words", "logit_bias"}
        return Capabilities(
            settings=settings - {"beams", "logprobs"} if self._is_stateful else settings,
            loglikelihoods=not self._is_stateful,
            gives_distributions=not self._is_stateful,
            images=True,
            settings_without_images=_NOT_WITH_IMAGES,
            adapters=True,
            remedies={"likelihoods": "use the batching pipeline, on a CPU or a GPU"},
            unscorable_tokens=0,
            compiles=self.device != "CPU" or self._is_stateful,
            reloads_for_adapters=True,
        )

    def default_context(self, traits: ModelTraits) -> int | None:
        limits = [traits.longrope_switch, _NPU_CONTEXT if self.device.startswith("NPU") else None]
        return min(filter(None, limits), default=None)

    def advice(self) -> str | None:
        has_amx = _CPU_INFO.exists() and "amx_bf16" in _CPU_INFO.read_text().split()
        if self.device != "CPU" or self.precision or not has_amx:
            return None
        return (
            "This processor has AMX. On one like it, OpenVINO with `precision: bf16` generated 1.8 to 1.9 times as "
            "fast, and changed a third to a half of the texts. If you set it, do so for the baseline too."
        )

    def check_settings(self, settings: Generation, model: ModelInfo) -> None:
        is_only_whole = model.config.get("model_type", "").removesuffix("_text") in NEVER_TEXT_ALONE or (
            model.folder and (model.folder / SEEING_MODEL).exists()
        )
        if is_only_whole and (unhonoured := sorted(settings.active().keys() & set(_NOT_WITH_IMAGES))):
            raise InputError(f"the engine openvino cannot honour `{unhonoured[0]}` on this model. Remove it.")
        if {"min_p", "top_p"} <= settings.active().keys():
            raise InputError("the engine openvino cannot apply `min_p` before `top_p`. Remove one, or use another.")
