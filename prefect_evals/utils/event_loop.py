"""One event loop, in a thread, for users' async functions.

A client that they keep between calls belongs to one loop, and the calling thread may be running a loop of its own.
"""

import asyncio
import functools
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def start(call: Callable[[], Any], turns: asyncio.Semaphore) -> Future[Any]:
    """Once it has a turn, call it and await what it returns. Cancelling the future cancels that."""

    async def in_turn() -> Any:
        async with turns:
            try:
                result = call()
                return await result if inspect.isawaitable(result) else result
            except SystemExit as error:  # It would end the loop.
                raise RuntimeError(f"it exited with status {error.code}") from None

    return asyncio.run_coroutine_threadsafe(in_turn(), _loop())


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
