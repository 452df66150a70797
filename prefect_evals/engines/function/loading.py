"""Find a user's function, and the arguments that it takes."""

import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from prefect_evals.engines.worker.protocol import WorkerOptions
from prefect_evals.errors import EngineError, suggest
from prefect_evals.utils.json_text import storable

ARGUMENTS = ("prompt", "messages", "record", "images")
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_GATHERING = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class FunctionWorkerOptions(WorkerOptions):
    function: str
    folder: str | None
    concurrency: int
    timeout: float
    retries: int


def cause_of(error: BaseException) -> str:
    return storable(f"{type(error).__name__}: {' '.join(str(error).split())[:400]}").rstrip(".: ")


def import_function(reference: str, folder: str | None) -> Callable[..., Any]:
    """The folder stays on the path, since an application may import more as it runs."""
    module, _, path = reference.partition(":")
    sys.dont_write_bytecode = True
    if folder:
        sys.path.insert(0, folder)
    try:
        found: Any = importlib.import_module(module)
    except (Exception, SystemExit) as error:  # The user's module can raise anything.
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            beside = [listed.name for listed in pkgutil.iter_modules([folder] if folder else [])]
            hint = suggest(module, beside) if beside else "Install it, or put it there"
            raise EngineError(f"no module {module!r} is installed or beside the spec. {hint}".rstrip(".")) from None
        raise EngineError(f"importing {module} raised {cause_of(error)}. Fix that") from None
    for name in path.split("."):
        if not hasattr(found, name):
            known = [other for other in dir(found) if not other.startswith("_")]
            raise EngineError(f"there is no {reference}. {suggest(name, known)}".rstrip("."))
        found = getattr(found, name)
    if not callable(found):
        raise EngineError(f"{reference} cannot be called. Name a function")
    return found


def arguments_of(reference: str, function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        raise EngineError(f"the parameters of {reference} cannot be read. Wrap it in a Python function") from None
    named = [given.name for given in parameters if given.name in ARGUMENTS and given.kind in _BY_NAME]
    for given in parameters:
        if given.name not in named and given.default is given.empty and given.kind not in _GATHERING:
            hint = "Let it be passed by name" if given.name in ARGUMENTS else suggest(given.name, ARGUMENTS)
            raise EngineError(f"{reference} needs `{given.name}`, which it would not be passed. {hint}".rstrip("."))
    if not named:
        raise EngineError(f"{reference} would be passed nothing. Give it `prompt`, `messages` or `record`")
    return sorted(named)
