"""What a function says of itself, and the runner for it."""

from prefect_evals.engines.function.loading import FunctionWorkerOptions, arguments_of, import_function
from prefect_evals.engines.worker.protocol import EngineDescription, LoadConfig, Runner, ServerFacts
from prefect_evals.utils.json_text import JsonObject


def describe(options: FunctionWorkerOptions, is_prebuilt: bool) -> EngineDescription:
    reference = options["function"]
    takes = arguments_of(reference, import_function(reference, options["folder"]))
    lacks = {"images": "have the function take `images` or `messages`"} if takes == ["prompt"] else {}
    # A function whose `images` has a default is called as before on texts, so it keeps their keys.
    identity: JsonObject = {
        "name": "function",
        "function": reference,
        "takes": [name for name in takes if name != "images"],
    }
    return EngineDescription(identity, server=ServerFacts(lacks))


def load(options: FunctionWorkerOptions, folder: None, load_config: LoadConfig) -> Runner:
    from prefect_evals.engines.function.runner import FunctionRunner

    return FunctionRunner(options)
