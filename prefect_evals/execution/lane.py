"""A lane: one loaded engine working through a job's shards, storing answers as they come."""

import logging
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prefect_evals.engines.process import WorkerProcess
from prefect_evals.engines.worker.adapter_check import CHANGES_NOTHING
from prefect_evals.engines.worker.protocol import Completion, DeviceSlot, Request
from prefect_evals.errors import EngineCrash, EngineError
from prefect_evals.execution.build import Build, build
from prefect_evals.execution.crash_isolation import CrashIsolation
from prefect_evals.execution.devices import free_slot
from prefect_evals.execution.job_dir import COMPLETE, Job, JobDir, LaneReport
from prefect_evals.execution.load import LoadedModel, load_engine, seat
from prefect_evals.execution.stall_detection import StallDetector
from prefect_evals.execution.timing import IDLE, TOOLS, Stopwatch
from prefect_evals.execution.work_queue import WorkQueue
from prefect_evals.models.model import require_unchanged
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.store.generations import store_probe
from prefect_evals.store.store import Store
from prefect_evals.tools.loop.scheduler import Conversations
from prefect_evals.utils.threads import Stopped, pause

logger = logging.getLogger(__name__)

_SAVE_EVERY_ANSWERS = 10_000
_FRUITLESS_TRIES = 3
# Past this, the fault is taken to be the engine's.
_BLAMED_IN_A_ROW = 5
_CONVERSATIONS_AT_ONCE = 512


class Lane:
    def __init__(
        self, job_dir: JobDir, job: Job, number: int, generators: dict[str, ResolvedModel], report: LaneReport
    ) -> None:
        self._job_dir = job_dir
        self._job = job
        self._generators = generators
        self._first = next(iter(generators.values()))
        self._store = Store(job.store)
        self._report = report
        reloads_adapters = self._first.engine.options.reloads_for_adapters
        self._work_queue = WorkQueue(job_dir, job, number, report, reloads_adapters=reloads_adapters)
        self._stopwatch = Stopwatch()
        self._loaded_models: dict[str, LoadedModel] = {}
        self._probing: str | None = None
        self._saved_rows = 0
        self._crash_isolation = CrashIsolation()
        self._conversations = Conversations(job)
        self._saved_at = time.monotonic()

    def run(self) -> None:
        """Leave no request that this lane could answer. A job with no shards is only built."""
        try:
            built = self._build()
            if self._job.shards:
                self._stopwatch.enter(IDLE)
                with (
                    self._conversations,
                    free_slot(self._first.engine) as slot,
                    tempfile.TemporaryDirectory() as scratch,
                ):
                    self._stopwatch.enter("load")
                    self._seat_generators(Path(scratch))
                    self._serve_until_done(built, slot)
        except EngineError as error:
            self._give_up(list(self._generators.values()), error)
        finally:
            self._report.timing = {"candidates": list(self._generators), **self._stopwatch.read()}

    def _build(self) -> Build:
        acts = None
        try:
            built, acts = build(self._first, self._job.workload, self._store), True
            return built
        except EngineError as error:
            acts = False if str(error) == CHANGES_NOTHING else None
            raise
        finally:
            # A merge is built only if its own probe passes.
            for generator in self._generators.values():
                if generator.merged_adapter and acts is not None:
                    store_probe(self._store, generator.key, {"compared": "log-probabilities", "acts": acts})

    def _seat_generators(self, scratch: Path) -> None:
        for key, generator in {generator.key: generator for generator in self._generators.values()}.items():
            try:
                self._loaded_models[key] = seat(generator, scratch)
            except EngineError as error:
                self._give_up([generator], error)

    def _give_up(self, generators: list[ResolvedModel], error: EngineError) -> None:
        cause = f"failed to {self._stopwatch.phase.replace('_', ' ')}: {error}"
        keys = {generator.key for generator in generators}
        names = [name for name, generator in self._generators.items() if generator.key in keys]
        logger.error("Candidate %s %s", ", ".join(map(repr, names)), cause)
        self._report.gave_up = dict.fromkeys(names, cause) | self._report.gave_up
        self._loaded_models = {key: each for key, each in self._loaded_models.items() if key not in keys}

    def _has_work(self) -> bool:
        with_work = self._work_queue.generators_with_work()
        self._loaded_models = {key: each for key, each in self._loaded_models.items() if key in with_work}
        return bool(self._loaded_models)

    def _serve_until_done(self, built: Build, slot: DeviceSlot | None) -> None:
        crashes_by_progress: Counter[tuple[int, int]] = Counter()
        while self._has_work():
            try:
                self._serve(built, slot)
                return
            except EngineCrash as crash:
                if self._stopwatch.phase == "generate" and self._crash_isolation.any_running:
                    self._narrow_down(crash)
                    continue
                progress = (self._report.rows, len(self._report.gave_up))
                crashes_by_progress[progress] += 1
                if crashes_by_progress[progress] < _FRUITLESS_TRIES:
                    logger.warning("The engine broke, and is started again: %s", crash)
                elif self._probing:
                    self._give_up(self._probed_generators(), crash)
                else:
                    raise

    def _narrow_down(self, crash: EngineCrash) -> None:
        culprit = self._crash_isolation.blame()
        if self._crash_isolation.blamed_in_a_row > _BLAMED_IN_A_ROW:
            raise crash
        logger.warning("The engine broke, and is started again: %s", crash)
        if culprit:
            self._conversations.take([], {culprit: f"this request keeps crashing the engine: {crash}"})
            self._save()

    def _serve(self, built: Build, slot: DeviceSlot | None) -> None:
        self._stopwatch.enter("load")
        self._crash_isolation.engine_ended()
        self._conversations.engine_ended()
        self._probing = None
        logger.info("Loading %s on %s.", ", ".join(self._generators), self._first.engine.options.name)
        with load_engine(built, list(self._loaded_models.values()), self._job.workload, slot=slot) as child:
            try:
                self._converse(child)
            except Stopped:
                # Other lanes have answered these, and a second answer could differ by rounding from the published one.
                if self._job_dir.flow_heartbeat() == COMPLETE:
                    self._saved_rows += self._count_unsaved()
                    self._conversations.forget_finished()
                raise
            finally:
                self._save()

    def _shards(self) -> Iterator[dict[str, Any]]:
        self._report.is_generating = True
        for each, group in self._crash_isolation.groups(list(self._loaded_models.values())):
            yield self._hand_out(each, group) | {"alone": True}
        self._save()
        latest = None
        for handout in self._work_queue.handouts(self._loaded_models, lambda: self._stopwatch.enter(IDLE)):
            if latest and not (handout and handout.generator == latest.generator.key):
                yield from self._talk(latest, 0)
            if handout:
                self._stopwatch.enter("generate")
                latest = self._loaded_models[handout.generator]
                for request in (request for request in handout.requests if request.loop):
                    self._conversations.begin(latest.generator, request)
                plain = [request for request in handout.requests if not request.loop]
                yield self._hand_out(latest, plain + self._conversations.next_steps())
                yield from self._talk(latest, _CONVERSATIONS_AT_ONCE)
            elif latest:
                yield latest.shard([]) | {"alone": True}
                self._save()
        if latest:
            yield from self._talk(latest, 0)

    def _talk(self, seat: LoadedModel, left: int) -> Iterator[dict[str, Any]]:
        """Keep the conversations going until at most `left` remain."""
        while (steps := self._conversations.next_steps()) or len(self._conversations) > left:
            if steps:
                yield self._hand_out(seat, steps)
            elif self._crash_isolation.any_running:
                yield {"one_step": True}
            else:
                self._stopwatch.enter(TOOLS)
                self._conversations.take_results(seconds=0.5)
                self._stopwatch.enter("generate")
                pause()
                self._save_if_due()

    def _hand_out(self, seat: LoadedModel, requests: list[Request]) -> dict[str, Any]:
        self._crash_isolation.start(seat, requests)
        return seat.shard(requests)

    def _converse(self, child: WorkerProcess) -> None:
        shards = self._shards()
        self._saved_at = time.monotonic()
        # A server's calls have their own `timeout` and `patience`.
        stall = StallDetector(None if self._first.engine.options.is_server else self._job.engine_timeout)
        while "result" not in (message := stall.receive(child)):
            if "wants" in message:
                child.send(next(shards, None))
            elif "phase" in message:
                if self._stopwatch.phase == "load":
                    require_unchanged(self._first.model)
                self._stopwatch.enter(message["phase"])
                self._probing = message.get("adapter")
            elif "probe" in message:
                for generator in self._probed_generators():
                    store_probe(self._store, generator.key, message["probe"])
            elif "answers" in message:
                self._take_in(message)
            self._save_if_due()

    def _take_in(self, message: dict[str, Any]) -> None:
        completions = [Completion(*completion) for completion in message["answers"]]
        self._conversations.take(completions, message["failures"])
        self._crash_isolation.settle([*(completion.key for completion in completions), *message["failures"]])
        self._stopwatch.count(message["tokens"], message["first_token_waits"])
        self._report.tokens += message["tokens"]
        self._report.seconds = self._stopwatch.generating_seconds
        self._report.under_way = message["under_way"]

    def _probed_generators(self) -> list[ResolvedModel]:
        return [each.generator for each in self._loaded_models.values() if each.adapter == self._probing]

    def _count_unsaved(self) -> int:
        unsaved = len(self._conversations.completions) + len(self._conversations.failures)
        self._report.rows = self._saved_rows + unsaved
        return unsaved

    def _save_if_due(self) -> None:
        self._conversations.take_results()
        if self._count_unsaved() >= _SAVE_EVERY_ANSWERS or time.monotonic() - self._saved_at >= self._job.timeouts.save:
            self._save()

    def _save(self) -> None:
        unsaved = self._count_unsaved()
        self._conversations.save()
        self._work_queue.save(self._conversations.completions, self._conversations.failures)
        self._conversations.forget_finished()
        self._saved_rows, self._saved_at = self._saved_rows + unsaved, time.monotonic()
