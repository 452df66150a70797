"""Write a plan's rows and requests to the run database, a wave of samples at a time, so that lanes can start early."""

import itertools
import math
import time
from collections.abc import Iterator, Mapping

from prefect_evals.dataset.prompts.samples import Sampler
from prefect_evals.errors import within
from prefect_evals.planning.cache_lookup import load_stored, lookup_cache
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.plan_batch import BatchPlanner, ToPlan
from prefect_evals.planning.rows import RowPlanner
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.planning.run_records import PlannedBatch, Route, StoredSample
from prefect_evals.store.store import Store
from prefect_evals.utils.batches import BatchRunner, Executor

Planners = Mapping[tuple[str, str], RowPlanner]
"""By benchmark and candidate."""

_WAVE_SAMPLES = 20_000
# A model's stored batches are searched again for each wave. With more than this, it waits for the last wave.
_MOST_BYTES_SEARCHED = 4 * 2**20


class Waves:
    def __init__(
        self,
        plan: Plan,
        samplers: dict[str, Sampler],
        planners: Planners,
        executor: Executor | None,
        route: Route | None,
    ) -> None:
        self.plan = plan
        self.samples_done = dict.fromkeys(plan.benchmarks, 0)
        """By benchmark."""
        self.is_done = False
        self._samplers = samplers
        self._planners = planners
        self._route = route
        self._runners = {name: self._runner(name, executor) for name in plan.benchmarks}
        self._few_batches: dict[str, list[str]] | None = None

    @property
    def can_overlap(self) -> bool:
        """Whether engines may start before the last wave.

        Not if a later sample could still show the spec to be wrong, or would change the shapes of a compiled model.
        """
        engines = [resolved.engine for resolved in self.plan.models.values()]
        if any(engine.capabilities.compiles or engine.outage for engine in engines):
            return False
        return not any(planner.may_refuse_later for planner in self._planners.values())

    @property
    def rows_left(self) -> int:
        plan = self.plan
        left = {name: loaded.samples - self.samples_done[name] for name, loaded in plan.benchmarks.items()}
        if self._route:
            return sum(left[name] * plan.repeats(name, next(iter(plan.spec.candidates))) for name in left)
        return sum(left[name] * plan.repeats(name, candidate) for name, candidate in plan.setups)

    def advance(self, seconds: float = math.inf) -> None:
        """Plan one wave, and more until this time has passed."""
        deadline = time.monotonic() + seconds
        while not self.is_done:
            self._plan_a_wave()
            if time.monotonic() >= deadline:
                break

    def look_up(self) -> list[str]:
        """Find stored completions for the waves so far. Return the fingerprints for which that has been done."""
        plan, store = self.plan, Store(self.plan.store)
        fingerprints = list(dict.fromkeys(resolved.fingerprint for resolved in plan.models.values()))
        if self.is_done:
            return fingerprints
        if self._few_batches is None:
            sizes = {fingerprint: store.sizes_under(f"generations/{fingerprint}") for fingerprint in fingerprints}
            self._few_batches = {
                fingerprint: [path for path in found if "/." not in path]
                for fingerprint, found in sizes.items()
                if sum(found.values()) <= _MOST_BYTES_SEARCHED
            }
        self._search_few_batches()
        return list(self._few_batches)

    def _search_few_batches(self) -> None:
        with open_run_db(self.plan.run_db) as run_db:
            for paths in (self._few_batches or {}).values():
                load_stored(Store(self.plan.store), paths, run_db, fresh=self.plan.is_fresh)

    def _plan_a_wave(self) -> None:
        for name, runner in self._runners.items():
            total = self.plan.benchmarks[name].samples
            end = min(self.samples_done[name] + _WAVE_SAMPLES, total)
            with within(f"benchmark {name!r}"):
                while (start := self.samples_done[name]) < end:
                    stop = min(start + runner.batch_size, end)
                    with open_run_db(self.plan.run_db) as run_db:
                        samples = run_db.samples_between(name, start, stop)
                    runner.submit(list(self._to_plan(name, samples)), stop - start, total - start)
                    runner.take_finished()
                    self.samples_done[name] = stop
                runner.finish()
        if all(self.samples_done[name] == loaded.samples for name, loaded in self.plan.benchmarks.items()):
            self._finish()

    def _finish(self) -> None:
        plan, searched = self.plan, self._few_batches or {}
        self._search_few_batches()
        others = {name: resolved for name, resolved in plan.models.items() if resolved.fingerprint not in searched}
        with open_run_db(plan.run_db) as run_db:
            lookup_cache(Store(plan.store), others, run_db, fresh=plan.is_fresh)
        self._samplers.clear()  # They hold the few-shot examples.
        self.is_done = True

    def _to_plan(self, benchmark: str, samples: list[StoredSample]) -> Iterator[ToPlan]:
        """Shots are drawn here, since a draw may depend on those before it."""
        sampler = self._samplers[benchmark]
        if not (sampler.has_shots or self._route):
            yield from map(ToPlan, samples, itertools.repeat([]), itertools.repeat(None))
            return
        for stored in samples:
            record = stored.record
            shots = sampler.sample(record, stored.id, stored.position).shots
            yield ToPlan(stored, shots, self._route(record.fields) if self._route else None)

    def _runner(self, benchmark: str, executor: Executor | None) -> BatchRunner[list[ToPlan], PlannedBatch]:
        own = {candidate: planner for (name, candidate), planner in self._planners.items() if name == benchmark}
        function = BatchPlanner(benchmark, own)
        return BatchRunner(
            function, self._write, executor if function.is_portable else None, self.plan.spec.scorer_timeout
        )

    def _write(self, planned: PlannedBatch) -> None:
        with open_run_db(self.plan.run_db) as run_db:
            run_db.add_planned(planned)
