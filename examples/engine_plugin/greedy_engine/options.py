"""What a spec may say about the engine. This runs in the process that plans the run."""

from typing import Literal

from prefect_evals.engines import EngineOptions


class GreedyOptions(EngineOptions):
    worker_module = "greedy_engine.worker"

    name: Literal["greedy"] = "greedy"
    dtype: Literal["float32", "bfloat16"] = "float32"
