"""The process in which a function runs: a plain one on a thread for each call, and an `async` one on one loop."""

import asyncio
import inspect
import json
import os
import threading
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from prefect_evals.engines.function.loading import cause_of, import_function
from prefect_evals.engines.worker.messages import Message, Ready, read_message
from prefect_evals.errors import RowError
from prefect_evals.media.parts import with_data_urls
from prefect_evals.utils.json_text import Fields, storable

_TOKEN_COUNTS = ("prompt_tokens", "output_tokens")


class Arguments(NamedTuple):
    json: str
    image_files: list[str]


@dataclass(frozen=True)
class CallFunction(Message):
    number: int
    arguments: Arguments | None
    """Without any, it only asks whether the process still responds."""


@dataclass(frozen=True)
class FunctionReturned(Message):
    number: int
    output: str = ""
    extras: str | None = None
    """As JSON."""
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    seconds: float = 0.0
    error: str | None = None
    is_final: bool = False
    """Another try would give the same error."""


def host(send: Callable[[Message], None], reference: str, folder: str | None) -> None:
    # A function that reads its standard input must not get the calls.
    calls = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    function = import_function(reference, folder)
    loop, lock = asyncio.new_event_loop(), threading.Lock()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def answer(call: CallFunction) -> None:
        returned = _call(function, call, loop)
        with lock:
            send(returned)

    send(Ready())
    for line in calls:
        threading.Thread(target=answer, args=[read_message(line)], daemon=True).start()


def _call(function: Callable[..., Any], call: CallFunction, loop: asyncio.AbstractEventLoop) -> FunctionReturned:
    try:
        keywords = _keywords(function, *call.arguments) if call.arguments else None
    except (RowError, OSError) as cause:
        return FunctionReturned(call.number, error=f"was not called, since {cause}", is_final=True)
    started = time.monotonic()
    try:
        result = asyncio.sleep(0, "") if keywords is None else function(**keywords)
        if inspect.isawaitable(result):
            result, error = asyncio.run_coroutine_threadsafe(_outcome(result), loop).result()
            if error:
                raise error
    except BaseException as error:  # It can raise anything, and `sys.exit` ends only this call.
        return FunctionReturned(call.number, error=f"raised {cause_of(error)}")
    try:
        return _read(call.number, result, time.monotonic() - started)
    except Exception as error:  # So can whatever turns its result into JSON.
        return FunctionReturned(call.number, error=f"returned {storable(str(error))}", is_final=True)


def _keywords(function: Callable[..., Any], text: str, image_files: list[str]) -> Fields:
    keywords: Fields = json.loads(text)
    wanted = inspect.signature(function).parameters.get("images")
    if image_files:
        keywords = with_data_urls(keywords, image_files)
    if wanted and (image_files or wanted.default is wanted.empty):
        from prefect_evals.media.images import decode, read_stored

        keywords["images"] = [decode(read_stored(file)) for file in image_files]
    return keywords


async def _outcome(result: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    """A `SystemExit` that left a task would stop the loop for all."""
    try:
        return await result, None
    except BaseException as error:
        return None, error


def _read(number: int, result: Any, seconds: float) -> FunctionReturned:
    extras: Fields = dict(result) if isinstance(result, dict) else {"output": result}
    output = extras.pop("output", None)
    if not isinstance(output, str):
        found = "a dict with no text in `output`" if isinstance(result, dict) else type(result).__name__
        raise TypeError(f"{found.removesuffix('Type')}. Return text, or a dict with text in `output`")
    counts = {name: extras.pop(name, None) for name in _TOKEN_COUNTS}
    for name, count in counts.items():
        if count is not None and not (type(count) is int and 0 <= count < 2**31):
            raise TypeError(f"{count!r} as `{name}`. Make it a count, or leave it out")
    text = storable(json.dumps(extras, ensure_ascii=False, default=_as_plain)) if extras else None
    return FunctionReturned(number, storable(output), text, **counts, seconds=seconds)


def _as_plain(value: Any) -> Any:
    """For numpy's numbers and arrays."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"a value of type {type(value).__name__} among its extras, which JSON cannot hold. Convert it")
    return value.tolist()
