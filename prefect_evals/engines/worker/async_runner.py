"""A runner for engines that are called once for each request, from an event loop in a thread of its own."""

import asyncio
import contextlib
import queue
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from prefect_evals.engines.worker.loglikelihood import Chain, Sums, chains_of
from prefect_evals.engines.worker.protocol import ENDED_EARLY, Request, Update
from prefect_evals.errors import RowError

T = TypeVar("T")
Emit = Callable[[Update], None]

_STEP_SECONDS = 0.5


class ConcurrentRunner:
    mixes_adapters = True
    gives_logprobs = False
    ended_early = ENDED_EARLY

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._slots = asyncio.Semaphore(concurrency)
        self._adapter: str | None = None
        self._running: dict[str, tuple[Request, Future[None]]] = {}
        self._updates: queue.SimpleQueue[tuple[Request, Update | Exception]] = queue.SimpleQueue()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    async def generate(self, request: Request, adapter: str | None, emit: Emit) -> None:
        """It is cancelled when the request needs no more. A `RowError` fails that alone, and any other the engine."""
        raise NotImplementedError

    async def score(self, chain: Chain, adapter: str | None, sums: Sums) -> None:
        raise NotImplementedError

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def wait_for_cancellations(self, timeout: float) -> None:
        async def wait() -> None:
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(others, timeout=timeout)

        self.wait_for(wait())

    def use(self, adapter: str | None) -> None:
        self._adapter = adapter

    def wants_requests(self) -> bool:
        # Some always wait, so that no slot is empty while the next shard is fetched.
        return len(self._running) < 2 * self._concurrency

    def add(self, requests: list[Request]) -> None:
        for request in requests:
            work = asyncio.run_coroutine_threadsafe(self._run(request, self._adapter), self._loop)
            self._running[request.key] = request, work

    def step(self) -> list[Update]:
        updates: list[Update] = []
        with contextlib.suppress(queue.Empty):
            while True:
                request, outcome = self._updates.get(block=not updates, timeout=_STEP_SECONDS)
                if isinstance(outcome, Exception):
                    if not updates:
                        raise outcome
                    # The completions that came first are saved first.
                    self._updates.put((request, outcome))
                    break
                # By identity, since every adapter check has the same key.
                if request.key in self._running and self._running[request.key][0] is request:
                    updates.append(outcome)
        return updates

    def end(self, key: str) -> None:
        self._running.pop(key)[1].cancel()

    async def _run(self, request: Request, adapter: str | None) -> None:
        def emit(outcome: Update | Exception) -> None:
            if isinstance(outcome, Update):
                outcome = outcome._replace(seconds=time.monotonic() - started)
            self._updates.put((request, outcome))

        try:
            async with self._slots:
                started = time.monotonic()
                if request.continuations:
                    sums = Sums(request)
                    for chain in chains_of(request):
                        await self.score(chain, adapter, sums)
                    return emit(sums.update())
                await self.generate(request, adapter, emit)
            emit(Update(request.key, [], self.ended_early))
        except RowError as error:
            emit(Update(request.key, [], str(error)))
        except Exception as error:
            emit(error)
