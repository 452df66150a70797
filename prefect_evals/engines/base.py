"""What the rest of the package may ask of any engine's options."""

import math
from collections.abc import Mapping
from typing import Any

from prefect_evals.engines.worker.protocol import WorkloadSize
from prefect_evals.utils.config_model import ConfigModel, Text


class EngineOptions(ConfigModel):
    name: str
    python: Text | None = None

    @property
    def lacks(self) -> set[str]:
        """The generation settings that it cannot honour."""
        return set()

    @property
    def way_to_likelihoods(self) -> str | None:
        """What to change, if it gives none."""
        return None

    @property
    def unscorable_tokens(self) -> int:
        """Of the context: most engines must generate a token in order to read a text."""
        return 1

    @property
    def highest_rank(self) -> float:
        return math.inf

    @property
    def compiles(self) -> bool:
        """Whether its first load compiles the model, and keeps the result."""
        return False

    @property
    def reloads_for_adapters(self) -> bool:
        return False

    @property
    def is_server(self) -> bool:
        return False

    @property
    def takes_messages(self) -> bool:
        return False

    @property
    def has_tensorrt_lora(self) -> bool:
        """TensorRT-LLM knows a fixed list of layers, and adapts a query, a key and a value only together."""
        return False

    def refuse_values(self, settings: Mapping[str, Any]) -> None:
        """Of settings that it has, but not in full."""

    def build_sizes(self, workload: WorkloadSize, context: int) -> dict[str, Any]:
        """The limits that its build must have for this run, if a build has any."""
        return {}

    def for_worker(self, served: str | None = None) -> dict[str, Any]:
        """`served` is the name of a server's model."""
        return self.model_dump()
