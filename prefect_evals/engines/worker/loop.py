"""Drive a loaded engine: check its adapters, feed it requests, watch their tokens, and end each when it is done."""

import functools
import time
from collections import defaultdict
from collections.abc import Callable

from prefect_evals.engines.worker.adapter_check import CHANGES_NOTHING, compare_outputs, run_check
from prefect_evals.engines.worker.detokenizer import Detokenizer
from prefect_evals.engines.worker.messages import (
    AdapterChecked,
    AdapterFailed,
    EnteredPhase,
    Message,
    PartialText,
    Progress,
    Step,
    Submit,
)
from prefect_evals.engines.worker.protocol import Completion, Request, Runner, Update
from prefect_evals.engines.worker.stopping import TextWatcher, Watcher
from prefect_evals.errors import EngineError

_MEASURE_EVERY_SECONDS = 0.5


class GenerationLoop:
    """With `stream`, it reports text as it comes. With no `check`, it has no warm-up."""

    def __init__(self, runner: Runner, send: Callable[[Message], None], check: Request | None, stream: bool) -> None:
        self._runner = runner
        self._send = send
        self._check = check
        self._stream = stream
        self._detokenizer = functools.cache(Detokenizer)
        self._watchers: dict[str, Watcher | TextWatcher] = {}
        self._adapter_errors: dict[str | None, str | None] = {None: None}  # once an adapter has been checked
        self._adapter: str | None = None
        self._seconds: dict[str, float] = defaultdict(float)  # by running request
        self._unclaimed_seconds = 0.0
        self._tokens = 0
        self._under_way = 0.0
        self._measured = time.monotonic()
        runner.use(None)
        send(EnteredPhase("warm_up"))
        if check:
            self._base_output = run_check(runner, check)

    def serve(self, adapters: list[str], next_command: Callable[[], Message]) -> None:
        if self._runner.mixes_adapters:
            for adapter in adapters:
                self._load_and_check(adapter)
        self._send(EnteredPhase("generate"))
        while True:
            match next_command():
                case Submit() as command:
                    self._add(command)
                    while self._watchers and (command.drain or not self._runner.wants_requests()):
                        self._step()
                case Step():
                    self._step()
                case _:
                    return self._drain()

    def _add(self, command: Submit) -> None:
        if self._runner.mixes_adapters:
            self._runner.use(command.adapter)
        elif command.adapter != self._adapter:
            self._drain()
            self._load_and_check(command.adapter)
            self._send(EnteredPhase("generate"))
        if error := self._adapter_errors[command.adapter]:
            self._report([], {request.key: error for request in command.requests}, [])
            return
        for request in command.requests:
            if command.tokenizer_file and not request.continuations:
                self._watchers[request.key] = Watcher(request, self._detokenizer(command.tokenizer_file))
            else:
                self._watchers[request.key] = TextWatcher(request)
        self._runner.add(command.requests)

    def _load_and_check(self, adapter: str | None) -> None:
        assert self._check
        self._adapter = adapter
        try:
            self._send(EnteredPhase("load", adapter))
            self._runner.use(adapter)
            self._send(EnteredPhase("warm_up", adapter))
            check = compare_outputs(self._base_output, run_check(self._runner, self._check))
        except EngineError as error:
            self._adapter_errors[adapter] = cause = f"the adapter cannot be applied: {error}"
            self._send(AdapterFailed(cause))
            return
        if adapter:
            self._adapter_errors[adapter] = CHANGES_NOTHING if check["acts"] is False else None
            self._send(AdapterChecked(adapter, check))

    def _drain(self) -> None:
        while self._watchers:
            self._step()

    def _step(self) -> None:
        completions, failures, waits = [], {}, []
        for update in self._timed_step():
            # An earlier update of this step may have finished it.
            if not (watcher := self._watchers.get(update.key)):
                continue
            if (update.token_ids or update.whole) and not watcher.share_done:
                waits.append(time.monotonic() - watcher.created)
            self._tokens += (update.whole.output_tokens or 0) if update.whole else len(update.token_ids)
            outcome = watcher.take(update)
            if isinstance(outcome, Completion):
                seconds = round(outcome.seconds or update.seconds or self._seconds[update.key], 6)
                if update.prompt_tokens:
                    outcome = outcome._replace(counted_prompt=update.prompt_tokens)
                completions.append(outcome._replace(served_model=update.served_model, seconds=seconds))
            elif outcome:
                failures[update.key] = outcome
            else:
                if self._stream:
                    self._send(PartialText(watcher.settled_text()))
                continue
            del self._watchers[update.key], self._seconds[update.key]
            self._runner.end(update.key)
        is_due = time.monotonic() - self._measured >= _MEASURE_EVERY_SECONDS
        if is_due:
            self._under_way = sum(watcher.share_done for watcher in self._watchers.values())
            self._measured = time.monotonic()
        if completions or failures or waits or is_due:
            self._report(completions, failures, waits)

    def _timed_step(self) -> list[Update]:
        """A request's time is that of the steps that advance it, so its wait in the engine's queue does not count."""
        started = time.monotonic()
        updates = self._runner.step()
        self._unclaimed_seconds += time.monotonic() - started
        for key in {update.key for update in updates} & self._watchers.keys():
            self._seconds[key] += self._unclaimed_seconds
        if updates:
            self._unclaimed_seconds = 0.0
        return updates

    def _report(self, completions: list[Completion], failures: dict[str, str], waits: list[float]) -> None:
        self._send(Progress(completions, failures, self._tokens, self._under_way, waits))
        self._tokens = 0
