"""What a spec may say about transformers, and what it cannot do."""

from typing import Literal, Self

from pydantic import Field, model_validator

from prefect_evals.engines.base import ALL_SETTINGS, Capabilities
from prefect_evals.engines.torch_options import TorchOptions


class TransformersOptions(TorchOptions):
    worker_module = "prefect_evals.engines.transformers.engine"

    name: Literal["transformers"] = "transformers"
    device: str | None = Field(default=None, pattern=r"^(cpu|cuda(:\d+)?)$")
    device_map: Literal["auto", "balanced", "balanced_low_0", "sequential"] | None = None
    batch_size: int = Field(default=32, ge=1)
    batch_tokens: int = Field(default=8192, ge=1)

    @model_validator(mode="after")
    def _has_one_placement(self) -> Self:
        if self.device and self.device_map:
            raise ValueError("`device_map` spreads the model over all GPUs, and `device` names one. Remove either")
        return self

    @property
    def capabilities(self) -> Capabilities:
        settings = ALL_SETTINGS - {"json_schema"}
        return Capabilities(
            settings=settings,
            images=True,
            settings_without_images={"beams"},
            loglikelihoods=True,
            gives_distributions=True,
            adapters=True,
            unscorable_tokens=0,
        )
