"""Plan a run: read the data, resolve the candidates, make rows and requests, and look those up in the store.

Whatever is wrong with the input shows here, the cheapest check first, before any engine loads.
"""

import logging
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prefect_evals.dataset.joins import records_of
from prefect_evals.dataset.prompts.fields import fields_named
from prefect_evals.dataset.prompts.lint import template_warnings
from prefect_evals.dataset.prompts.samples import Sampler
from prefect_evals.dataset.readers import Fields
from prefect_evals.dataset.sources import Record
from prefect_evals.engines.worker.protocol import WorkloadSize
from prefect_evals.errors import InputError, suggest, within
from prefect_evals.models.lora.glob import with_each_match
from prefect_evals.planning.cache_lookup import read_new_completions
from prefect_evals.planning.cache_scope import CacheScope, find_cache_scope
from prefect_evals.planning.drift import DriftRequests, can_score_reference
from prefect_evals.planning.engine_cache import Describe, as_answer, question_for_a_server, remember
from prefect_evals.planning.judge import JudgeRequests
from prefect_evals.planning.lm_eval.planner import TaskPlanner
from prefect_evals.planning.lm_eval.tasks import Tasks
from prefect_evals.planning.resolve import ResolvedModel, resolve_models, with_adapters
from prefect_evals.planning.rows import RowPlanner
from prefect_evals.planning.run_db import RunDB, open_run_db
from prefect_evals.scoring.base import Scorer
from prefect_evals.spec import Spec
from prefect_evals.store.generations import remove_damaged
from prefect_evals.store.store import Store
from prefect_evals.tools.loop.config import ToolConfig
from prefect_evals.tools.loop.definitions import ToolDefinitions
from prefect_evals.tools.loop.planner import ToolPlanner
from prefect_evals.utils.templates import field_hint

logger = logging.getLogger(__name__)

Route = Callable[[Fields], str]
"""Picks the one candidate that answers a record."""

_CHAT_SETTINGS = {"chat_template", "template_args", "date", "fold_system"}


@dataclass(frozen=True)
class Plan:
    """References only. The rows are in the run database."""

    spec: Spec
    store: str
    limit: int | None
    run_db: Path
    models: dict[str, ResolvedModel]
    """By candidate; a column has none."""
    available: dict[str, int]
    """Records in each benchmark's data."""
    resolved: dict[str, dict[str, Any]]
    """Settings and chat template, by benchmark and then candidate."""
    cache_scope: CacheScope | None = None
    is_fresh: bool = False
    scorers: dict[str, list[Scorer]] = field(default_factory=dict)
    """By benchmark."""
    judge_requests: list[JudgeRequests] = field(default_factory=list)
    tasks: dict[str, Tasks] = field(default_factory=dict)
    """By benchmark, for those that lm-eval defines."""
    drift_requests: list[DriftRequests] = field(default_factory=list)
    setups: dict[str, ToolConfig] = field(default_factory=dict)
    """By their keys, for the benchmarks with tools."""

    @property
    def has_second_pass(self) -> bool:
        return bool(self.judge_requests or self.drift_requests)

    def add_second_pass(self) -> None:
        """The requests of judges and of drift, for the answers that are there by now."""
        with open_run_db(self.run_db) as run_db:
            for judging in self.judge_requests:
                judging.add_calls(run_db, self.models[judging.judge.candidate].key)
            for drift in self.drift_requests:
                drift.add_calls(run_db)
            run_db.forget_reads()
            _look_up(self, run_db, self.spec.judges | {drift.candidate for drift in self.drift_requests})

    def begin(self) -> None:
        """Leave in the store what a later run must know of this one's servers."""
        store = Store(self.store)
        if self.cache_scope:
            self.cache_scope.open(store)
        for name, generator in self.models.items():
            candidate, engine = self.spec.candidates[name], generator.engine
            if candidate.is_served and candidate.revision and not (candidate.place or engine.is_remembered):
                remember(store, candidate, question_for_a_server(candidate), None, as_answer(engine))

    def finish(self, *, is_complete: bool) -> None:
        """Clear away the damaged files that this run has replaced, and the note that it is unfinished."""
        store = Store(self.store)
        with open_run_db(self.run_db) as run_db:
            has_gaps, damaged = run_db.has_failed_requests(), run_db.damaged_batches()
        if not has_gaps:
            remove_damaged(store, damaged, [each.key for each in self.models.values() if each.adapter])
        if self.cache_scope and (is_complete or not has_gaps):
            self.cache_scope.close(store)

    def workload(self, candidate: str) -> WorkloadSize:
        """Of its whole group, so that a resumed run finds what was built and compiled for its start."""
        generators = [self.models[name] for group in self.groups() if candidate in group for name in group]
        with open_run_db(self.run_db) as run_db:
            return with_adapters(run_db.workload([each.key for each in generators]), generators)

    def tolerates(self, benchmark: str, failed: int, expected: int) -> bool:
        is_limited = self.limit is not None and self.limit < self.available[benchmark]
        return self.spec.tolerates(failed, expected, is_limited=is_limited)

    def pairs(self) -> list[tuple[str, str]]:
        """Each benchmark with each of its candidates."""
        benchmarks = self.spec.benchmarks.items()
        return [(name, candidate) for name, benchmark in benchmarks for candidate in self.spec.candidates_of(benchmark)]

    def reference_on(self, benchmark: str) -> str | None:
        """The candidate from which drift is measured there."""
        drift = self.spec.drift
        return drift.reference if drift and (benchmark, drift.reference) in self.pairs() else None

    def settings(self, benchmark: str, candidate: str) -> dict[str, Any]:
        return dict(self.resolved[benchmark].get(candidate, {}).get("generation", {}))

    def groups(self) -> list[list[str]]:
        """The candidates that can share one loaded engine: a model with all its adapters."""
        # An engine builds grammars, and a server's client spells words, from one vocabulary.
        has_schemas = any("json_schema" in each["generation"] for by in self.resolved.values() for each in by.values())
        has_schemas |= any(setup.is_constrained for setup in self.setups.values())
        groups: dict[tuple[object, ...], list[str]] = {}
        for name, generator in self.models.items():
            model, merged = generator.model, generator.merged_adapter
            loaded = (model.digest, merged and merged.digest, generator.engine.options.model_dump_json())
            place = self.spec.candidates[name].place
            vocabulary = (has_schemas or generator.engine.options.is_server) and generator.identity["tokenizer"]
            groups.setdefault((*loaded, place, vocabulary), []).append(name)
        return list(groups.values())


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="prefect-evals-") as folder:
        yield Path(folder)


def make_plan(
    spec: Spec,
    store: str,
    limit: int | None,
    scratch: Path,
    *,
    fresh: bool = False,
    route: Route | None = None,
    describe: Describe | None = None,
) -> Plan:
    spec = with_each_match(spec)
    cache_scope = find_cache_scope(Store(store), spec, limit, fresh=fresh)
    by_benchmark: dict[str, dict[str, Any]] = {name: {} for name in spec.benchmarks}
    plan = Plan(spec, store, limit, scratch / "ledger.sqlite", {}, {}, by_benchmark, cache_scope, fresh)
    judge_requests: list[tuple[str, JudgeRequests]] = []
    samplers: dict[str, Sampler] = {}
    planners: dict[tuple[str, str], RowPlanner] = {}
    kits: dict[str, ToolDefinitions] = {}
    with open_run_db(plan.run_db) as run_db:
        for name, benchmark in spec.benchmarks.items():
            with within(f"benchmark {name!r}"):
                samplers[name] = Sampler(benchmark, spec.seed)
                plan.scorers[name] = benchmark.all_scorers
                if benchmark.lm_eval_task is not None:
                    tasks = plan.tasks[name] = Tasks(benchmark)
                    spec.benchmarks[name], plan.scorers[name] = tasks.benchmark, tasks.scorers
                records = (
                    plan.tasks[name].records()
                    if name in plan.tasks
                    else records_of(benchmark, fields_named(spec, benchmark))
                )
                plan.available[name] = _add_samples(plan, name, records, samplers[name], run_db)
                _, first = next(run_db.samples(name))
                judge_requests += [(name, JudgeRequests(spec, name, judge, first)) for judge in benchmark.judges]
                kits |= {name: ToolDefinitions(benchmark.tools)} if benchmark.tools else {}
        for name, candidate in plan.pairs():
            with within(_place(name, candidate)):
                planners[name, candidate] = _planner(plan, name, candidate, kits.get(name))
                planners[name, candidate].refuse_if_none_works(record for _, record in run_db.samples(name))
        _warn_of_doubtful_templates(plan, run_db)
        for name, resolved in resolve_models(spec.candidates, describe, Store(store)).items():
            plan.models[name] = resolved.on(cache_scope.name if cache_scope else None)
        for (name, candidate), planner in planners.items():
            if generator := plan.models.get(candidate):
                with within(_place(name, candidate)):
                    plan.resolved[name][candidate] = planner.bind(generator)
                    planner.refuse_if_none_works(record for _, record in run_db.samples(name))
                if isinstance(planner, ToolPlanner):
                    plan.setups[planner.loop.setup.key] = planner.loop.setup
        _warn_of_unlike_protocols(plan)
        for name, judging in judge_requests:
            with within(f"benchmark {name!r}, judge {judging.judge.candidate!r}"):
                bound = judging.planner.bind(plan.models[judging.judge.candidate])
                plan.resolved[name][f"judge of {judging.judge.metric_name}"] = bound
                plan.judge_requests.append(judging)
        _refuse_idle_chat_settings(plan)
        plan.drift_requests.extend(_drift_requests(plan))
        for name, sampler in samplers.items():
            with within(f"benchmark {name!r}"):
                _add_rows(plan, name, sampler, planners, run_db, route)
        _look_up(plan, run_db, plan.models)
    return plan


def _planner(plan: Plan, name: str, candidate: str, kit: ToolDefinitions | None) -> RowPlanner:
    benchmark, keys = plan.spec.benchmarks[name], (plan.spec.candidates[candidate], plan.spec.seed)
    if name in plan.tasks:
        return TaskPlanner(plan.tasks[name], *keys)
    return ToolPlanner(kit, benchmark, *keys) if kit else RowPlanner(benchmark, *keys)


def _warn_of_unlike_protocols(plan: Plan) -> None:
    for name, by_candidate in plan.resolved.items():
        ways = {
            candidate: each["tools"]["protocol"] + ", constrained" * each["tools"]["constrained"]
            for candidate, each in by_candidate.items()
            if "tools" in each
        }
        if len(set(ways.values())) > 1:
            listed = "; ".join(f"{candidate}: {way}" for candidate, way in ways.items())
            advice = "To compare like with like, set `protocol` and `constrain`."
            logger.warning("Benchmark %r: the candidates use tools in different ways (%s). %s", name, listed, advice)


def _look_up(plan: Plan, run_db: RunDB, candidates: Collection[str]) -> None:
    generators = {name: plan.models[name] for name in candidates}
    for key in {generator.key for generator in generators.values()}:
        for stored in read_new_completions(Store(plan.store), key, run_db):
            if plan.is_fresh:
                run_db.mark_stored(stored)
            else:
                run_db.add_completions(stored, fresh=False)
    for name, generator in generators.items():
        if generator.engine.trouble and run_db.count_unanswered(generator.key):
            raise InputError(f"candidate {name!r}: {generator.engine.trouble}")


def _drift_requests(plan: Plan) -> Iterator[DriftRequests]:
    if not plan.spec.drift:
        return
    if not any(plan.reference_on(name) for name, candidate in plan.pairs() if candidate != plan.spec.drift.reference):
        hint = suggest(plan.spec.drift.reference, plan.spec.candidates)
        raise InputError(f"drift: `reference` must be one of two or more candidates on a benchmark. {hint}")
    for candidate, generator in plan.models.items():
        own = [name for name in plan.spec.benchmarks if plan.reference_on(name) and plan.settings(name, candidate)]
        own = [name for name in own if not plan.spec.benchmarks[name].tools]
        for name in own if own and can_score_reference(candidate, generator) else ():
            is_chat = bool(plan.resolved[name][candidate]["chat_template"])
            yield DriftRequests(name, plan.spec.drift.reference, candidate, generator, is_chat=is_chat)


def _place(benchmark: str, candidate: str) -> str:
    return f"benchmark {benchmark!r}, candidate {candidate!r}"


def _add_samples(plan: Plan, name: str, records: Iterable[Record], sampler: Sampler, run_db: RunDB) -> int:
    """Add the samples within the limit, and return how many records there are in all."""
    benchmark = plan.spec.benchmarks[name]
    limit = min(filter(None, (benchmark.limit, plan.limit)), default=float("inf"))
    for position, record in enumerate(records):
        if position < limit:
            _require_columns(record, group_by=benchmark.group_by, cluster=benchmark.cluster)
            identity = sampler.identity(record, position)
            earlier, first_place = run_db.count_identity(name, identity, record.place)
            if earlier and benchmark.id:
                raise InputError(f"{record.place}: the id {identity!r} is also at {first_place}. Make the ids unique.")
            run_db.add_sample(name, position, f"{identity}-{earlier}" if earlier else identity, record)
    return position + 1


def _require_columns(record: Record, **columns: str | None) -> None:
    for key, column in columns.items():
        if column and column not in record.fields:
            hint = field_hint(column, record.fields)
            raise InputError(f"{record.place}: `{key}`: there is no field {column!r}. {hint}")
    # Blanks would all count as one cluster.
    if (column := columns["cluster"]) and record.fields[column] in (None, ""):
        raise InputError(f"{record.place}: the cluster {column!r} is blank. Fill it in.")


def _warn_of_doubtful_templates(plan: Plan, run_db: RunDB) -> None:
    warnings = []
    for name, candidate in plan.pairs():
        _, first = next(run_db.samples(name))
        templates = plan.spec.benchmarks[name].model_dump(include={"prompt", "system", "description", "target"})
        templates["target"] = templates["target"] if isinstance(templates["target"], str) else None
        templates |= plan.spec.candidates[candidate].model_dump(include={"prompt", "system"}, exclude_none=True)
        with within(f"benchmark {name!r}"):
            warnings += [f"Benchmark {name!r}: {doubt}" for doubt in template_warnings(templates, first.fields)]
    for warning in dict.fromkeys(warnings):
        logger.warning(warning)


def _refuse_idle_chat_settings(plan: Plan) -> None:
    for name in [name for name in plan.models if name not in plan.spec.judges]:
        given = plan.spec.candidates[name].model_dump(include=_CHAT_SETTINGS, exclude_defaults=True)
        if given and not any(each[name]["chat_template"] for each in plan.resolved.values() if name in each):
            raise InputError(f"candidate {name!r}: no chat template is applied to it, so remove {', '.join(given)}.")


def _add_rows(
    plan: Plan,
    name: str,
    sampler: Sampler,
    planners: dict[tuple[str, str], RowPlanner],
    run_db: RunDB,
    route: Route | None,
) -> None:
    candidates = plan.spec.candidates_of(plan.spec.benchmarks[name])
    for position, (sample_id, record) in enumerate(run_db.samples(name)):
        sample = sampler.sample(record, sample_id, position)
        for candidate in [route(record.fields)] if route else candidates:
            for repeat, (row, request) in enumerate(planners[name, candidate].plan(sample)):
                run_db.add_row(name, candidate, position, repeat, row)
                if request:
                    run_db.add_request(plan.models[candidate].key, request)
