"""What a function says of itself, and the runner for it."""

from prefect_evals.engines.function.loading import FunctionWorkerOptions, arguments_of, import_function
from prefect_evals.engines.worker.protocol import EngineDescription, LoadConfig, Runner


def describe(options: FunctionWorkerOptions, is_prebuilt: bool) -> EngineDescription:
    reference = options["function"]
    takes = arguments_of(reference, import_function(reference, options["folder"]))
    return EngineDescription({"name": "function", "function": reference, "takes": takes})


def load(options: FunctionWorkerOptions, folder: None, load_config: LoadConfig) -> Runner:
    from prefect_evals.engines.function.runner import FunctionRunner

    return FunctionRunner(options)
