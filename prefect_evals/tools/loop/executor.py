"""The processes in which a benchmark's Python functions run, one call at a time in each."""

import contextlib
import queue
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Self

from prefect_evals.engines.process import WorkerProcess
from prefect_evals.engines.worker.protocol import Completion
from prefect_evals.errors import EngineCrash, EngineError
from prefect_evals.tools.calls.options import Tools

_LOADING_SECONDS = 300
# Most calls end sooner than another process would start.
_PATIENCE_SECONDS = 0.1


class FunctionCall(NamedTuple):
    """A call of a Python function. Its `Completion` has the result as JSON, or else an error."""

    key: str
    function: str
    arguments: dict[str, Any]


class ToolExecutor:
    def __init__(self, tools: Tools, code: str | None = None) -> None:
        """Raises `EngineError` if the functions cannot be loaded, or their code has another digest than `code`."""
        self._tools, self.code = tools, code
        self.definitions: dict[str, dict[str, Any]] = {}
        self._children: list[WorkerProcess] = []
        self._idle: queue.SimpleQueue[WorkerProcess] = queue.SimpleQueue()
        self._lock, self._is_closed = threading.Lock(), False
        self._threads = ThreadPoolExecutor(tools.concurrency)
        self._idle.put(self._start())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in list(self._children):
            self._end(child)

    def submit(self, run: FunctionCall) -> Future[Completion]:
        return self._threads.submit(self._call, run)

    def _call(self, run: FunctionCall) -> Completion:
        try:
            child = self._idle.get(timeout=_PATIENCE_SECONDS)
        except queue.Empty:
            child = self._start()
        child.send([run.function, run.arguments])
        try:
            reply = child.receive(timeout=self._tools.timeout)
        except EngineCrash:
            self._end(child)
            return Completion(run.key, "the tool's process ended", "tool", None, None)
        if not reply:
            self._end(child)
            return Completion(
                run.key, f"the tool gave no result within {self._tools.timeout:g} s", "timeout", None, None
            )
        self._idle.put(child)
        return Completion(run.key, reply["text"], reply["reason"], None, None)

    def _start(self) -> WorkerProcess:
        tools = self._tools
        arguments = {"names": tools.python_functions, "folder": tools.folder, "max_result": tools.max_result}
        with self._lock:
            if self._is_closed:
                raise EngineError("the run has ended")
            self._children.append(child := WorkerProcess(sys.executable, "tools", None, **arguments))
        with contextlib.ExitStack() as on_a_fault:
            on_a_fault.callback(self._end, child)
            if not (loaded := child.receive(timeout=_LOADING_SECONDS)):
                raise EngineError(f"the tools did not load within {_LOADING_SECONDS} s. Do less on import")
            if loaded["code"] != (self.code or loaded["code"]):
                raise EngineError("the tools' code here is not what the flow read. Install the same, and run it again")
            on_a_fault.pop_all()
        self.code, self.definitions = loaded["code"], loaded["definitions"]
        return child

    def _end(self, child: WorkerProcess) -> None:
        with self._lock:
            if child in self._children:
                self._children.remove(child)
                child.kill_its_group()
                child.__exit__()
