"""What a version's manifest says, and what of that its id hashes."""

from importlib.metadata import version as installed_version

import numpy as np

from prefect_evals.execution.build import build_keys
from prefect_evals.planning.plan import Plan
from prefect_evals.results.compare.suite import suite_of
from prefect_evals.results.draft import Draft, Extent
from prefect_evals.results.programs import programs_keys
from prefect_evals.scoring.labels import MacroF1
from prefect_evals.spec import PLACEMENT_KEYS, without_secrets
from prefect_evals.spec.schema import CALLING_KEYS
from prefect_evals.store.documents import AdapterReport, KeysUsed, Manifest, SpecDump, StoppedPair
from prefect_evals.store.generations import steps_key, stored_adapter_check
from prefect_evals.store.store import FORMAT, Store
from prefect_evals.utils.json_text import JsonObject, digest

# Where things lay, and how much ran at once, are recorded but are no part of a result.
_CANDIDATE_CIRCUMSTANCES = {
    *("model", "revision", "adapter", "tokenizer", "engine", "generation", "data", "price"),
    *CALLING_KEYS,
    *PLACEMENT_KEYS,
}
_SCORER_CIRCUMSTANCES = dict.fromkeys(("folder", "function", "concurrency", "model", "revision"), True)
_BENCHMARK_CIRCUMSTANCES: SpecDump = {
    **dict.fromkeys(("data", "encoding", "sheet", "limit", "generation", "include_path"), True),
    **dict.fromkeys(("image_folder", "image_hosts"), True),
    "shots": {"data", "encoding", "sheet"},
    "tools": {"folder", "system_file", "concurrency", "expected_in"},
    "scorers": {"__all__": {**_SCORER_CIRCUMSTANCES, "of": _SCORER_CIRCUMSTANCES}},
}


def adapter_reports(plan: Plan) -> list[AdapterReport]:
    store = Store(plan.store)
    return [
        AdapterReport(
            candidate=name,
            digest=resolved.adapter.digest,
            commit=resolved.adapter.files.commit,
            merged=resolved.adapter.merge,
            probe=stored_adapter_check(store, resolved.fingerprint),
        )
        for name, resolved in plan.models.items()
        if resolved.adapter
    ]


def keys_used(plan: Plan) -> KeysUsed:
    fingerprints = {resolved.fingerprint for resolved in plan.models.values()}
    builds = {key for name, *_ in plan.groups() for key in build_keys(plan.models[name], plan.workload(name))}
    steps = {steps_key(fingerprint) for fingerprint in fingerprints if plan.conversation_configs}
    programs = programs_keys(scorer for loaded in plan.benchmarks.values() for scorer in loaded.scorers)
    return KeysUsed(generators=sorted(fingerprints | steps | programs), builds=sorted(builds))


def manifest_of(plan: Plan, draft: Draft, extent: Extent, uses: KeysUsed) -> Manifest:
    resolved = plan.spec.model_dump(include={"name", "seed", "max_failed", "drift", "select"}, exclude_none=True)
    resolved["candidates"] = {name: _resolved_candidate(plan, name) for name in plan.spec.candidates}
    resolved["benchmarks"] = {name: _resolved_benchmark(plan, name) for name in plan.spec.benchmarks}
    # A suite's score, like the best of a race, is among a version's results, so what defines it is part of the id.
    if suite := suite_of(plan):
        resolved["overall"] = [part._asdict() for part in suite]
    if stopped := [_stopped(*pair, extent[pair]) for pair in plan.spec.pairs() if pair in extent]:
        resolved["stopped"] = stopped
    version = digest(resolved, draft.rows_digest)[:12]
    # Where the id's form of an identity says `auto`, the record says what ran.
    for name, model in plan.models.items():
        resolved["candidates"][name].update(model.identity)
    rows = [scored.tally.counts() for scored in draft.tallies]
    sources = {
        name: {scorer.metric_name: scorer.source for scorer in loaded.scorers if scorer.source}
        for name, loaded in plan.benchmarks.items()
    }
    manifest = Manifest(
        format=FORMAT,
        name=plan.spec.name,
        version=version,
        # Judged for each candidate on each benchmark, so that many good rows cannot hide one that mostly failed.
        complete=all(plan.tolerates(counts["benchmark"], counts["failed"], counts["expected"]) for counts in rows),
        metrics=[metric for scored in draft.tallies for metric in scored.tally.metrics()],
        groups=[metric for scored in draft.tallies for metric in scored.groups()],
        drift=[scored.drift.result() for scored in draft.tallies if scored.drift],
        rows=rows,
        adapters=adapter_reports(plan),
        resolved=resolved,
        uses=uses,
        scorer_sources={name: by_metric for name, by_metric in sources.items() if by_metric},
        spec=_spec_of(plan),
        commits=_commits_of(plan),
        data_commits=plan.data_commits,
        prefect_evals=installed_version("prefect-evals"),
    )
    if plan.has_media:
        manifest["has_media"] = True
    if stopped:
        manifest["stopped"] = stopped
    if judges := [agreement.result() for scored in draft.tallies for agreement in scored.agreements]:
        manifest["judges"] = judges
    if left_out := [loaded.left_out for loaded in plan.benchmarks.values() if loaded.left_out]:
        manifest["left_out"] = left_out
    return manifest


def with_this_runs_spec(plan: Plan, manifest: Manifest) -> Manifest:
    """Of a version that an earlier run made, perhaps with another gate."""
    return {**manifest, "spec": _spec_of(plan), "commits": _commits_of(plan)}


def _spec_of(plan: Plan) -> SpecDump:
    return without_secrets(plan.spec.model_dump(mode="json", exclude_none=True))


def _commits_of(plan: Plan) -> dict[str, str | None]:
    return {name: resolved.model.commit for name, resolved in plan.models.items()}


def _stopped(benchmark: str, candidate: str, has_run: np.ndarray) -> StoppedPair:
    return StoppedPair(benchmark=benchmark, candidate=candidate, samples=int(has_run.sum()), planned=len(has_run))


def _resolved_candidate(plan: Plan, name: str) -> SpecDump:
    """Here and for a benchmark, unset keys stay out, so that a new key changes no version's id."""
    candidate = plan.spec.candidates[name]
    section = candidate.model_dump(mode="json", exclude=_CANDIDATE_CIRCUMSTANCES, exclude_defaults=True)
    if resolved := plan.models.get(name):
        section.update(resolved.identity_in_keys, context=resolved.model.context, date=candidate.date.isoformat())
    return section


def _resolved_benchmark(plan: Plan, name: str) -> SpecDump:
    benchmark, loaded = plan.spec.benchmarks[name], plan.benchmarks[name]
    section = benchmark.model_dump(mode="json", exclude=_BENCHMARK_CIRCUMSTANCES, exclude_none=True)
    section.update(available=loaded.available, candidates=_setups(plan, name))
    if loaded.left_out:
        section["left_out"] = loaded.left_out
    if loaded.lm_eval:
        section["use"] = loaded.lm_eval.identity
    if code := {scorer.metric_name: scorer.code for scorer in loaded.scorers if scorer.code}:
        section["scorer_code"] = code
    # Earlier releases gave these rows other scores by group, so this must be another version than theirs.
    if benchmark.group_by and MacroF1 in map(type, loaded.scorers):
        section["by_label"] = True
    return section


def _setups(plan: Plan, benchmark: str) -> dict[str, JsonObject]:
    setups = {candidate: setup for (name, candidate), setup in plan.setups.items() if name == benchmark}
    judges = (judge for judge in plan.judges if judge.template.benchmark == benchmark)
    setups |= {f"judge of {judge.template.judge.metric_name}": judge.setup for judge in judges}
    return {name: setup.for_the_manifest() for name, setup in setups.items()}
