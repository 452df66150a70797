"""How a function is called. A spec gives these as keys of the candidate."""

from dataclasses import replace
from typing import Literal

from prefect_evals.engines.base import Capabilities, EngineOptions
from prefect_evals.engines.worker.protocol import EngineDescription
from prefect_evals.utils.json_text import JsonObject


class FunctionOptions(EngineOptions):
    worker_module = "prefect_evals.engines.function.engine"

    name: Literal["function"] = "function"
    folder: str | None = None
    concurrency: int = 8
    timeout: float = 600
    retries: int = 2

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(images=True, is_server=True, takes_messages=True, gives_text=True)

    def described_capabilities(self, description: EngineDescription) -> Capabilities:
        lacks = description.server.lacks
        return replace(self.capabilities, images="images" not in lacks, remedies=lacks)

    def for_worker(self, served_model: str | None = None) -> JsonObject:
        return self.model_dump() | {"function": served_model}
