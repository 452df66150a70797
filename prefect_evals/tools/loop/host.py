"""Describe and call a user's functions, in a process that can be killed when one hangs."""

import asyncio
import contextlib
import hashlib
import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from prefect_evals.engines.worker.messages import Failure, Message, as_line, read_message
from prefect_evals.errors import EngineError
from prefect_evals.utils.json_text import Arguments, SchemaObject, digest, storable
from prefect_evals.utils.user_code import load_function

_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_Functions = dict[str, Callable[..., Any]]


class DescribedFunction(TypedDict):
    description: str
    parameters: SchemaObject


@dataclass(frozen=True)
class ToolsLoaded(Message):
    """The host's first message. After it, each `CallTool` gets one `ToolReturned`."""

    definitions: dict[str, DescribedFunction]
    """By `module:function`."""
    code: str
    """A digest of the functions' modules."""


@dataclass(frozen=True)
class CallTool(Message):
    function: str
    arguments: Arguments


@dataclass(frozen=True)
class ToolReturned(Message):
    text: str
    reason: str
    """`result`, or the kind of error."""


def capped(result: str, most: int) -> str:
    """JSON stays JSON."""
    if len(result) <= most:
        return result
    text = json.loads(result) if result.startswith('"') else result
    shown = f"{text[:most]} [cut: {len(text) - most} more characters]" if len(text) > most else text
    return storable(json.dumps(shown, ensure_ascii=False))


def host(send: Callable[[Message], None], names: list[str], folder: str | None, max_result: int) -> None:
    # A tool that reads its standard input must not get the calls.
    calls = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    functions, loaded = _load(names, folder)
    send(loaded)
    for line in calls:
        send(_answer(functions, line, max_result))


def once(names: list[str], folder: str | None, max_result: int, code: str | None, call: str | None) -> str:
    """In the sandbox: the reply to one call, or with none, the definitions."""
    try:
        functions, loaded = _load(names, folder)
        require_same_code(loaded, code)
    except EngineError as error:
        return as_line(Failure(str(error), is_permanent=True))
    return as_line(_answer(functions, call, max_result) if call else loaded)


def require_same_code(loaded: ToolsLoaded, code: str | None) -> None:
    if code and loaded.code != code:
        raise EngineError("the tools' code here is not what the flow read. Install the same, and run it again")


def _load(names: list[str], folder: str | None) -> tuple[_Functions, ToolsLoaded]:
    import docstring_parser  # noqa: F401  Before the user's folder could hide it.
    import pydantic

    sys.dont_write_bytecode = True
    # It stays on the path: a tool may import later, and the digest is of imported modules.
    if folder:
        sys.path.insert(0, folder)
    functions, definitions = {}, {}
    for name in names:
        try:
            function = load_function(name)
        except (Exception, SystemExit) as error:  # The user's module can raise anything.
            advice = "It must be a function in a module that is installed or lies beside the spec"
            raise EngineError(f"the tool {name} cannot be loaded ({_cause(error)}). {advice}") from None
        definitions[name] = _described(name, function)
        functions[name] = pydantic.validate_call(function)
    return functions, ToolsLoaded(definitions, _code_digest(names, folder))


def _answer(functions: _Functions, line: str, max_result: int) -> ToolReturned:
    import pydantic

    call = read_message(line)
    assert isinstance(call, CallTool)
    function = functions[call.function]
    try:
        return ToolReturned(capped(_result_of(function, call.arguments), max_result), "result")
    except (Exception, SystemExit) as error:
        failure = ToolReturned(_cause(error), "tool")
        if isinstance(error, pydantic.ValidationError) and not _came_from(function, error):
            problems = (": ".join([*map(str, detail["loc"]), detail["msg"]]) for detail in error.errors())
            failure = ToolReturned(f"the arguments are wrong: {'; '.join(problems)}", "arguments")
        return ToolReturned(storable(failure.text[:max_result]), failure.reason)


def _came_from(function: Callable[..., Any], error: BaseException) -> bool:
    code = inspect.unwrap(function).__code__
    return any(frame.f_code is code for frame, _ in traceback.walk_tb(error.__traceback__))


def _cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def _result_of(function: Callable[..., Any], arguments: Arguments) -> str:
    from pydantic_core import to_jsonable_python

    result = function(**arguments)
    result = asyncio.run(result) if inspect.iscoroutine(result) else result
    plain = to_jsonable_python(result, inf_nan_mode="null", fallback=_as_a_list)
    return storable(json.dumps(plain, ensure_ascii=False))


def _as_a_list(value: Any) -> Any:
    """For numpy's numbers and arrays."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"the tool returned a {type(value).__name__}, which JSON cannot hold")
    return value.tolist()


def _described(name: str, function: Any) -> DescribedFunction:
    import docstring_parser
    import pydantic
    from pydantic.json_schema import GenerateJsonSchema

    class WithoutTitles(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    if not inspect.isfunction(function):
        raise EngineError(f"the tool {name} is not a Python function. Wrap it in one")
    for given in inspect.signature(function).parameters.values():
        if given.kind not in _BY_NAME or given.annotation is given.empty:
            raise EngineError(f"the tool {name}: give `{given.name}` a type annotation, and let it be passed by name")
    try:
        schema = pydantic.TypeAdapter(function).json_schema(schema_generator=WithoutTitles)
    except Exception as error:  # Evaluating an annotation can raise anything.
        cause = _cause(error)[:200]
        raise EngineError(f"the tool {name} has an annotation with no JSON schema ({cause}). Simplify it") from None
    written = docstring_parser.parse(inspect.getdoc(function) or "")
    for parameter in written.params:
        with contextlib.suppress(KeyError):
            schema["properties"][parameter.arg_name].setdefault("description", parameter.description or "")
    return {"description": (written.description or "").strip(), "parameters": {"type": "object"} | schema}


def _code_digest(names: list[str], folder: str | None) -> str:
    """Of the loaded modules that are in the functions' packages, or were found in the folder."""
    packages = {name.partition(":")[0].partition(".")[0] for name in names}
    files = {}
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or not os.path.isfile(file):
            continue
        is_beside = folder and any(Path(file).is_relative_to(Path(folder, package + end)) for end in ("", ".py"))
        if package in packages or (is_beside and package != "prefect_evals"):
            files[name] = hashlib.sha256(Path(file).read_bytes()).hexdigest()
    return digest(files)
