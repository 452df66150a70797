"""Score a finished plan's rows, publish them as a version, and record the run."""

import datetime
import hashlib
import json
import socket
from importlib.metadata import version as installed_version
from typing import Any

from prefect_evals.builds.building import build_keys
from prefect_evals.comparing.rules import Rules
from prefect_evals.jsontext import digest
from prefect_evals.lanes.timing import PHASES
from prefect_evals.planning.ledger import open_ledger
from prefect_evals.planning.planner import Plan
from prefect_evals.publishing.concluding import conclude
from prefect_evals.publishing.marking import Marking
from prefect_evals.scoring.base import Scorer
from prefect_evals.spec import PLACEMENT_KEYS, without_secrets
from prefect_evals.store.generations import steps_key, stored_probe
from prefect_evals.store.runs import record_run
from prefect_evals.store.store import FORMAT, Store
from prefect_evals.store.versions import Manifest, read_manifest, row_schema, store_version, summarise, write_row_files
from prefect_evals.wording.scores import dataset_card

Summary = dict[str, Any]

# Where things lay, and how much ran at once, are recorded but are no part of a result.
_CANDIDATE_CIRCUMSTANCES = {"model", "revision", "adapter", "tokenizer", "engine", "generation", *PLACEMENT_KEYS}
_BENCHMARK_CIRCUMSTANCES: dict[str, Any] = {
    **dict.fromkeys(("data", "encoding", "sheet", "limit", "generation", "include_path"), True),
    "shots": {"data", "encoding", "sheet"},
    "tools": {"folder", "system_file", "concurrency", "expected_in"},
    "scorers": {"__all__": {"folder": True, "of": {"folder"}}},
}


def publish(
    plan: Plan, rules: Rules | None, started: datetime.datetime, timing: list[dict[str, Any]], flow_run_id: str | None
) -> Summary:
    store = Store(plan.store)
    markings = [Marking(plan, *pair) for pair in plan.pairs()]
    metrics = dict.fromkeys(scorer.metric_name for scorers in plan.scorers.values() for scorer in scorers)
    rows_hash = hashlib.sha256()

    def hashed(row: dict[str, Any]) -> dict[str, Any]:
        # Nulls stay out, so that a new column changes no version's id.
        rows_hash.update(
            json.dumps({column: value for column, value in row.items() if value is not None}, sort_keys=True).encode()
        )
        return row

    with open_ledger(plan.ledger) as ledger:
        rows = (hashed(row) for marking in markings for row in marking.rows(ledger))
        files = write_row_files(rows, row_schema(list(metrics)), plan.ledger.parent)
        requests = ledger.request_counts()
    manifest = _manifest(plan, markings, rows_hash.hexdigest())
    # A scorer can fail a row too.
    requests["failed"] = sum(counts["failed"] for counts in manifest["rows"])
    is_new = store_version(store, manifest, dataset_card(manifest), files)
    manifest = read_manifest(store, manifest["name"], manifest["version"]) | manifest
    outcome = {"timing": timing, "generators": {name: each.key for name, each in plan.generators.items()}}
    conclusion = conclude(store, manifest, rules, plan.limit, outcome)
    finished = datetime.datetime.now(datetime.UTC)
    seconds = {phase: sum((lane["seconds"][phase] for lane in timing), 0.0) for phase in PHASES}
    seconds["total"] = (finished - started).total_seconds()
    summary = summarise(store, manifest) | {
        "new_version": is_new,
        "limit": plan.limit,
        "requests": {key: requests[key] for key in ("generated", "reused", "failed")},
        "seconds": {phase: round(value, 3) for phase, value in seconds.items()},
        "timing": timing,
        **conclusion,
    }
    circumstances = {
        "started": started.isoformat(timespec="microseconds"),
        "finished": finished.isoformat(timespec="microseconds"),
        "host": socket.gethostname(),
        "flow_run_id": flow_run_id,
        "generators": outcome["generators"],
    }
    record_run(store, summary | circumstances | {key: manifest[key] for key in ("spec", "commits")})
    return summary


def adapter_reports(plan: Plan) -> list[dict[str, Any]]:
    store = Store(plan.store)
    return [
        {"candidate": name, "digest": adapter.digest, "commit": adapter.files.commit, "merged": adapter.merge}
        | {"probe": stored_probe(store, generator.key)}
        for name, generator in plan.generators.items()
        if (adapter := generator.adapter)
    ]


def _manifest(plan: Plan, markings: list[Marking], rows_digest: str) -> Manifest:
    resolved = _resolved(plan)
    generators = {generator.key for generator in plan.generators.values()}
    counts = [each.tally.counts() for each in markings]
    return {
        "format": FORMAT,
        "name": plan.spec.name,
        "version": digest(resolved, rows_digest)[:12],
        # Judged for each candidate on each benchmark, so that many good rows cannot hide one that mostly failed.
        "complete": all(plan.spec.tolerates(each["failed"], each["expected"]) for each in counts),
        "metrics": [metric for each in markings for metric in each.tally.metrics()],
        "groups": [metric for each in markings for metric in each.groups()],
        "drift": [each.drift.entry() for each in markings if each.drift],
        "rows": counts,
        "adapters": adapter_reports(plan),
        "resolved": resolved,
        "uses": {
            "generators": sorted(generators | {steps_key(key) for key in generators if plan.setups}),
            "builds": sorted(
                {key for name, *_ in plan.groups() for key in build_keys(plan.generators[name], plan.extent(name))}
            ),
        },
        "spec": without_secrets(plan.spec.model_dump(mode="json", exclude_none=True)),
        "commits": {name: generator.model.commit for name, generator in plan.generators.items()},
        "prefect_evals": installed_version("prefect-evals"),
    }


def _resolved(plan: Plan) -> dict[str, Any]:
    """The spec with content in place of names. Unset keys stay out, so that a new key changes no version's id."""
    spec = plan.spec
    candidates = {
        name: candidate.model_dump(mode="json", exclude=_CANDIDATE_CIRCUMSTANCES, exclude_defaults=True)
        for name, candidate in spec.candidates.items()
    }
    for name, generator in plan.generators.items():
        candidates[name] |= generator.identity
        candidates[name] |= {"context": generator.model.context, "date": spec.candidates[name].date.isoformat()}
    benchmarks = {
        name: benchmark.model_dump(mode="json", exclude=_BENCHMARK_CIRCUMSTANCES, exclude_none=True)
        | {"available": plan.available[name], "candidates": plan.resolved[name]}
        | ({"use": plan.tasks[name].identity} if name in plan.tasks else {})
        | _code_of(plan.scorers[name])
        for name, benchmark in spec.benchmarks.items()
    }
    return spec.model_dump(include={"name", "seed", "max_failed", "drift"}, exclude_none=True) | {
        "candidates": candidates,
        "benchmarks": benchmarks,
    }


def _code_of(scorers: list[Scorer]) -> dict[str, Any]:
    digests = {each.metric_name: each.code for each in scorers if each.code}
    return {"scorer_code": digests} if digests else {}
