"""A lane: build a model, load one engine, and start that again if it crashes, until the job's shards are done."""

import logging
import tempfile
from collections import Counter
from pathlib import Path

from prefect_evals.engines.worker.adapter_check import CHANGES_NOTHING
from prefect_evals.engines.worker.protocol import AdapterCheck, DeviceSlot
from prefect_evals.errors import EngineCrash, EngineError
from prefect_evals.execution.build import Build, build
from prefect_evals.execution.crash_isolation import CrashIsolation
from prefect_evals.execution.devices import free_slot
from prefect_evals.execution.engine_client import LoadedModel, load_engine, prepare_model
from prefect_evals.execution.feeder import Feeder
from prefect_evals.execution.job import Job, LaneReport
from prefect_evals.execution.job_dir import COMPLETE, JobDir
from prefect_evals.execution.timing import IDLE, Stopwatch
from prefect_evals.execution.work_queue import WorkQueue
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.store.generations import store_adapter_check
from prefect_evals.store.store import Store
from prefect_evals.utils.threads import Stopped

logger = logging.getLogger(__name__)

_CRASHES_WITHOUT_PROGRESS = 3
# Past this, the crashes are taken to be the engine's fault.
_REQUESTS_BLAMED_IN_A_ROW = 5


class Lane:
    def __init__(
        self, job_dir: JobDir, job: Job, number: int, models: dict[str, ResolvedModel], report: LaneReport
    ) -> None:
        """`models` are by candidate. They share one engine, and differ at most in their adapters."""
        self._job_dir = job_dir
        self._job = job
        self._models = models
        self._first = next(iter(models.values()))
        self._store = Store(job.store)
        self._report = report
        self._loaded: dict[str, LoadedModel] = {}  # by fingerprint
        self._stopwatch = Stopwatch()
        self._crash_isolation = CrashIsolation()
        reloads_adapters = self._first.engine.capabilities.reloads_for_adapters
        self._queue = WorkQueue(job_dir, job, number, report, reloads_adapters=reloads_adapters)

    def run(self) -> None:
        """Leave no request that this lane could complete. A job with no shards is only built."""
        try:
            built = self._build()
            if not self._job.shards:
                return
            self._stopwatch.enter(IDLE)
            with (
                Feeder(self._job, self._queue, self._report, self._stopwatch, self._crash_isolation) as feeder,
                free_slot(self._first.engine, on_wait=self._await_a_device) as slot,
                tempfile.TemporaryDirectory() as scratch,
            ):
                self._report.awaits_a_device = False
                self._stopwatch.enter("load")
                self._prepare_models(Path(scratch))
                self._generate_with_restarts(feeder, built, slot)
        except EngineError as error:
            self._give_up(list(self._models.values()), error)
        finally:
            self._report.timing = self._stopwatch.read(list(self._models), self._report.host)

    def _await_a_device(self) -> None:
        self._report.awaits_a_device = True

    def _build(self) -> Build:
        try:
            built = build(self._first, self._job.workload, self._store)
        except EngineError as error:
            if str(error) == CHANGES_NOTHING:
                self._store_merge_check(acts=False)
            raise
        self._store_merge_check(acts=True)
        return built

    def _store_merge_check(self, *, acts: bool) -> None:
        """A merge is built only if the adapter changes the model's output."""
        for resolved in self._models.values():
            if resolved.merged_adapter:
                check = AdapterCheck(compared="log-probabilities", acts=acts)
                store_adapter_check(self._store, resolved.fingerprint, check)

    def _prepare_models(self, scratch: Path) -> None:
        for fingerprint, resolved in {resolved.fingerprint: resolved for resolved in self._models.values()}.items():
            try:
                self._loaded[fingerprint] = prepare_model(resolved, scratch)
            except EngineError as error:
                self._give_up([resolved], error)

    def _generate_with_restarts(self, feeder: Feeder, built: Build, slot: DeviceSlot | None) -> None:
        crashes_by_progress: Counter[tuple[int, int]] = Counter()
        while self._keep_models_with_work():
            try:
                return self._generate(feeder, built, slot)
            except EngineCrash as crash:
                if self._stopwatch.phase == "generate" and self._crash_isolation.any_running:
                    self._blame_a_request(feeder, crash)
                    continue
                progress = (self._report.rows, len(self._report.gave_up))
                crashes_by_progress[progress] += 1
                if crashes_by_progress[progress] < _CRASHES_WITHOUT_PROGRESS:
                    logger.warning("The engine broke, and is started again: %s", crash)
                elif adapter := feeder.adapter_being_loaded:
                    self._give_up(
                        [model.resolved for model in self._loaded.values() if model.adapter == adapter], crash
                    )
                else:
                    raise

    def _keep_models_with_work(self) -> bool:
        with_work = self._loaded.keys() if self._job.is_open else self._queue.fingerprints_with_work()
        self._loaded = {fingerprint: model for fingerprint, model in self._loaded.items() if fingerprint in with_work}
        return bool(self._loaded)

    def _generate(self, feeder: Feeder, built: Build, slot: DeviceSlot | None) -> None:
        self._stopwatch.enter("load")
        logger.info("Loading %s on %s.", ", ".join(self._models), self._first.engine.options.name)
        models, job = list(self._loaded.values()), self._job
        with load_engine(built, models, job.workload, slot=slot, stall_timeout=job.engine_timeout) as engine:
            try:
                feeder.feed(engine, self._loaded)
            except Stopped:
                # Other lanes have done these, and a second completion could differ by rounding from the published one.
                if self._job_dir.flow_heartbeat() == COMPLETE:
                    feeder.discard_unsaved()
                raise
            finally:
                feeder.save()

    def _blame_a_request(self, feeder: Feeder, crash: EngineCrash) -> None:
        culprit = self._crash_isolation.blame()
        if self._crash_isolation.blamed_in_a_row > _REQUESTS_BLAMED_IN_A_ROW:
            raise crash
        logger.warning("The engine broke, and is started again: %s", crash)
        if culprit:
            feeder.fail(culprit, f"this request keeps crashing the engine: {crash}")
            feeder.save()

    def _give_up(self, models: list[ResolvedModel], error: EngineError) -> None:
        cause = f"failed to {self._stopwatch.phase.replace('_', ' ')}: {error}"
        lost = {resolved.fingerprint for resolved in models}
        names = [name for name, resolved in self._models.items() if resolved.fingerprint in lost]
        logger.error("Candidate %s %s", ", ".join(map(repr, names)), cause)
        self._report.gave_up = dict.fromkeys(names, cause) | self._report.gave_up
        self._loaded = {fingerprint: model for fingerprint, model in self._loaded.items() if fingerprint not in lost}
