"""What a run of a spec would do, found without loading an engine or writing to the store."""

import functools
from collections.abc import Sequence
from typing import Any, TypedDict

from prefect_evals.planning.engine_cache import last_known
from prefect_evals.planning.make_plan import make_plan
from prefect_evals.planning.plan import Plan, scratch_folder
from prefect_evals.planning.run_db import RunDB, open_run_db
from prefect_evals.planning.run_records import RequestCounts
from prefect_evals.results.compare.gate_checks import rules_of
from prefect_evals.results.compare.gate_warnings import gate_warnings
from prefect_evals.results.rescore import start_rescoring
from prefect_evals.results.text.scores import rows_of
from prefect_evals.results.text.tables import as_plain_text
from prefect_evals.spec import Spec
from prefect_evals.store.store import Store
from prefect_evals.utils.time_limits import time_limit


class PoolStatus(TypedDict):
    pool: str
    queue: str | None
    exists: bool | None
    """Unknown, like the workers, when no server was asked."""
    live_workers: int | None
    problem: str | None
    """What would keep a lane from starting now, with the way out."""


def unasked_pools(spec: Spec, why: str) -> list[PoolStatus]:
    named = dict.fromkeys((candidate.pool, candidate.queue) for candidate in spec.candidates.values())
    return [
        PoolStatus(pool=pool, queue=queue, exists=None, live_workers=None, problem=why) for pool, queue in named if pool
    ]


def preview(spec: Spec, store: str, limit: int | None, pools: Sequence[PoolStatus]) -> dict[str, Any]:
    with scratch_folder() as scratch, time_limit(spec.scorer_timeout):
        plan = make_plan(spec, store, limit, scratch, describe=functools.partial(last_known, Store(store)))
        rules = rules_of(plan)
        warnings = gate_warnings(plan, rules) if rules else []
        if plan.has_second_pass:
            start_rescoring(plan, rules)
            plan.add_second_pass()
        with open_run_db(plan.run_db) as run_db:
            rows = [_pair(plan, run_db, benchmark, candidate) for benchmark, candidate in plan.spec.pairs()]
            complete = all(plan.tolerates(pair["benchmark"], pair["fail"], pair["expected"]) for pair in rows)
            requests = _forecast(run_db.request_counts()) | {"fail": sum(pair["fail"] for pair in rows)}
            more = {
                "judges": sorted(spec.judges),
                "drift": bool(plan.drift),
                "warnings": warnings,
                "pools": pools,
            }
            forecast = {"name": spec.name, "can_complete": complete, "requests": requests, "rows": rows}
            return forecast | {key: value for key, value in more.items() if value}


def _forecast(counts: RequestCounts) -> dict[str, int]:
    return {"generate": counts["missing"], "reuse": counts["reused"], "fail": counts["failed"]}


def _pair(plan: Plan, run_db: RunDB, benchmark: str, candidate: str) -> dict[str, Any]:
    expected, example, first_error = 0, None, None
    for unscored in run_db.rows(benchmark, candidate):
        expected += 1
        first_error = first_error or unscored.row.error
        example = example or (None if unscored.row.error else unscored)
    resolved = plan.models.get(candidate)
    return {
        "benchmark": benchmark,
        "candidate": candidate,
        "engine": resolved.engine.options.name if resolved else None,
        "expected": expected,
        "available": plan.benchmarks[benchmark].available,
        "repeats": plan.repeats(benchmark, candidate),
        **_forecast(run_db.request_counts(benchmark, candidate)),
        "first_error": first_error,
        "prompt": example.row.prompt if example else None,
        "target": example.row.target if example else None,
        "choices": "\n".join(example.expected.choices) or None if example else None,
    }


def preview_as_text(forecast: dict[str, Any]) -> str:
    lines, shown = [], set()
    table = [["benchmark", "candidate", "engine", "rows", "generate", "reuse", "fail"]]
    for pair in forecast["rows"]:
        names = [pair["benchmark"], pair["candidate"]]
        for part in ("prompt", "choices", "target", "first_error"):
            # Twenty checkpoints would show one prompt twenty times.
            if pair[part] is not None and (pair["benchmark"], part, pair[part]) not in shown:
                shown.add((pair["benchmark"], part, pair[part]))
                lines += [f"--- {', '.join(names)}: {part.replace('_', ' ')} ---", pair[part]]
        counts = [str(pair[key]) for key in ("generate", "reuse", "fail")]
        table.append([*names, pair["engine"] or "-", rows_of(pair), *counts])
    total = "A run would generate {generate}, reuse {reuse} and fail {fail}.".format(**forecast["requests"])
    if "judges" in forecast:
        total += " That counts a judge's calls only for the answers that exist already."
    if "drift" in forecast:
        total += (
            " Drift adds a request for each candidate and answer of the reference, counted where that exists already."
        )
    if not forecast["can_complete"]:
        total += " It would be incomplete: mend the failing rows, or raise `max_failed`."
    pools = map(_pool_as_text, forecast.get("pools", ()))
    return "\n".join([*lines, "", as_plain_text(table), "", total, *pools, *forecast.get("warnings", ())])


def _pool_as_text(status: PoolStatus) -> str:
    name, live = f"The pool {status['pool']!r}", status["live_workers"]
    if not status["exists"]:
        return f"{name} {'was not checked' if status['exists'] is None else 'does not exist'}. {status['problem']}"
    workers = "" if live is None else f", and has {live or 'no'} live worker{'s' * (live > 1)}"
    return f"{name} exists{workers}. {status['problem'] or ''}".strip()
