"""Call a function for each request, so that whatever goes wrong in a call fails that request alone.

Calls share one process. If it ends or sticks, each that it held is made again in a second process, which takes one
call at a time. A fault there is that call's own.
"""

import asyncio

from prefect_evals.engines.function.host import Arguments, FunctionReturned
from prefect_evals.engines.function.host_process import HostFault, HostProcess
from prefect_evals.engines.function.loading import FunctionWorkerOptions
from prefect_evals.engines.worker.async_runner import ConcurrentRunner, Emit
from prefect_evals.engines.worker.protocol import Completion, Request, Update
from prefect_evals.errors import RowError

_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 10


class _RenewedHost:
    def __init__(self, options: FunctionWorkerOptions) -> None:
        self._options = options
        self._host: HostProcess | None = None
        self._starting = asyncio.Lock()

    async def current(self) -> HostProcess:
        async with self._starting:
            if not self._host or self._host.is_spoilt:
                host = HostProcess(self._options)
                await host.start()
                self._host = host
            return self._host


class FunctionRunner(ConcurrentRunner):
    def __init__(self, options: FunctionWorkerOptions) -> None:
        super().__init__(options["concurrency"])
        self._retries = options["retries"]
        self._shared, self._solitary = _RenewedHost(options), _RenewedHost(options)
        self._one_at_a_time = asyncio.Lock()
        self.wait_for(self._shared.current())

    async def generate(self, request: Request, adapter: str | None, emit: Emit) -> None:
        returned = await self._with_retries(
            Arguments(request.messages or "{}", request.media["files"] if request.media else [])
        )
        completion = Completion(
            request.key,
            returned.output,
            finish_reason="eos",
            stop=None,
            token_ids=None,
            counted_prompt=returned.prompt_tokens,
            counted_output=returned.output_tokens,
            seconds=returned.seconds,
            extras=returned.extras,
        )
        emit(Update(request.key, [], whole=completion))

    async def _with_retries(self, arguments: Arguments) -> FunctionReturned:
        is_suspect, failures = False, 0
        while True:
            try:
                returned = await (self._call_alone if is_suspect else self._call_shared)(arguments)
            except HostFault:
                is_suspect = True
                continue
            if not returned.error:
                return returned
            if returned.is_final or failures == self._retries:
                tries = f", on the last of {failures + 1} tries" if failures and not returned.is_final else ""
                raise RowError(f"the function {returned.error}{tries}")
            await asyncio.sleep(min(_FIRST_PAUSE_SECONDS * 2**failures, _LONGEST_PAUSE_SECONDS))
            failures += 1

    async def _call_shared(self, arguments: Arguments) -> FunctionReturned:
        return await (await self._shared.current()).call(arguments)

    async def _call_alone(self, arguments: Arguments) -> FunctionReturned:
        async with self._one_at_a_time:
            try:
                return await (await self._solitary.current()).call(arguments)
            except HostFault as fault:
                return FunctionReturned(0, error=str(fault))
