"""A benchmark's Python functions in the sandbox. Each call is a program of its own, so none can affect another."""

from pathlib import Path

from prefect_evals.engines.worker.messages import Failure, Message, as_line, read_message
from prefect_evals.errors import EngineError, InputError, SandboxError
from prefect_evals.sandbox.limits import Limits
from prefect_evals.sandbox.sandbox import Sandbox
from prefect_evals.tools.calls.options import Tools
from prefect_evals.tools.loop import host
from prefect_evals.tools.loop.host import CallTool, ToolReturned, ToolsLoaded

_PRELOADED = (host.__name__, "docstring_parser", "pydantic.json_schema", "pydantic.type_adapter")


class SandboxedTools:
    def __init__(self, tools: Tools, limits: Limits, code: str | None) -> None:
        self._tools = tools
        self._limits = limits
        self._sandbox = Sandbox(_modules_in(tools.folder), _PRELOADED)
        self._code = code

    def load(self) -> ToolsLoaded:
        loaded = self._run(None, self._limits)
        if isinstance(loaded, str):
            raise EngineError(
                f"the tools did not load in the sandbox: {loaded}. Do less on import, or raise its limits"
            )
        assert isinstance(loaded, ToolsLoaded)
        self._code = loaded.code
        return loaded

    def call(self, call: CallTool) -> ToolReturned:
        seconds = min(self._limits.wall_seconds, self._tools.timeout)
        reply = self._run(call, self._limits.model_copy(update={"wall_seconds": seconds}))
        if isinstance(reply, ToolReturned):
            return reply
        is_late = str(reply).startswith(("it did not end", "it used more"))
        return ToolReturned(f"the tool failed: {reply}", "timeout" if is_late else "tool")

    def close(self) -> None:
        self._sandbox.close()

    def _run(self, call: CallTool | None, limits: Limits) -> Message | str:
        """The reply, or why there is none."""
        tools = self._tools
        arguments = tools.python_functions, tools.folder, tools.max_result, self._code, call and as_line(call)
        try:
            outcome = self._sandbox.run(f"import {host.__name__} as host\n__result__ = host.once{arguments!a}", limits)
        except (SandboxError, InputError) as error:
            raise EngineError(str(error)) from None
        if outcome.failure:
            return outcome.failure
        reply = read_message(outcome.result)
        if isinstance(reply, Failure):
            raise EngineError(reply.error)
        return reply


def _modules_in(folder: str | None) -> list[str]:
    """Not the rest of it, which holds the data's answers and perhaps keys."""
    if not folder:
        return []
    packages = [file.parent for file in Path(folder).glob("*/__init__.py")]
    return [str(path) for path in (*Path(folder).glob("*.py"), *packages)]
