"""A worker's jobs. Its arguments come on standard input, and its messages leave on what was standard output."""

import functools
import importlib
import json
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable
from typing import Any

from prefect_evals.engines.worker.adapter_check import check_request
from prefect_evals.engines.worker.messages import Failure, Message, Ready, Result, as_line, read_message
from prefect_evals.engines.worker.protocol import Closable, EngineDescription, LoadConfig, Runner
from prefect_evals.engines.worker.support import Unsupported, require_architecture
from prefect_evals.engines.worker.traits import HfConfig, ModelTraits
from prefect_evals.errors import EngineError
from prefect_evals.utils.json_text import JsonObject

# By name, so that a job imports only what it needs.
_JOBS = {
    "describe": f"{__name__}:describe",
    "build": f"{__name__}:build",
    "serve": f"{__name__}:serve",
    "save_tokenizer": "prefect_evals.engines.worker.tokenizer_export:save_tokenizer",
    "list_layers": "prefect_evals.engines.worker.checkpoints:list_layers",
    "count_image_tokens": "prefect_evals.media.processor:count_image_tokens",
    "merge": "prefect_evals.engines.worker.merge:merge",
    "function": "prefect_evals.engines.function.host:host",
    "tools": "prefect_evals.tools.loop.host:host",
}
# These get `send` as their first argument.
_JOBS_THAT_TALK = ("serve", "function", "tools")
_RUNNER_METHODS = ("use", "wants_requests", "add", "step", "end")


def main(job: str) -> None:
    # Libraries print, so the messages get a descriptor of their own.
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def send(message: Message) -> None:
        print(as_line(message), end="", file=channel, flush=True)

    try:
        run = pkgutil.resolve_name(_JOBS[job])
        if job in _JOBS_THAT_TALK:
            run = functools.partial(run, send)
        send(Result(run(**json.loads(sys.stdin.readline()))))
    except EngineError as error:
        send(Failure(str(error), is_permanent=True))
    except ImportError as error:
        traceback.print_exc()
        send(Failure(f"{_one_line(error)}. Install what is missing for {sys.executable}", is_permanent=True))
    except Exception as error:
        traceback.print_exc()
        send(Failure(_one_line(error), is_permanent=False))


def _one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"


def describe(
    module: str, options: JsonObject, is_prebuilt: bool, traits: HfConfig | None = None, notes: str = ""
) -> EngineDescription | str:
    """Or else why the engine cannot run a model of these traits. Only built-in engines are asked about those."""
    engine = importlib.import_module(module)
    description = engine.describe(options, is_prebuilt)
    if not isinstance(description, EngineDescription):
        raise EngineError(f"{module}.describe must return an EngineDescription")
    if not (traits and hasattr(engine, "describe_for_model")):
        return description
    model = ModelTraits(**traits)
    try:
        description = engine.describe_for_model(description, options, model)
        runs_own_code = model.has_own_code and options.get("trust_remote_code")
        if hasattr(engine, "knows_architecture") and not (is_prebuilt or runs_own_code):
            require_architecture(engine.knows_architecture, model, notes)
    except Unsupported as refusal:
        return str(refusal)
    return description


def build(module: str, options: JsonObject, source: str, out: str, sizes: JsonObject) -> None:
    importlib.import_module(module).build(options, source, out, **sizes)


def serve(
    send: Callable[[Message], None],
    module: str,
    options: JsonObject,
    folder: str | None,
    load_config: list[Any],
    adapters: list[str],
    check_prompt: list[int],
    stream: bool,
) -> None:
    from prefect_evals.engines.worker.loop import GenerationLoop

    def next_command() -> Message:
        send(Ready())
        return read_message(sys.stdin.readline())

    config = LoadConfig(*load_config)
    runner = importlib.import_module(module).load(options, folder, config)
    if missing := [name for name in (*Runner.__annotations__, *_RUNNER_METHODS) if not hasattr(runner, name)]:
        raise EngineError(f"the runner that {module}.load returns lacks {', '.join(missing)}. Add what `Runner` lists")
    check = check_request(runner, check_prompt, generates=config.generates) if check_prompt else None
    GenerationLoop(runner, send, check, stream).serve(adapters, next_command)
    if isinstance(runner, Closable):
        runner.close()
