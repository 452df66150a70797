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
from prefect_evals.errors import EngineError
from prefect_evals.utils.json_text import JsonObject

# By name, so that a job imports only what it needs.
_JOBS = {
    "describe": f"{__name__}:describe",
    "build": f"{__name__}:build",
    "serve": f"{__name__}:serve",
    "save_tokenizer": "prefect_evals.engines.worker.checkpoints:save_tokenizer",
    "list_layers": "prefect_evals.engines.worker.checkpoints:list_layers",
    "merge": "prefect_evals.engines.worker.merge:merge",
    "tools": "prefect_evals.tools.loop.host:host",
}
# These get `send` as their first argument.
_JOBS_THAT_TALK = ("serve", "tools")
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
    except Exception as error:
        traceback.print_exc()
        send(Failure(f"{type(error).__name__}: {' '.join(str(error).split())[:600]}", is_permanent=False))


def describe(module: str, options: JsonObject, is_prebuilt: bool) -> EngineDescription:
    description = importlib.import_module(module).describe(options, is_prebuilt)
    if not isinstance(description, EngineDescription):
        raise EngineError(f"{module}.describe must return an EngineDescription")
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
