"""What a spec may say about transformers, and what it cannot do."""

from typing import Literal

from pydantic import Field

from prefect_evals.engines.base import ALL_SETTINGS, Capabilities, EngineOptions, ModelInfo
from prefect_evals.engines.modelopt import refuse_modelopt
from prefect_evals.engines.worker.protocol import EngineDescription


class TransformersOptions(EngineOptions):
    worker_module = "prefect_evals.engines.transformers.engine"

    name: Literal["transformers"] = "transformers"
    device: str | None = Field(default=None, pattern=r"^(cpu|cuda(:\d+)?)$")
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    batch_size: int = Field(default=32, ge=1)
    batch_tokens: int = Field(default=8192, ge=1)

    @property
    def capabilities(self) -> Capabilities:
        settings = ALL_SETTINGS - {"json_schema"}
        return Capabilities(settings=settings, loglikelihoods=True, adapters=True, unscorable_tokens=0)

    def check_model(self, model: ModelInfo, description: EngineDescription) -> None:
        refuse_modelopt(model, self.name)
