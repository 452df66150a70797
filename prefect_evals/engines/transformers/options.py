"""What a spec may say about transformers, and what it cannot do."""

from typing import Literal

from pydantic import Field

from prefect_evals.engines.base import EngineOptions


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
