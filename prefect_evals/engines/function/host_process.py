"""The worker's end of a process that hosts a function. It is in the worker's process group, and ends with that."""

import asyncio
import contextlib
import itertools
import sys
from pathlib import Path

from prefect_evals.engines.function.host import Arguments, CallFunction, FunctionReturned
from prefect_evals.engines.function.loading import FunctionWorkerOptions
from prefect_evals.engines.worker.messages import Failure, Message, Ready, as_line, read_message
from prefect_evals.errors import EngineError

_LAUNCHER = Path(__file__).parents[1] / "worker" / "launch.py"
_LOADING_SECONDS = 1800
_RESPONSE_SECONDS = 1
_LONGEST_LINE = 2**30


class HostFault(Exception):
    """The process has ended or is stuck, which any of its calls may have caused."""


class HostProcess:
    def __init__(self, options: FunctionWorkerOptions) -> None:
        self.is_spoilt = False
        """It has ended, or holds a call that hangs. It takes no more, and is killed once its others are over."""
        self._options = options
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[FunctionReturned | None]] = {}

    async def start(self) -> None:
        pipe, options = asyncio.subprocess.PIPE, self._options
        self._process = await asyncio.create_subprocess_exec(
            sys.executable, _LAUNCHER, "function", stdin=pipe, stdout=pipe, limit=_LONGEST_LINE
        )
        self._write({"reference": options["function"], "folder": options["folder"]})
        try:
            first = await asyncio.wait_for(self._next_message(), _LOADING_SECONDS)
        except TimeoutError:
            raise EngineError(f"the function did not load in {_LOADING_SECONDS} seconds. Do less on import") from None
        if not isinstance(first, Ready):
            raise EngineError(first.error if isinstance(first, Failure) else "the function's process ended on import")
        self._reader = asyncio.create_task(self._read_replies())

    async def call(self, arguments: Arguments) -> FunctionReturned:
        timeout = self._options["timeout"]
        try:
            return await self._ask(arguments, timeout)
        except TimeoutError:
            self.is_spoilt = True
            hang = f"gave no answer in {timeout:g} seconds (`timeout`)"
            try:
                await self._ask(None, _RESPONSE_SECONDS)
            except TimeoutError:
                raise HostFault(hang) from None
            return FunctionReturned(0, error=hang)
        finally:
            if self.is_spoilt and not self._waiting:
                with contextlib.suppress(ProcessLookupError):
                    self._process.kill()

    async def _ask(self, arguments: Arguments | None, timeout: float) -> FunctionReturned:
        number = next(self._numbers)
        reply = self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            self._write(CallFunction(number, arguments))
            if not self._reader.done() and (returned := await asyncio.wait_for(reply, timeout)):
                return returned
        finally:
            del self._waiting[number]
        status = await asyncio.wait_for(self._process.wait(), timeout)
        raise HostFault(f"was killed by signal {-status}" if status < 0 else f"ended its process with status {status}")

    def _write(self, message: object) -> None:
        assert self._process.stdin
        self._process.stdin.write(as_line(message).encode())

    async def _next_message(self) -> Message | None:
        assert self._process.stdout
        async for line in self._process.stdout:
            # The rest is a start-up banner, or half a line from a process that has died.
            if line.startswith(b'{"kind": ') and line.endswith(b"}\n"):
                return read_message(line)
        return None

    async def _read_replies(self) -> None:
        while isinstance(returned := await self._next_message(), FunctionReturned):
            if (reply := self._waiting.get(returned.number)) and not reply.done():
                reply.set_result(returned)
        self.is_spoilt = True
        for reply in self._waiting.values():
            if not reply.done():
                reply.set_result(None)
