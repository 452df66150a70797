"""Drive a loaded engine: probe its adapters, feed it shards, watch its tokens, and end each request when it is done."""

import functools
import time
from collections.abc import Callable
from typing import Any

from prefect_evals.engines.worker.adapter_check import CHANGES_NOTHING, compare, take_reading
from prefect_evals.engines.worker.detokenizer import Detokenizer
from prefect_evals.engines.worker.protocol import Completion, Request, Runner
from prefect_evals.engines.worker.stopping import TextWatcher, Watcher
from prefect_evals.errors import EngineError

Message = dict[str, Any]

_MEASURE_EVERY_SECONDS = 0.5


class GenerationLoop:
    """With `stream`, it takes one shard at a time and reports text as it comes. With no `probe`, it has no warm-up."""

    def __init__(self, runner: Runner, send: Callable[[Message], None], probe: Request | None, stream: bool) -> None:
        self._runner = runner
        self._send = send
        self._probe = probe
        self._stream = stream
        self._decoder = functools.cache(Detokenizer)
        self._watchers: dict[str, Watcher | TextWatcher] = {}
        self._faults: dict[str | None, str | None] = {None: None}  # by adapter, once it has been probed
        self._adapter: str | None = None
        self._tokens, self._under_way, self._measured = 0, 0.0, time.monotonic()
        runner.use(None)
        send({"phase": "warm_up"})
        if probe:
            self._base = take_reading(runner, probe)

    def serve(self, adapters: list[str], next_shard: Callable[[], Message | None]) -> None:
        for adapter in adapters if self._runner.mixes_adapters else ():
            self._prepare(adapter)
        self._send({"phase": "generate"})
        while shard := next_shard():
            # The lane may have new requests after any step.
            if shard.get("one_step"):
                self._step()
                continue
            self._add(shard["adapter"], shard["tokenizer"], [Request(**request) for request in shard["requests"]])
            is_alone = self._stream or shard.get("alone")
            while self._watchers and (is_alone or not self._runner.wants_requests()):
                self._step()
        self._drain()

    def _add(self, adapter: str | None, tokenizer_file: str | None, requests: list[Request]) -> None:
        if self._runner.mixes_adapters:
            self._runner.use(adapter)
        elif adapter != self._adapter:
            self._drain()
            self._prepare(adapter)
            self._send({"phase": "generate"})
        if fault := self._faults[adapter]:
            self._report([], {request.key: fault for request in requests})
            return
        for request in requests:
            if tokenizer_file and not request.continuations:
                self._watchers[request.key] = Watcher(request, self._decoder(tokenizer_file))
            else:
                self._watchers[request.key] = TextWatcher(request)
        self._runner.add(requests)

    def _prepare(self, adapter: str | None) -> None:
        assert self._probe
        self._adapter = adapter
        try:
            self._send({"phase": "load", "adapter": adapter})
            self._runner.use(adapter)
            self._send({"phase": "warm_up", "adapter": adapter})
            outcome = compare(self._base, take_reading(self._runner, self._probe))
        except EngineError as error:
            self._faults[adapter] = f"the adapter cannot be applied: {error}"
            self._send({"fault": self._faults[adapter]})
            return
        if adapter:
            self._faults[adapter] = CHANGES_NOTHING if outcome["acts"] is False else None
            self._send({"probe": outcome, "adapter": adapter})

    def _drain(self) -> None:
        while self._watchers:
            self._step()

    def _step(self) -> None:
        completions, failures, waits = [], {}, []
        for update in self._runner.step():
            # An earlier update of this step may have finished it.
            if not (watcher := self._watchers.get(key := update.key)):
                continue
            if (update.token_ids or update.whole) and not watcher.share_done:
                waits.append(time.monotonic() - watcher.created)
            self._tokens += (update.whole.output_tokens or 0) if update.whole else len(update.token_ids)
            outcome = watcher.take(update)
            if isinstance(outcome, Completion):
                completions.append(outcome)
            elif outcome:
                failures[key] = outcome
            else:
                if self._stream:
                    self._send({"text": watcher.settled_text()})
                continue
            del self._watchers[key]
            self._runner.end(key)
        if is_due := time.monotonic() - self._measured >= _MEASURE_EVERY_SECONDS:
            self._under_way = sum(watcher.share_done for watcher in self._watchers.values())
            self._measured = time.monotonic()
        if completions or failures or waits or is_due:
            self._report(completions, failures, waits)

    def _report(self, completions: list[Any], failures: dict[str, str], waits: list[float] | None = None) -> None:
        work = {"tokens": self._tokens, "under_way": self._under_way, "first_token_waits": waits or []}
        self._send({"answers": completions, "failures": failures, **work})
        self._tokens = 0
