"""What a run of a spec would do, found without loading an engine or writing to the store."""

import functools
import logging
from typing import NotRequired, TypedDict

from prefect_evals.pipeline.image_forecast import ImageTokenCounter
from prefect_evals.pipeline.judge_forecast import JudgeForecast, evaluated_judges, forecast_judge, judge_as_text
from prefect_evals.planning.engine_cache import last_known
from prefect_evals.planning.make_plan import make_plan
from prefect_evals.planning.plan import Plan, scratch_folder
from prefect_evals.planning.run_db import RunDB, open_run_db
from prefect_evals.planning.usage import CostForecast, forecast_costs
from prefect_evals.results.gate.rules import rules_of
from prefect_evals.results.gate.warnings import gate_warnings
from prefect_evals.results.rescore import add_second_pass, start_rescoring
from prefect_evals.results.stopping.select import race_of
from prefect_evals.results.text.costs import forecast_lines
from prefect_evals.results.text.left_out import left_out_notices
from prefect_evals.results.text.tables import as_plain_text, without_idle_columns
from prefect_evals.sandbox.sandbox import SHARED
from prefect_evals.spec import Spec
from prefect_evals.store.documents import LeftOut
from prefect_evals.store.store import Store
from prefect_evals.utils.time_limits import time_limit
from prefect_evals.utils.workers import Workers

logger = logging.getLogger(__name__)


class PoolStatus(TypedDict):
    pool: str
    queue: str | None
    exists: bool | None
    """Unknown, like the workers, when no server was asked."""
    live_workers: int | None
    problem: str | None
    """What would keep a lane from starting now, with the way out."""


class RequestForecast(TypedDict):
    generate: int
    reuse: int
    fail: int


class PairForecast(RequestForecast):
    """One candidate on one benchmark. Its prompt, target and choices are of its first row that does not fail."""

    benchmark: str
    candidate: str
    engine: str | None
    expected: int
    available: int
    repeats: int
    first_error: str | None
    prompt: str | None
    target: str | None
    choices: str | None
    images: NotRequired[list[str]]
    """Those of that row."""
    image_tokens: NotRequired[list[int]]
    """The fewest and the most that one of the benchmark's images takes."""


class Forecast(TypedDict):
    """What `check` returns. An optional key is left out where it would be empty or false."""

    name: str
    can_complete: bool
    requests: RequestForecast
    rows: list[PairForecast]
    judges: NotRequired[list[str]]
    judge_calls: NotRequired[list[JudgeForecast]]
    cost: NotRequired[list[CostForecast]]
    left_out: NotRequired[list[LeftOut]]
    drift: NotRequired[bool]
    may_stop_early: NotRequired[bool]
    warnings: NotRequired[list[str]]
    pools: NotRequired[list[PoolStatus]]


def unasked_pools(spec: Spec, why: str) -> list[PoolStatus]:
    named = dict.fromkeys((candidate.pool, candidate.queue) for candidate in spec.candidates.values())
    return [
        PoolStatus(pool=pool, queue=queue, exists=None, live_workers=None, problem=why) for pool, queue in named if pool
    ]


def preview(spec: Spec, store: str, limit: int | None, pools: list[PoolStatus]) -> Forecast:
    with scratch_folder() as scratch, time_limit(spec.scorer_timeout), Workers() as workers, SHARED.in_use():
        describe = functools.partial(last_known, Store(store))
        plan = make_plan(spec, store, limit, scratch, describe=describe, executor=workers)
        rules = rules_of(plan)
        race_of(plan)
        warnings = [*evaluated_judges(plan.spec), *gate_warnings(plan, rules)]
        if plan.has_second_pass:
            add_second_pass(plan, start_rescoring(plan, rules))
            plan.add_kl_requests()
        with open_run_db(plan.run_db) as run_db:
            rows = [_pair(plan, run_db, benchmark, candidate) for benchmark, candidate in plan.spec.pairs()]
            counts = run_db.request_counts()
            judge_calls = [forecast_judge(plan, run_db, judge) for judge in plan.judges]
            costs = forecast_costs(plan, run_db)
    local = (resolved for name, resolved in plan.models.items() if not plan.spec.candidates[name].place)
    for advice in filter(None, dict.fromkeys(resolved.engine.options.advice() for resolved in local)):
        logger.info(advice)
    counter = ImageTokenCounter(plan)
    for pair in rows:
        if tokens := counter.fewest_and_most(pair["benchmark"], pair["candidate"]):
            pair["image_tokens"] = tokens
            if tokens[1] >= (context := plan.models[pair["candidate"]].model.context or 0):
                warnings.append(
                    f"{pair['benchmark']}: an image alone fills {pair['candidate']}'s context of {context}."
                )
    failing = sum(pair["fail"] for pair in rows)
    forecast = Forecast(
        name=spec.name,
        can_complete=all(plan.tolerates(pair["benchmark"], pair["fail"], pair["expected"]) for pair in rows),
        requests=RequestForecast(generate=counts["missing"], reuse=counts["reused"], fail=failing),
        rows=rows,
    )
    if spec.judges:
        forecast["judges"] = sorted(spec.judges)
        forecast["judge_calls"] = judge_calls
    if costs:
        forecast["cost"] = costs
    if left_out := [loaded.left_out for loaded in plan.benchmarks.values() if loaded.left_out]:
        forecast["left_out"] = left_out
    if plan.drift:
        forecast["drift"] = True
    if spec.may_stop_early:
        forecast["may_stop_early"] = True
    if warnings:
        forecast["warnings"] = warnings
    if pools:
        forecast["pools"] = pools
    return forecast


def _pair(plan: Plan, run_db: RunDB, benchmark: str, candidate: str) -> PairForecast:
    expected = 0
    example = first_error = None
    for unscored in run_db.rows(benchmark, candidate):
        expected += 1
        first_error = first_error or unscored.row.error
        example = example or (None if unscored.row.error else unscored)
    resolved = plan.models.get(candidate)
    counts = run_db.request_counts(benchmark, candidate)
    choices = "\n".join(example.expected.choices) if example else None
    forecast = PairForecast(
        benchmark=benchmark,
        candidate=candidate,
        engine=resolved.engine.options.name if resolved else None,
        expected=expected,
        available=plan.benchmarks[benchmark].available,
        repeats=plan.repeats(benchmark, candidate),
        generate=counts["missing"],
        reuse=counts["reused"],
        fail=counts["failed"],
        first_error=first_error,
        prompt=example.row.prompt if example else None,
        target=example.row.target if example else None,
        choices=choices or None,
    )
    if example and example.row.media:
        forecast["images"] = example.row.media
    return forecast


def preview_as_text(forecast: Forecast) -> str:
    lines = []
    shown = set()
    table = [["benchmark", "candidate", "engine", "rows", "generate", "reuse", "unusable"]]
    for pair in forecast["rows"]:
        names = [pair["benchmark"], pair["candidate"]]
        for part in ("prompt", "choices", "target", "first_error"):
            # Twenty checkpoints would show one prompt twenty times.
            text = pair[part]
            if text is not None and (pair["benchmark"], part, text) not in shown:
                shown.add((pair["benchmark"], part, text))
                lines += [f"--- {', '.join(names)}: {part.replace('_', ' ')} ---", text]
        rows = f"{pair['expected']} of {pair['available'] * pair['repeats']}"
        counts = [str(pair[key]) for key in ("generate", "reuse", "fail")]
        table.append([*names, pair["engine"] or "-", rows, *counts])
    judges = forecast.get("judge_calls", [])
    for judge in judges:
        if judge["prompt"]:
            lines += [f"--- {judge['benchmark']}, {judge['metric']}: the judge's prompt ---", judge["prompt"]]
    total = "A run would generate {generate} and reuse {reuse}.".format(**forecast["requests"])
    if unusable := forecast["requests"]["fail"]:
        total += f" It would skip {unusable} as unusable."
    if "judges" in forecast:
        total += " That counts a judge's calls only for the answers that exist already."
    if "drift" in forecast:
        total += (
            " Drift adds a request for each candidate and answer of the reference, counted where that exists already."
        )
    if "may_stop_early" in forecast:
        total += " It may stop early, and then needs fewer."
    if not forecast["can_complete"]:
        total += " It would be incomplete: fix the unusable records, or raise `max_failed`."
    total = "\n".join(
        [total, *left_out_notices(forecast.get("left_out", [])), *forecast_lines(forecast.get("cost", []))]
    )
    total = "\n".join([total, *_image_lines(forecast["rows"]), *map(judge_as_text, judges)])
    pools = map(_pool_as_text, forecast.get("pools", ()))
    table = without_idle_columns(table, ["unusable"])
    return "\n".join([*lines, "", as_plain_text(table), "", total, *pools, *forecast.get("warnings", ())])


def _image_lines(pairs: list[PairForecast]) -> list[str]:
    candidates: dict[tuple[str, str], list[str]] = {}
    for pair in pairs:
        if tokens := pair.get("image_tokens"):
            amount = " to ".join(f"{count:,}" for count in dict.fromkeys(tokens))
            candidates.setdefault((pair["benchmark"], amount), []).append(pair["candidate"])
    return [
        f"In {benchmark}, an image takes {amount} tokens on {', '.join(names)}."
        for (benchmark, amount), names in candidates.items()
    ]


def _pool_as_text(status: PoolStatus) -> str:
    name = f"The pool {status['pool']!r}"
    live = status["live_workers"]
    if not status["exists"]:
        return f"{name} {'was not checked' if status['exists'] is None else 'does not exist'}. {status['problem']}"
    workers = "" if live is None else f", and has {live or 'no'} live worker{'s' if live > 1 else ''}"
    return f"{name} exists{workers}. {status['problem'] or ''}".strip()
