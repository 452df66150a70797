"""Plan a run, step by step. Whatever is wrong with the input shows here, before any engine loads."""

import logging
from collections.abc import Mapping
from pathlib import Path

from prefect_evals.dataset.commits import noting_commits
from prefect_evals.dataset.prompts.lint import template_warnings
from prefect_evals.dataset.readers import Fields
from prefect_evals.errors import InputError, within
from prefect_evals.media.spool import Spool
from prefect_evals.planning.adapter_globs import expand_adapter_globs
from prefect_evals.planning.cache_scope import find_cache_scope
from prefect_evals.planning.delimiters import warn_of_other_delimiters, with_delimiters
from prefect_evals.planning.drift import plan_drift
from prefect_evals.planning.engine_cache import Describe
from prefect_evals.planning.functions import FunctionPlanner
from prefect_evals.planning.joined import JoinedPlanner
from prefect_evals.planning.judge import JudgeRequests, JudgeTemplate, check_labels
from prefect_evals.planning.lm_eval.planner import TaskPlanner
from prefect_evals.planning.plan import RUN_DB, Plan
from prefect_evals.planning.resolve import ResolvedModel, resolve_models
from prefect_evals.planning.rows import PromptSetup, RowPlanner
from prefect_evals.planning.run_db import RunDB, open_run_db
from prefect_evals.planning.run_records import Route
from prefect_evals.planning.samples import LoadedBenchmark, load_samples, make_samplers
from prefect_evals.planning.scorers import resolve_scorers
from prefect_evals.planning.sight import sight_wanted
from prefect_evals.planning.waves import Planners, Waves
from prefect_evals.spec import Spec
from prefect_evals.store.store import Store
from prefect_evals.tools.loop.definitions import ToolDefinitions
from prefect_evals.tools.loop.planner import ToolPlanner, warn_of_unlike_protocols
from prefect_evals.tools.loop.turns_planner import TurnsPlanner
from prefect_evals.utils.batches import Executor

logger = logging.getLogger(__name__)

_CHAT_SETTINGS = {"chat_template", "template_args", "date", "fold_system"}


def make_plan(
    spec: Spec,
    store: str,
    limit: int | None,
    scratch: Path,
    *,
    describe: Describe | None = None,
    executor: Executor | None = None,
) -> Plan:
    """With all its rows and requests."""
    waves = start_plan(spec, store, limit, scratch, describe=describe, executor=executor)
    waves.advance()
    return waves.plan


def start_plan(
    spec: Spec,
    store: str,
    limit: int | None,
    scratch: Path,
    *,
    fresh: bool = False,
    route: Route | None = None,
    describe: Describe | None = None,
    executor: Executor | None = None,
) -> Waves:
    """Read the samples and check the spec on them. The rows and requests are yet to be made."""
    spec = resolve_scorers(expand_adapter_globs(spec))
    cache_scope = find_cache_scope(Store(store), spec, limit, fresh=fresh)
    run_db_path = scratch / RUN_DB
    with open_run_db(run_db_path) as run_db:
        # These need no model, so that a mistake in the data or a template shows before any download.
        with noting_commits() as data_commits:
            spool = Spool(scratch, Store(store).has)
            samplers = make_samplers(spec, spool)
            benchmarks = load_samples(spec, samplers, limit, run_db)
        spec = spec.model_copy(update={"benchmarks": {name: loaded.definition for name, loaded in benchmarks.items()}})
        judge_templates = _check_judges(spec, run_db)
        planners = _check_templates(spec, benchmarks, run_db)

        scope_name = cache_scope.name if cache_scope else None
        models = resolve_models(spec.candidates, describe, Store(store), scope_name, sight_wanted(spec))
        spec = _with_models_delimiters(spec, models)
        setups = _bind_models(spec, planners, models, run_db)
        judges = [JudgeRequests.of(spec, template, models) for template in judge_templates]
        drift = plan_drift(spec, models, setups)
    plan = Plan(
        spec=spec,
        store=store,
        limit=limit,
        is_fresh=fresh,
        run_db=run_db_path,
        new_media=spool.folder,
        cache_scope=cache_scope,
        benchmarks=benchmarks,
        data_commits=data_commits,
        models=models,
        setups=setups,
        conversation_configs={
            planner.loop.config.key: planner.loop.config
            for planner in planners.values()
            if isinstance(planner, ToolPlanner | TurnsPlanner)
        },
        judges=judges,
        drift=drift,
    )
    return Waves(plan, samplers, planners, executor, route)


def _check_judges(spec: Spec, run_db: RunDB) -> list[JudgeTemplate]:
    templates = []
    for name, benchmark in spec.benchmarks.items():
        with within(f"benchmark {name!r}"):
            templates += [JudgeTemplate(spec, name, judge, next(run_db.records(name))) for judge in benchmark.judges]
            for judge in benchmark.judges:
                for candidate in judge.labels or ():
                    check_labels(spec, benchmark, judge, candidate, run_db.records(name))
    return templates


def _check_templates(spec: Spec, benchmarks: Mapping[str, LoadedBenchmark], run_db: RunDB) -> Planners:
    """Return a planner for each benchmark and candidate, once it has worked on some record."""
    planners, warnings = {}, []
    for name, loaded in benchmarks.items():
        benchmark = loaded.definition
        with within(f"benchmark {name!r}"):
            tools = ToolDefinitions(benchmark.tools) if benchmark.tools else None
        for candidate in spec.candidates_of(benchmark):
            with within(_place(name, candidate)):
                planners[name, candidate] = _planner(spec, loaded, tools, candidate)
                planners[name, candidate].prepare_scorers()
                try:
                    planners[name, candidate].refuse_if_none_works(run_db.records(name))
                except InputError as error:
                    if advice := _advice_for_a_judge(spec, name, candidate):
                        raise InputError(f"{str(error).removesuffix('.')}. {advice}") from None
                    raise
            with within(f"benchmark {name!r}"):
                warnings += _lint_templates(spec, name, candidate, next(run_db.records(name)).fields)
    for warning in dict.fromkeys(warnings):
        logger.warning(warning)
    return planners


def _advice_for_a_judge(spec: Spec, benchmark: str, candidate: str) -> str:
    others = [name for name in spec.candidates if name not in spec.judges]
    if candidate not in spec.judges or not others or spec.benchmarks[benchmark].candidates is not None:
        return ""
    return f"To have it only judge, give the benchmark `candidates: [{', '.join(others)}]`."


def _planner(spec: Spec, loaded: LoadedBenchmark, tools: ToolDefinitions | None, candidate: str) -> RowPlanner:
    own = spec.candidates[candidate]
    if own.function or own.data:
        return (FunctionPlanner if own.function else JoinedPlanner)(loaded.definition, own, spec.seed)
    if loaded.lm_eval:
        return TaskPlanner(loaded.lm_eval, spec.candidates[candidate], spec.seed)
    if tools:
        return ToolPlanner(tools, loaded.definition, spec.candidates[candidate], spec.seed)
    if loaded.definition.turns:
        return TurnsPlanner(loaded.definition, spec.candidates[candidate], spec.seed)
    return RowPlanner(loaded.definition, spec.candidates[candidate], spec.seed)


def _lint_templates(spec: Spec, benchmark: str, candidate: str, fields: Fields) -> list[str]:
    templates = spec.benchmarks[benchmark].model_dump(include={"prompt", "system", "description", "target"})
    templates["target"] = templates["target"] if isinstance(templates["target"], str) else None
    templates |= spec.candidates[candidate].model_dump(include={"prompt", "system"}, exclude_none=True)
    return [f"Benchmark {benchmark!r}: {warning}" for warning in template_warnings(templates, fields)]


def _with_models_delimiters(spec: Spec, models: Mapping[str, ResolvedModel]) -> Spec:
    """Scoring reads them from the spec, and the manifest keeps them for when this version is a baseline."""
    candidates = dict(spec.candidates)
    for name, resolved in models.items():
        candidates[name] = with_delimiters(candidates[name], resolved.model.tokenizer)
        warn_of_other_delimiters(name, candidates[name], resolved.model.tokenizer)
    return spec.model_copy(update={"candidates": candidates})


def _bind_models(
    spec: Spec, planners: Planners, models: Mapping[str, ResolvedModel], run_db: RunDB
) -> dict[tuple[str, str], PromptSetup]:
    """Give each planner its model, and return how it will be prompted. A column has no model."""
    setups = {}
    for (benchmark, candidate), planner in planners.items():
        if candidate in models:
            with within(_place(benchmark, candidate)):
                setups[benchmark, candidate] = planner.bind(models[candidate])
                planner.refuse_if_none_works(run_db.records(benchmark))
    warn_of_unlike_protocols(setups)
    with_chat_template = {candidate for (_, candidate), setup in setups.items() if setup.chat_template}
    for name in models:
        given = spec.candidates[name].model_dump(include=_CHAT_SETTINGS, exclude_defaults=True)
        if given and name not in with_chat_template | spec.judges:
            raise InputError(f"candidate {name!r}: no chat template is applied to it, so remove {', '.join(given)}.")
    return setups


def _place(benchmark: str, candidate: str) -> str:
    return f"benchmark {benchmark!r}, candidate {candidate!r}"
