"""Feed a lane's engine from the work queue, and save what comes back."""

import itertools
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Self

from prefect_evals.engines.worker.messages import AdapterChecked, EnteredPhase, Message, Progress
from prefect_evals.engines.worker.protocol import Completion, Request
from prefect_evals.errors import RowError
from prefect_evals.execution.crash_isolation import CrashIsolation
from prefect_evals.execution.engine_client import EngineClient, LoadedModel
from prefect_evals.execution.job import Job, LaneReport
from prefect_evals.execution.timing import IDLE, TOOLS, Stopwatch
from prefect_evals.execution.work_queue import Batch, WorkQueue
from prefect_evals.models.model import require_unchanged
from prefect_evals.store.generations import store_adapter_check
from prefect_evals.store.media import local_copies
from prefect_evals.store.store import Store
from prefect_evals.tools.loop.scheduler import Conversations
from prefect_evals.utils.threads import pause

_SAVE_EVERY_REQUESTS = 10_000
_CONVERSATIONS_AT_ONCE = 512


class Feeder:
    """It outlives a crash of the engine, and then feeds the next one."""

    def __init__(
        self, job: Job, queue: WorkQueue, report: LaneReport, stopwatch: Stopwatch, crash_isolation: CrashIsolation
    ) -> None:
        self.adapter_being_loaded: str | None = None
        self._job = job
        self._queue = queue
        self._report = report
        self._stopwatch = stopwatch
        self._crash_isolation = crash_isolation
        self._store = Store(job.store)
        self._completions: list[Completion] = []  # not yet saved, like the failures
        self._failures: dict[str, str] = {}
        self._saved_at = time.monotonic()
        self._conversations = Conversations(
            job.conversation_configs, self._store, is_fresh=job.is_fresh, on_end=self._complete, on_failure=self.fail
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._conversations.close()

    def feed(self, engine: EngineClient, models: Mapping[str, LoadedModel]) -> None:
        """Take a newly started engine through all the work that is left for these models, by fingerprint."""
        self._engine, self._models = engine, models
        self.adapter_being_loaded = None
        self._crash_isolation.forget_running()
        self._conversations.forget_running()
        self._saved_at = time.monotonic()
        self._wait_for_engine()
        self._report.is_generating = True

        for model, suspects in self._crash_isolation.groups(list(models.values())):
            self._submit(model, suspects, drain=True)
        self.save()
        last_model = None
        batches: Iterable[Batch] | None = self._queue.claim_own(models)
        while batches is not None:
            last_model = self._run(batches) or last_model
            batches = self._next_batches(last_model)
        engine.finish()
        self._wait_for_engine()

    def _next_batches(self, last_model: LoadedModel | None) -> Iterable[Batch] | None:
        queue = self._queue
        if queue.has_new_shards():
            return queue.claim_new(self._models)
        if self._job.lanes == 1 and not self._job.is_open:
            return None
        # An engine may accept far more than it can soon finish, so it must prove idle before it takes from others.
        if last_model:
            self._submit(last_model, [], drain=True)
            self.save()
        if self._job.lanes > 1 and (stolen := queue.steal(self._models, lambda: self._stopwatch.enter(IDLE))):
            return stolen
        self._stopwatch.enter(IDLE)
        self._report.under_way = 0
        return queue.claim_new(self._models) if queue.wait_for_new_shards() else None

    def fail(self, key: str, error: str) -> None:
        if self._conversations.awaits(key):
            self._conversations.fail(key, error)
        else:
            self._failures[key] = error
            self._report.rows += 1

    def save(self) -> None:
        self._conversations.save()
        self._queue.complete(self._completions, self._failures)
        self.discard_unsaved()
        self._saved_at = time.monotonic()

    def discard_unsaved(self) -> None:
        self._completions, self._failures = [], {}

    def _complete(self, completion: Completion) -> None:
        if self._conversations.awaits(completion.key):
            self._conversations.complete(completion)
        else:
            self._completions.append(completion)
            self._report.rows += 1

    def _run(self, batches: Iterable[Batch]) -> LoadedModel | None:
        """Submit these, and return the last one's model. Conversations end before the model changes."""
        model = None
        for fingerprint, of_one_model in itertools.groupby(batches, lambda batch: batch.fingerprint):
            model = self._models[fingerprint]
            for batch in of_one_model:
                self._stopwatch.enter("generate")
                for request in batch.requests:
                    if request.loop:
                        self._conversations.begin(model.resolved, request)
                plain = [request for request in batch.requests if not request.loop]
                self._submit(model, plain + self._conversations.next_steps())
                self._continue_conversations(model, until=_CONVERSATIONS_AT_ONCE)
            self._continue_conversations(model, until=0)
        return model

    def _continue_conversations(self, model: LoadedModel, *, until: int) -> None:
        """Until at most that many are open."""
        while (steps := self._conversations.next_steps()) or len(self._conversations) > until:
            if steps:
                self._submit(model, steps)
            elif self._crash_isolation.any_running:
                self._engine.step()
                self._wait_for_engine()
            else:
                self._stopwatch.enter(TOOLS)
                self._conversations.take_tool_results(seconds=0.5)
                self._stopwatch.enter("generate")
                pause()
                self._save_if_due()

    def _submit(self, model: LoadedModel, requests: list[Request], *, drain: bool = False) -> None:
        self._crash_isolation.start(model, requests)
        self._engine.submit(model, self._with_local_media(requests), drain=drain)
        self._wait_for_engine()

    def _with_local_media(self, requests: list[Request]) -> list[Request]:
        """Less those whose images the store cannot give, which fail."""
        if not any(request.media for request in requests):
            return requests
        copies = local_copies(
            self._store, {file for request in requests if request.media for file in request.media["files"]}
        )
        usable = []
        for request in requests:
            files = [copies[file] for file in request.media["files"]] if request.media else []
            if errors := [file for file in files if isinstance(file, RowError)]:
                self._crash_isolation.settle([request.key])
                self.fail(request.key, str(errors[0]))
            else:
                usable.append(
                    replace(request, media=request.media and request.media | {"files": list(map(str, files))})
                )
        return usable

    def _wait_for_engine(self) -> None:
        for message in self._engine.poll():
            self._handle(message)
            self._save_if_due()
        self._save_if_due()

    def _handle(self, message: Message | None) -> None:
        match message:
            case EnteredPhase(phase, adapter):
                if self._stopwatch.phase == "load":
                    require_unchanged(next(iter(self._models.values())).resolved.model)
                self._stopwatch.enter(phase)
                self.adapter_being_loaded = adapter
            case AdapterChecked(adapter, check):
                for fingerprint, model in self._models.items():
                    if model.adapter == adapter:
                        store_adapter_check(self._store, fingerprint, check)
            case Progress():
                self._take_progress(message)

    def _take_progress(self, progress: Progress) -> None:
        for completion in progress.completions:
            self._complete(completion)
        for key, error in progress.failures.items():
            self.fail(key, error)
        self._crash_isolation.settle([*(completion.key for completion in progress.completions), *progress.failures])
        self._stopwatch.count(progress.tokens, progress.first_token_waits)
        self._report.tokens += progress.tokens
        self._report.seconds = self._stopwatch.generating_seconds
        self._report.loading_seconds = self._stopwatch.loading_seconds
        self._report.under_way = progress.under_way

    def _save_if_due(self) -> None:
        self._conversations.take_tool_results()
        is_full = len(self._completions) + len(self._failures) >= _SAVE_EVERY_REQUESTS
        if is_full or time.monotonic() - self._saved_at >= self._job.timeouts.save:
            self.save()
