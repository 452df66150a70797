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
from prefect_evals.dataset.prompts.lint import doubts_about
from prefect_evals.dataset.prompts.samples import Sampler
from prefect_evals.dataset.readers import Fields
from prefect_evals.dataset.sources import Record
from prefect_evals.engines.worker.protocol import Extent
from prefect_evals.errors import InputError, suggest, within
from prefect_evals.models.lora.glob import with_each_match
from prefect_evals.planning.cache_lookup import read_new_answers
from prefect_evals.planning.cache_scope import Occasion, find_occasion
from prefect_evals.planning.drift import Tracing, can_trace
from prefect_evals.planning.engine_cache import Describe, as_answer, question_for_a_server, remember
from prefect_evals.planning.judge import Judging
from prefect_evals.planning.lm_eval.planner import TaskPlanner
from prefect_evals.planning.lm_eval.tasks import Tasks
from prefect_evals.planning.resolve import Generator, resolve_generators, with_adapters
from prefect_evals.planning.rows import RowPlanner
from prefect_evals.planning.run_db import Ledger, open_ledger
from prefect_evals.scoring.base import Scorer
from prefect_evals.spec import Spec
from prefect_evals.store.generations import remove_damaged
from prefect_evals.store.store import Store
from prefect_evals.tools.loop.config import Setup
from prefect_evals.tools.loop.definitions import Kit
from prefect_evals.tools.loop.planner import ToolPlanner
from prefect_evals.utils.templates import field_hint

logger = logging.getLogger(__name__)

Route = Callable[[Fields], str]
"""Picks the one candidate that answers a record."""

_CHAT_SETTINGS = {"chat_template", "template_args", "date", "fold_system"}


@dataclass(frozen=True)
class Plan:
    """References only. The rows are in the ledger."""

    spec: Spec
    store: str
    limit: int | None
    ledger: Path
    generators: dict[str, Generator]
    """By candidate; a column has none."""
    available: dict[str, int]
    """Records in each benchmark's data."""
    resolved: dict[str, dict[str, Any]]
    """Settings and chat template, by benchmark and then candidate."""
    occasion: Occasion | None = None
    is_fresh: bool = False
    scorers: dict[str, list[Scorer]] = field(default_factory=dict)
    """By benchmark."""
    judgings: list[Judging] = field(default_factory=list)
    tasks: dict[str, Tasks] = field(default_factory=dict)
    """By benchmark, for those that lm-eval defines."""
    tracings: list[Tracing] = field(default_factory=list)
    setups: dict[str, Setup] = field(default_factory=dict)
    """By their keys, for the benchmarks with tools."""

    @property
    def has_second_pass(self) -> bool:
        return bool(self.judgings or self.tracings)

    def add_second_pass(self) -> None:
        """The requests of judges and of drift, for the answers that are there by now."""
        with open_ledger(self.ledger) as ledger:
            for judging in self.judgings:
                judging.add_calls(ledger, self.generators[judging.judge.candidate].key)
            for tracing in self.tracings:
                tracing.add_calls(ledger)
            ledger.forget_reads()
            _look_up(self, ledger, self.spec.judges | {tracing.candidate for tracing in self.tracings})

    def begin(self) -> None:
        """Leave in the store what a later run must know of this one's servers."""
        store = Store(self.store)
        if self.occasion:
            self.occasion.open(store)
        for name, generator in self.generators.items():
            candidate, engine = self.spec.candidates[name], generator.engine
            if candidate.is_served and candidate.revision and not (candidate.place or engine.is_remembered):
                remember(store, candidate, question_for_a_server(candidate), None, as_answer(engine))

    def finish(self, *, is_complete: bool) -> None:
        """Clear away the damaged files that this run has replaced, and the note that it is unfinished."""
        store = Store(self.store)
        with open_ledger(self.ledger) as ledger:
            has_gaps, damaged = ledger.has_failed_requests(), ledger.damaged_batches()
        if not has_gaps:
            remove_damaged(store, damaged, [each.key for each in self.generators.values() if each.adapter])
        if self.occasion and (is_complete or not has_gaps):
            self.occasion.close(store)

    def extent(self, candidate: str) -> Extent:
        """Of its whole group, so that a resumed run finds what was built and compiled for its start."""
        generators = [self.generators[name] for group in self.groups() if candidate in group for name in group]
        with open_ledger(self.ledger) as ledger:
            return with_adapters(ledger.extent([each.key for each in generators]), generators)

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
        for name, generator in self.generators.items():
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
    occasion = find_occasion(Store(store), spec, limit, fresh=fresh)
    by_benchmark: dict[str, dict[str, Any]] = {name: {} for name in spec.benchmarks}
    plan = Plan(spec, store, limit, scratch / "ledger.sqlite", {}, {}, by_benchmark, occasion, fresh)
    judgings: list[tuple[str, Judging]] = []
    samplers: dict[str, Sampler] = {}
    planners: dict[tuple[str, str], RowPlanner] = {}
    kits: dict[str, Kit] = {}
    with open_ledger(plan.ledger) as ledger:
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
                plan.available[name] = _add_samples(plan, name, records, samplers[name], ledger)
                _, first = next(ledger.samples(name))
                judgings += [(name, Judging(spec, name, judge, first)) for judge in benchmark.judges]
                kits |= {name: Kit(benchmark.tools)} if benchmark.tools else {}
        for name, candidate in plan.pairs():
            with within(_place(name, candidate)):
                planners[name, candidate] = _planner(plan, name, candidate, kits.get(name))
                planners[name, candidate].refuse_if_none_works(record for _, record in ledger.samples(name))
        _warn_of_doubtful_templates(plan, ledger)
        for name, resolved in resolve_generators(spec.candidates, describe, Store(store)).items():
            plan.generators[name] = resolved.on(occasion.name if occasion else None)
        for (name, candidate), planner in planners.items():
            if generator := plan.generators.get(candidate):
                with within(_place(name, candidate)):
                    plan.resolved[name][candidate] = planner.bind(generator)
                    planner.refuse_if_none_works(record for _, record in ledger.samples(name))
                if isinstance(planner, ToolPlanner):
                    plan.setups[planner.loop.setup.key] = planner.loop.setup
        _warn_of_unlike_protocols(plan)
        for name, judging in judgings:
            with within(f"benchmark {name!r}, judge {judging.judge.candidate!r}"):
                bound = judging.planner.bind(plan.generators[judging.judge.candidate])
                plan.resolved[name][f"judge of {judging.judge.metric_name}"] = bound
                plan.judgings.append(judging)
        _refuse_idle_chat_settings(plan)
        plan.tracings.extend(_tracings(plan))
        for name, sampler in samplers.items():
            with within(f"benchmark {name!r}"):
                _add_rows(plan, name, sampler, planners, ledger, route)
        _look_up(plan, ledger, plan.generators)
    return plan


def _planner(plan: Plan, name: str, candidate: str, kit: Kit | None) -> RowPlanner:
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


def _look_up(plan: Plan, ledger: Ledger, candidates: Collection[str]) -> None:
    generators = {name: plan.generators[name] for name in candidates}
    for key in {generator.key for generator in generators.values()}:
        for stored in read_new_answers(Store(plan.store), key, ledger):
            if plan.is_fresh:
                ledger.mark_stored(stored)
            else:
                ledger.add_answers(stored, fresh=False)
    for name, generator in generators.items():
        if generator.engine.trouble and ledger.count_unanswered(generator.key):
            raise InputError(f"candidate {name!r}: {generator.engine.trouble}")


def _tracings(plan: Plan) -> Iterator[Tracing]:
    if not plan.spec.drift:
        return
    if not any(plan.reference_on(name) for name, candidate in plan.pairs() if candidate != plan.spec.drift.reference):
        hint = suggest(plan.spec.drift.reference, plan.spec.candidates)
        raise InputError(f"drift: `reference` must be one of two or more candidates on a benchmark. {hint}")
    for candidate, generator in plan.generators.items():
        own = [name for name in plan.spec.benchmarks if plan.reference_on(name) and plan.settings(name, candidate)]
        own = [name for name in own if not plan.spec.benchmarks[name].tools]
        for name in own if own and can_trace(candidate, generator) else ():
            is_chat = bool(plan.resolved[name][candidate]["chat_template"])
            yield Tracing(name, plan.spec.drift.reference, candidate, generator, is_chat=is_chat)


def _place(benchmark: str, candidate: str) -> str:
    return f"benchmark {benchmark!r}, candidate {candidate!r}"


def _add_samples(plan: Plan, name: str, records: Iterable[Record], sampler: Sampler, ledger: Ledger) -> int:
    """Add the samples within the limit, and return how many records there are in all."""
    benchmark = plan.spec.benchmarks[name]
    limit = min(filter(None, (benchmark.limit, plan.limit)), default=float("inf"))
    for position, record in enumerate(records):
        if position < limit:
            _require_columns(record, group_by=benchmark.group_by, cluster=benchmark.cluster)
            identity = sampler.identity(record, position)
            earlier, first_place = ledger.count_identity(name, identity, record.place)
            if earlier and benchmark.id:
                raise InputError(f"{record.place}: the id {identity!r} is also at {first_place}. Make the ids unique.")
            ledger.add_sample(name, position, f"{identity}-{earlier}" if earlier else identity, record)
    return position + 1


def _require_columns(record: Record, **columns: str | None) -> None:
    for key, column in columns.items():
        if column and column not in record.fields:
            hint = field_hint(column, record.fields)
            raise InputError(f"{record.place}: `{key}`: there is no field {column!r}. {hint}")
    # Blanks would all count as one cluster.
    if (column := columns["cluster"]) and record.fields[column] in (None, ""):
        raise InputError(f"{record.place}: the cluster {column!r} is blank. Fill it in.")


def _warn_of_doubtful_templates(plan: Plan, ledger: Ledger) -> None:
    warnings = []
    for name, candidate in plan.pairs():
        _, first = next(ledger.samples(name))
        templates = plan.spec.benchmarks[name].model_dump(include={"prompt", "system", "description", "target"})
        templates["target"] = templates["target"] if isinstance(templates["target"], str) else None
        templates |= plan.spec.candidates[candidate].model_dump(include={"prompt", "system"}, exclude_none=True)
        with within(f"benchmark {name!r}"):
            warnings += [f"Benchmark {name!r}: {doubt}" for doubt in doubts_about(templates, first.fields)]
    for warning in dict.fromkeys(warnings):
        logger.warning(warning)


def _refuse_idle_chat_settings(plan: Plan) -> None:
    for name in [name for name in plan.generators if name not in plan.spec.judges]:
        given = plan.spec.candidates[name].model_dump(include=_CHAT_SETTINGS, exclude_defaults=True)
        if given and not any(each[name]["chat_template"] for each in plan.resolved.values() if name in each):
            raise InputError(f"candidate {name!r}: no chat template is applied to it, so remove {', '.join(given)}.")


def _add_rows(
    plan: Plan,
    name: str,
    sampler: Sampler,
    planners: dict[tuple[str, str], RowPlanner],
    ledger: Ledger,
    route: Route | None,
) -> None:
    candidates = plan.spec.candidates_of(plan.spec.benchmarks[name])
    for position, (sample_id, record) in enumerate(ledger.samples(name)):
        sample = sampler.sample(record, sample_id, position)
        for candidate in [route(record.fields)] if route else candidates:
            for repeat, (row, request) in enumerate(planners[name, candidate].plan(sample)):
                ledger.add_row(name, candidate, position, repeat, row)
                if request:
                    ledger.add_request(plan.generators[candidate].key, request)
