"""The child's jobs. Arguments come on standard input, and messages leave on what was standard output."""

import functools
import importlib
import json
import os
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

from prefect_evals.engines.worker.adapter_check import probe_request
from prefect_evals.engines.worker.checkpoints import list_layers, save_tokenizer
from prefect_evals.engines.worker.merge import merge
from prefect_evals.engines.worker.protocol import Closable, LoadConfig
from prefect_evals.errors import EngineError

Options = dict[str, Any]


def main(job: str) -> None:
    # Libraries print, so the messages get a descriptor of their own.
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def send(message: dict[str, Any]) -> None:
        print(json.dumps(message), file=channel, flush=True)

    try:
        arguments = json.loads(sys.stdin.readline())
        jobs: dict[str, Callable[..., Any]] = {
            "describe": _describe,
            "build": _build,
            "save_tokenizer": save_tokenizer,
            "list_layers": list_layers,
            "merge": merge,
            "serve": functools.partial(_serve, send),
            "tools": functools.partial(_host_tools, send),
        }
        send({"result": jobs[job](**arguments)})
    except EngineError as error:
        send({"failure": str(error), "lasting": True})
    except Exception as error:
        traceback.print_exc()
        send({"failure": f"{type(error).__name__}: {' '.join(str(error).split())[:600]}", "lasting": False})


def _engine(options: Options) -> ModuleType:
    return importlib.import_module(f"prefect_evals.engines.{options['name'].replace('-', '_')}.engine")


def _describe(options: Options, is_export: bool) -> Any:
    return _engine(options).describe(options, is_export)


def _build(options: Options, source: str, out: str, **sizes: Any) -> None:
    _engine(options).build(options, source, out, **sizes)


def _host_tools(send: Callable[[dict[str, Any]], None], **arguments: Any) -> None:
    from prefect_evals.tools.loop.host import host

    host(send, **arguments)


def _serve(
    send: Callable[[dict[str, Any]], None],
    options: Options,
    folder: str | None,
    load_config: list[Any],
    adapters: list[str],
    probe: list[int],
    stream: bool,
) -> None:
    from prefect_evals.engines.worker.loop import GenerationLoop

    def next_shard() -> Any:
        send({"wants": "shard"})
        return json.loads(sys.stdin.readline())

    runner = _engine(options).load(options, folder, asked := LoadConfig(*load_config))
    request = probe_request(runner, probe, generates=asked.generates) if probe else None
    GenerationLoop(runner, send, request, stream).serve(adapters, next_shard)
    if isinstance(runner, Closable):
        runner.close()
