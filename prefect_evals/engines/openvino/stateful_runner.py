"""OpenVINO's stateful pipeline, the only one on an NPU. It takes one prompt at a time."""

import queue
import threading
from collections import deque
from typing import Any

import openvino_genai as genai

from prefect_evals.engines.openvino.pipeline import Loader
from prefect_evals.engines.worker.protocol import ENDED_EARLY, Request, Update
from prefect_evals.errors import RowError


class _Generation(genai.StreamerBase):
    """Turns a blocking `generate` into steps: its thread waits after each token to hear whether to go on."""

    def __init__(self, pipeline: Any, loader: Loader, request: Request) -> None:
        super().__init__()
        self._key = request.key
        self._updates: queue.SimpleQueue[Update | Exception] = queue.SimpleQueue()
        self._orders: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._is_waiting = False
        self._thread = threading.Thread(target=self._generate, args=(pipeline, loader, request), daemon=True)
        self._thread.start()

    def _generate(self, pipeline: Any, loader: Loader, request: Request) -> None:
        try:
            loader.generate(pipeline, request, self)
            self._updates.put(Update(self._key, [], ENDED_EARLY))
        except RowError as error:
            self._updates.put(Update(self._key, [], str(error)))
        except Exception as error:
            self._updates.put(error)

    def write(self, tokens: int | list[int]) -> Any:
        self._updates.put(Update(self._key, tokens if isinstance(tokens, list) else [tokens]))
        order = self._orders.get()
        if order == genai.StreamingStatus.STOP:
            self._orders.put(order)  # It stands for any token still to come.
        return order

    def end(self) -> None:
        pass

    def step(self) -> Update:
        if self._is_waiting:
            self._orders.put(genai.StreamingStatus.RUNNING)
        self._is_waiting = True
        update = self._updates.get()
        if isinstance(update, Exception):
            raise update
        return update

    def stop(self) -> None:
        self._orders.put(genai.StreamingStatus.STOP)
        self._thread.join()


class StatefulRunner:
    mixes_adapters = False
    gives_logprobs = False

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._pipeline: Any = None
        self._waiting: deque[Request] = deque()
        self._running: _Generation | None = None

    def use(self, adapter: str | None) -> None:
        self._pipeline = None  # Freed first, so that only one is ever in memory.
        self._pipeline = self._loader.load_stateful(adapter)

    def wants_requests(self) -> bool:
        return not self._waiting

    def add(self, requests: list[Request]) -> None:
        self._waiting += requests

    def step(self) -> list[Update]:
        self._running = self._running or _Generation(self._pipeline, self._loader, self._waiting.popleft())
        return [self._running.step()]

    def end(self, key: str) -> None:
        if self._running:
            self._running.stop()
        self._running = None
