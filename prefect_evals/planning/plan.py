"""What planning has decided. The rows and requests themselves are in the run database."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from prefect_evals.dataset.commits import Commits
from prefect_evals.engines.worker.protocol import WorkloadSize
from prefect_evals.planning.cache_lookup import lookup_cache
from prefect_evals.planning.cache_scope import CacheScope
from prefect_evals.planning.drift import DriftRequests
from prefect_evals.planning.engine_cache import EngineCache, EngineQuery, EngineRecord
from prefect_evals.planning.judge import JudgeRequests
from prefect_evals.planning.resolve import ResolvedModel, with_adapters
from prefect_evals.planning.rows import PromptSetup
from prefect_evals.planning.run_db import keeping_run_db, open_run_db
from prefect_evals.planning.run_records import Pair
from prefect_evals.planning.samples import LoadedBenchmark
from prefect_evals.planning.server_warnings import warn_of_servers
from prefect_evals.spec import Spec
from prefect_evals.store.generations import remove_damaged
from prefect_evals.store.media import store_media
from prefect_evals.store.store import Store
from prefect_evals.tools.loop.config import ConversationConfig

RUN_DB = "run.sqlite"


@dataclass(frozen=True, kw_only=True)
class Plan:
    spec: Spec
    """With a candidate for each match of an adapter's glob. lm-eval's tasks and models' delimiters are filled in."""
    store: str
    limit: int | None
    is_fresh: bool
    run_db: Path
    new_media: Path
    """A folder of the images that the store lacks."""
    cache_scope: CacheScope | None
    benchmarks: Mapping[str, LoadedBenchmark]
    data_commits: Commits
    models: Mapping[str, ResolvedModel]
    """By candidate. A column has none."""
    setups: Mapping[tuple[str, str], PromptSetup]
    """By benchmark and candidate, for those that have a model."""
    conversation_configs: dict[str, ConversationConfig]
    """By their keys."""
    judges: list[JudgeRequests]
    drift: list[DriftRequests]

    @property
    def has_media(self) -> bool:
        return any(benchmark.has_images for benchmark in self.spec.benchmarks.values())

    @property
    def has_second_pass(self) -> bool:
        return bool(self.judges or self.drift)

    def add_judges_requests(self, positions: Mapping[Pair, list[int]] | None = None) -> None:
        """On these samples, or on all."""
        with open_run_db(self.run_db) as run_db:
            for judge in self.judges:
                judge.add_to(run_db, positions)
        self._look_up({judge.template.judge.candidate for judge in self.judges})

    @property
    def has_kl_pass(self) -> bool:
        return any(drift.source for drift in self.drift)

    def add_drift_requests(self) -> None:
        self._add_drift([drift for drift in self.drift if not drift.source])

    def add_kl_requests(self) -> None:
        """Once the reference's drift requests are answered, since these read its distributions."""
        self._add_drift([drift for drift in self.drift if drift.source])

    def _add_drift(self, drifts: list[DriftRequests]) -> None:
        with open_run_db(self.run_db) as run_db:
            for drift in drifts:
                drift.add_to(run_db)
        self._look_up({drift.candidate for drift in drifts})

    def _look_up(self, candidates: set[str]) -> None:
        with open_run_db(self.run_db) as run_db:
            models = {name: self.models[name] for name in candidates}
            lookup_cache(Store(self.store), models, run_db, fresh=self.is_fresh)

    def begin(self) -> None:
        """Leave in the store the images, and what a later run must know of this one's servers."""
        store = Store(self.store)
        store_media(store, self.new_media)
        if self.cache_scope:
            self.cache_scope.open(store)
        for name, resolved in self.models.items():
            candidate, engine = self.spec.candidates[name], resolved.engine
            is_asked_directly = candidate.model and candidate.is_served and not (candidate.place or engine.is_cached)
            if is_asked_directly and candidate.revision:
                EngineCache(store, candidate, EngineQuery(served=candidate.model)).write(EngineRecord.of(engine), None)

    def finish(self, *, is_complete: bool) -> None:
        """Warn of what servers did. Clear away the damaged files that this run has replaced, and its note."""
        store = Store(self.store)
        with open_run_db(self.run_db) as run_db:
            has_gaps, damaged = run_db.has_failed_requests(), run_db.damaged_batches()
            warn_of_servers(self.models, run_db)
        if not has_gaps:
            with_adapter = [resolved.fingerprint for resolved in self.models.values() if resolved.adapter]
            remove_damaged(store, damaged, with_adapter)
        if self.cache_scope and (is_complete or not has_gaps):
            self.cache_scope.close(store)

    def workload(self, candidate: str) -> WorkloadSize:
        """Of its whole group, so that a resumed run finds what was built and compiled for its start."""
        models = [self.models[name] for group in self.groups() if candidate in group for name in group]
        with open_run_db(self.run_db) as run_db:
            return with_adapters(run_db.workload([resolved.fingerprint for resolved in models]), models)

    def tolerates(self, benchmark: str, failed: int, expected: int) -> bool:
        is_limited = self.limit is not None and self.limit < self.benchmarks[benchmark].available
        return self.spec.tolerates(failed, expected, is_limited=is_limited)

    def repeats(self, benchmark: str, candidate: str) -> int:
        setup = self.setups.get((benchmark, candidate))
        return (setup.settings.repeats or 1) if setup and setup.settings else 1

    def groups(self) -> list[list[str]]:
        """The candidates that can share one loaded engine: a model with all its adapters."""
        setups = [*self.setups.values(), *(judge.setup for judge in self.judges)]
        has_schemas = any(setup.has_schemas for setup in setups)
        groups: dict[tuple[object, ...], list[str]] = {}
        for name, resolved in self.models.items():
            engine, merged = resolved.engine, resolved.merged_adapter
            loaded = (resolved.model.digest, merged and merged.digest, engine.options.model_dump_json())
            # An engine builds grammars, and a server's client spells words, from one vocabulary.
            vocabulary = (has_schemas or engine.capabilities.is_server) and resolved.identity["tokenizer"]
            groups.setdefault((*loaded, self.spec.candidates[name].place, vocabulary), []).append(name)
        return list(groups.values())


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="prefect-evals-") as folder, keeping_run_db(Path(folder, RUN_DB)):
        yield Path(folder)
