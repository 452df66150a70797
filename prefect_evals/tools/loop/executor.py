"""The processes in which a benchmark's Python functions run."""

import contextlib
import queue
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Self

from prefect_evals.engines.process import WorkerProcess
from prefect_evals.engines.worker.protocol import Completion
from prefect_evals.errors import EngineCrash, EngineError
from prefect_evals.tools.calls.options import Tools
from prefect_evals.tools.loop.host import CallTool, ToolReturned, ToolsLoaded, require_same_code
from prefect_evals.tools.loop.sandboxed import SandboxedTools
from prefect_evals.utils.json_text import Arguments

_LOADING_SECONDS = 300
# Most calls end sooner than another process would start.
_IDLE_WAIT_SECONDS = 0.1


class FunctionCall(NamedTuple):
    """A call of a Python function. Its `Completion` has the result as JSON, or else an error."""

    key: str
    function: str
    arguments: Arguments


class ToolExecutor:
    def __init__(self, tools: Tools, code: str | None = None) -> None:
        """Raises `EngineError` if the functions cannot be loaded, or their code has another digest than `code`."""
        self._host = SandboxedTools(tools, tools.sandbox, code) if tools.sandbox else _Processes(tools, code)
        with contextlib.ExitStack() as on_error:
            on_error.callback(self._host.close)
            loaded = self._host.load()
            on_error.pop_all()
        self.code, self.definitions = loaded.code, loaded.definitions
        self._threads = ThreadPoolExecutor(tools.concurrency)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._host.close()

    def submit(self, call: FunctionCall) -> Future[Completion]:
        return self._threads.submit(self._call, call)

    def _call(self, call: FunctionCall) -> Completion:
        reply = self._host.call(CallTool(call.function, call.arguments))
        return Completion(call.key, reply.text, reply.reason, None, None)


class _Processes:
    """With no sandbox. Each takes one call at a time, and is kept for the next."""

    def __init__(self, tools: Tools, code: str | None) -> None:
        self._tools = tools
        self._code = code
        self._workers: list[WorkerProcess] = []
        self._idle: queue.SimpleQueue[WorkerProcess] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._is_closed = False

    def load(self) -> ToolsLoaded:
        worker, loaded = self._start()
        self._idle.put(worker)
        return loaded

    def call(self, call: CallTool) -> ToolReturned:
        try:
            worker = self._idle.get(timeout=_IDLE_WAIT_SECONDS)
        except queue.Empty:
            worker, _ = self._start()
        worker.send(call)
        try:
            reply = worker.receive(timeout=self._tools.timeout)
        except EngineCrash:
            self._end(worker)
            return ToolReturned("the tool's process ended", "tool")
        if not isinstance(reply, ToolReturned):
            self._end(worker)
            return ToolReturned(f"the tool gave no result within {self._tools.timeout:g} s", "timeout")
        self._idle.put(worker)
        return reply

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for worker in list(self._workers):
            self._end(worker)

    def _start(self) -> tuple[WorkerProcess, ToolsLoaded]:
        tools = self._tools
        arguments = {"names": tools.python_functions, "folder": tools.folder, "max_result": tools.max_result}
        with self._lock:
            if self._is_closed:
                raise EngineError("the run has ended")
            worker = WorkerProcess(sys.executable, "tools", None, **arguments)
            self._workers.append(worker)
        with contextlib.ExitStack() as on_error:
            on_error.callback(self._end, worker)
            loaded = worker.receive(timeout=_LOADING_SECONDS)
            if not isinstance(loaded, ToolsLoaded):
                raise EngineError(f"the tools did not load within {_LOADING_SECONDS} s. Do less on import")
            require_same_code(loaded, self._code)
            on_error.pop_all()
        self._code = loaded.code
        return worker, loaded

    def _end(self, worker: WorkerProcess) -> None:
        with self._lock:
            if worker in self._workers:
                self._workers.remove(worker)
                worker.__exit__()
