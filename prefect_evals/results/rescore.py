"""Score a stored baseline's outputs again, by this run's scorers, judges and targets.

Its rows join the run database as a candidate that is never published, so that the same code scores both sides.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from prefect_evals.errors import InputError
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import RunDB, open_run_db
from prefect_evals.planning.run_records import PlannedRow, RowId
from prefect_evals.results.compare.reader import VersionReader, open_reader
from prefect_evals.results.compare.sides import Side
from prefect_evals.results.draft import Extent, drafted
from prefect_evals.results.gate.rules import GateRules
from prefect_evals.results.gate.version_scores import Rescored
from prefect_evals.results.score_batch import SCORER_FAILED
from prefect_evals.scoring.base import Scorer
from prefect_evals.spec import Candidate
from prefect_evals.store.documents import Manifest
from prefect_evals.store.store import Store

_SCORED_TEXTS = ("choices", "continuation", "document")


class _StoredRow(NamedTuple):
    sample_id: str
    prompt: str | None
    output: str | None
    finish_reason: str
    error: str | None
    truncated: bool
    loglikelihoods: list[float] | None
    transcript: str | None
    extras: str | None

    def planned(self, target: str | None, expected: str | None) -> PlannedRow:
        # An answer on which only a scorer failed may suit this run's.
        is_answered = not self.error or self.error.startswith(SCORER_FAILED)
        return PlannedRow(
            target=target,
            prompt=self.prompt,
            truncated=self.truncated,
            output=self.output,
            error=None if is_answered else self.error,
            expected=expected,
            finish_reason=None if self.error else self.finish_reason,
            likelihoods=None if self.loglikelihoods is None else json.dumps([self.loglikelihoods, None, None]),
            transcript=self.transcript,
            extras=self.extras,
        )


@dataclass(frozen=True)
class Rescoring:
    plan: Plan
    """The run's, with the baseline as its one candidate and the scorers that can score it."""
    baseline: Side
    hindrances: dict[tuple[str, str], str]

    @contextmanager
    def scored(self, reader: VersionReader, manifest: Manifest, extent: Extent) -> Iterator[Rescored]:
        """Call it once its rows have been scored. The reader has them for as long as the block."""
        scorers = [(name, scorer) for name, loaded in self.plan.benchmarks.items() for scorer in loaded.scorers]
        reads_record = {(benchmark, scorer.metric_name) for benchmark, scorer in scorers if scorer.reads_record}
        with drafted(self.plan, extent) as draft:
            counts = [scored.tally.counts() for scored in draft.tallies]
            metrics = [metric for scored in draft.tallies for metric in scored.tally.metrics()]
            groups = [metric for scored in draft.tallies for metric in scored.groups()]
            own: Manifest = {**manifest, "version": "baseline", "rows": counts, "metrics": metrics, "groups": groups}
            side = Side(own, str(self.baseline))
            draft.lend_to(reader, side)
            yield Rescored(side, self.hindrances, draft.scorer_errors, reads_record)


def add_second_pass(plan: Plan, rescoring: Rescoring | None) -> None:
    """The requests of judges and of drift, for the outputs that are there by now."""
    if rescoring:
        rescoring.plan.add_judges_requests()
    plan.add_judges_requests()
    plan.add_drift_requests()


def start_rescoring(plan: Plan, rules: GateRules | None) -> Rescoring | None:
    """Put the baseline's rows into the run database."""
    if not (rules and rules.stored):
        return None
    baseline = rules.stored
    gated = rules.compared
    scorers: dict[str, list[Scorer]] = {}
    hindrances = {}
    for benchmark, loaded in plan.benchmarks.items():
        for scorer in loaded.scorers:
            if benchmark not in baseline.benchmarks or (benchmark, scorer.metric_name) not in gated:
                continue
            if hindrance := _hindrance(plan, baseline, benchmark, scorer):
                hindrances[benchmark, scorer.metric_name] = hindrance
            else:
                scorers.setdefault(benchmark, []).append(scorer)
    try:
        with open_reader(Store(plan.store)) as reader, open_run_db(plan.run_db) as run_db:
            for benchmark in scorers:
                _restore(plan, reader, run_db, baseline, benchmark)
    except InputError as error:  # The run goes on, since it may be the one that repairs the baseline.
        scorers = {}
        hindrances = dict.fromkeys(gated, str(error).rstrip("."))
    return Rescoring(_plan_for(plan, baseline, scorers), baseline, hindrances)


def _hindrance(plan: Plan, baseline: Side, benchmark: str, scorer: Scorer) -> str | None:
    then, now = baseline.definition(benchmark), plan.spec.benchmarks[benchmark]
    if any(then.get(key) != getattr(now, key) for key in _SCORED_TEXTS) or ("tools" in then) != bool(now.tools):
        return "it was asked in another way"
    tasks = plan.benchmarks[benchmark].lm_eval
    if scorer.reads_greedy(tasks.kind if tasks else now.kind):
        return "its rows do not say which tokens were the likeliest"
    try:
        scorer.prepare(baseline.counts(benchmark)["repeats"])
    except InputError:
        return "it has too few repeats"
    return None


def _restore(plan: Plan, reader: VersionReader, run_db: RunDB, baseline: Side, benchmark: str) -> None:
    name = str(baseline)
    any_candidate = plan.spec.candidates_of(plan.spec.benchmarks[benchmark])[0]
    run_db.index_sample_ids()
    for values in reader.samples(baseline, benchmark).rows_by_sample(_StoredRow._fields):
        repeats = list(map(_StoredRow._make, values))
        for position, target, expected in run_db.expectation(benchmark, any_candidate, repeats[0].sample_id):
            for repeat, row in enumerate(repeats):
                run_db.add_row(RowId(benchmark, name, position, repeat), row.planned(target, expected))
    run_db.fail_other_samples(benchmark, name, "the baseline has no such sample")


def _plan_for(plan: Plan, baseline: Side, scorers: dict[str, list[Scorer]]) -> Plan:
    name = str(baseline)
    stored = baseline.manifest["resolved"]["candidates"][baseline.candidate]
    own = {"reasoning": stored["reasoning"]} if "reasoning" in stored else {}
    changes = {
        "candidates": plan.spec.candidates | {name: Candidate(model=name, **own)},
        "benchmarks": {key: plan.spec.benchmarks[key].model_copy(update={"candidates": [name]}) for key in scorers},
        "drift": None,
    }
    spec = plan.spec.model_copy(update=changes)
    benchmarks = {key: replace(plan.benchmarks[key], scorers=scorers[key]) for key in scorers}
    judges = [judge for judge in plan.judges if judge.template.judge in scorers.get(judge.template.benchmark, ())]
    return replace(
        plan, spec=spec, benchmarks=benchmarks, judges=[replace(judge, spec=spec) for judge in judges], drift=[]
    )
