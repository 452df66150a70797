"""What a version's manifest says, and what of that its id hashes."""

from importlib.metadata import version as installed_version
from typing import Any

from prefect_evals.execution.build import build_keys
from prefect_evals.planning.plan import Plan
from prefect_evals.results.score import CandidateScorer
from prefect_evals.scoring.base import Scorer
from prefect_evals.scoring.labels import MacroF1
from prefect_evals.spec import PLACEMENT_KEYS, without_secrets
from prefect_evals.store.generations import steps_key, stored_adapter_check
from prefect_evals.store.store import FORMAT, Store
from prefect_evals.store.versions import Manifest
from prefect_evals.utils.json_text import JsonObject, digest

# Where things lay, and how much ran at once, are recorded but are no part of a result.
_CANDIDATE_CIRCUMSTANCES = {"model", "revision", "adapter", "tokenizer", "engine", "generation", *PLACEMENT_KEYS}
_BENCHMARK_CIRCUMSTANCES: dict[str, Any] = {
    **dict.fromkeys(("data", "encoding", "sheet", "limit", "generation", "include_path"), True),
    "shots": {"data", "encoding", "sheet"},
    "tools": {"folder", "system_file", "concurrency", "expected_in"},
    "scorers": {"__all__": {"folder": True, "of": {"folder"}}},
}


def adapter_reports(plan: Plan) -> list[dict[str, Any]]:
    store = Store(plan.store)
    return [
        {"candidate": name, "digest": adapter.digest, "commit": adapter.files.commit, "merged": adapter.merge}
        | {"probe": stored_adapter_check(store, generator.fingerprint)}
        for name, generator in plan.models.items()
        if (adapter := generator.adapter)
    ]


def keys_used(plan: Plan) -> dict[str, list[str]]:
    generators = {generator.fingerprint for generator in plan.models.values()}
    builds = {key for name, *_ in plan.groups() for key in build_keys(plan.models[name], plan.workload(name))}
    steps = {steps_key(key) for key in generators if plan.tool_configs}
    return {"generators": sorted(generators | steps), "builds": sorted(builds)}


def manifest_of(plan: Plan, candidate_scorers: list[CandidateScorer], rows_digest: str) -> Manifest:
    resolved = _resolved(plan)
    counts = [each.tally.counts() for each in candidate_scorers]
    return {
        "format": FORMAT,
        "name": plan.spec.name,
        "version": digest(resolved, rows_digest)[:12],
        # Judged for each candidate on each benchmark, so that many good rows cannot hide one that mostly failed.
        "complete": all(plan.tolerates(each["benchmark"], each["failed"], each["expected"]) for each in counts),
        "metrics": [metric for each in candidate_scorers for metric in each.tally.metrics()],
        "groups": [metric for each in candidate_scorers for metric in each.groups()],
        "drift": [each.drift.entry() for each in candidate_scorers if each.drift],
        "rows": counts,
        "adapters": adapter_reports(plan),
        "resolved": resolved,
        "uses": keys_used(plan),
        "scorer_sources": {
            benchmark: sources
            for benchmark, loaded in plan.benchmarks.items()
            if (sources := {scorer.metric_name: scorer.source for scorer in loaded.scorers if scorer.source})
        },
        "spec": without_secrets(plan.spec.model_dump(mode="json", exclude_none=True)),
        "commits": {name: generator.model.commit for name, generator in plan.models.items()},
        "prefect_evals": installed_version("prefect-evals"),
    }


def _resolved(plan: Plan) -> dict[str, Any]:
    """The spec with content in place of names. Unset keys stay out, so that a new key changes no version's id."""
    spec = plan.spec
    candidates = {
        name: candidate.model_dump(mode="json", exclude=_CANDIDATE_CIRCUMSTANCES, exclude_defaults=True)
        for name, candidate in spec.candidates.items()
    }
    for name, generator in plan.models.items():
        candidates[name] |= generator.identity
        candidates[name] |= {"context": generator.model.context, "date": spec.candidates[name].date.isoformat()}
    benchmarks = {
        name: benchmark.model_dump(mode="json", exclude=_BENCHMARK_CIRCUMSTANCES, exclude_none=True)
        | {"available": plan.benchmarks[name].available, "candidates": _setups(plan, name)}
        | ({"use": tasks.identity} if (tasks := plan.benchmarks[name].lm_eval) else {})
        | _code_of(plan.benchmarks[name].scorers)
        # Earlier releases gave these rows other scores by group, so this must be another version than theirs.
        | ({"by_label": True} if benchmark.group_by and MacroF1 in map(type, plan.benchmarks[name].scorers) else {})
        for name, benchmark in spec.benchmarks.items()
    }
    return spec.model_dump(include={"name", "seed", "max_failed", "drift"}, exclude_none=True) | {
        "candidates": candidates,
        "benchmarks": benchmarks,
    }


def _setups(plan: Plan, benchmark: str) -> dict[str, JsonObject]:
    setups = {candidate: setup for (name, candidate), setup in plan.setups.items() if name == benchmark}
    judges = (judge for judge in plan.judges if judge.template.benchmark == benchmark)
    setups |= {f"judge of {judge.template.judge.metric_name}": judge.setup for judge in judges}
    return {name: setup.for_the_manifest() for name, setup in setups.items()}


def _code_of(scorers: list[Scorer]) -> dict[str, Any]:
    digests = {each.metric_name: each.code for each in scorers if each.code}
    return {"scorer_code": digests} if digests else {}
