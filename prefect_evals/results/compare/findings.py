"""Measure the gate's checks: each one's numbers, and the first problem that keeps them from counting."""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from prefect_evals.errors import InputError
from prefect_evals.results.compare.differences import Difference, difference, id_of, is_same_score
from prefect_evals.results.compare.gate_checks import GateCheck, GateRules
from prefect_evals.results.compare.inconclusive import Lead, floor_problems, margin_problems, thin_lead
from prefect_evals.results.compare.metric_values import MetricValues, NotComparable
from prefect_evals.results.compare.pairing import Pairing
from prefect_evals.results.compare.reader import VersionReader
from prefect_evals.results.compare.scorer_changes import has_edited_source, has_other_scorer
from prefect_evals.results.compare.sides import Side
from prefect_evals.results.compare.statistics import ClusterStats
from prefect_evals.scoring.results import MetricResult
from prefect_evals.spec.gate import Gate
from prefect_evals.store.gate_results import Decision, FloorResult, MarginResult, MetricEstimate

Result = TypeVar("Result", MarginResult, FloorResult)

_UNDECIDED = Decision(verdict="inconclusive", rows_needed=None, reason="")


@dataclass
class Finding(Generic[Result]):
    result: Result
    stats: ClusterStats | None
    bound: float
    """The floor, or the margin with the sign of a change for the worse."""


class Rescored(NamedTuple):
    """A stored baseline, with the scores that this run gives its outputs."""

    side: Side
    """It has this run's samples in their order, and those that the baseline lacks have failed."""
    hindrances: dict[tuple[str, str], str]
    """By benchmark and metric, why it could not be scored again."""
    scorer_errors: dict[str, str]
    """By benchmark, the first."""
    reads_record: set[tuple[str, str]]
    """The benchmarks and metrics whose scorers read the record, and so this run's."""


@dataclass
class MarginFinder:
    reader: VersionReader
    rules: GateRules
    baseline: Side | None
    rescored: Rescored | None
    limit: int | None

    def find(self, side: Side, check: GateCheck) -> Finding[MarginResult]:
        metric = side.metrics(check.benchmark)[check.metric]
        if not self.baseline:
            return _unmeasured(metric, check, str(self.rules.no_baseline).replace("NAME@VERSION", side.version))
        if check.benchmark not in self.baseline.benchmarks:
            return _unmeasured(metric, check, "the baseline has no such benchmark. Run it again with this one")
        try:
            return self._measure(Pairing(self.reader, self.baseline, side, check.benchmark), check)
        except InputError as error:  # The version is published, and must get its record.
            return _unmeasured(metric, check, str(error).rstrip("."))

    def missing(self, check: GateCheck) -> Finding[MarginResult]:
        assert self.baseline
        metric = self.baseline.metrics(check.benchmark)[check.metric].copy()
        metric["candidate"] = check.candidate
        way_out = f"Restore it, or list {check.benchmark}.{check.metric} in `gate.ignore`"
        return _unmeasured(metric, check, f"the baseline has it, and this run does not. {way_out}")

    def _measure(self, as_published: Pairing, check: GateCheck) -> Finding[MarginResult]:
        pairing, found = self._compare(as_published, check)
        # Where the limit cut the data, the run is not expected to have all of a stored baseline's samples.
        is_cut_by_limit = self.limit is not None and len(pairing.candidate_samples) >= self.limit
        result = MarginResult(
            **found.result(),
            max_drop=check.bound,
            rescored=pairing.is_rescored,
            deleted=0 if is_cut_by_limit else len(pairing.only_baseline),
            changed=len(pairing.changed),
            retargeted=pairing.retargeted,
            has_other_scoring=pairing.is_rescored and _has_other_scoring(as_published, pairing, check.metric),
            **_UNDECIDED,
        )
        problem = next(margin_problems(self.rules.gate, pairing, found, result), None)
        result["problem"] = problem and problem + self._rescoring_note(check)
        return Finding(result, found.stats, bound=-check.bound if result["higher_is_better"] else check.bound)

    def _compare(self, as_published: Pairing, check: GateCheck) -> tuple[Pairing, Difference]:
        """With the baseline scored by this run's scorers and targets, where that could be done."""
        key = (check.benchmark, check.metric)
        if not self.rescored or key in self.rescored.hindrances:
            return as_published, difference(as_published, check.metric, skip_failed_baseline=True)
        pairing = as_published.with_rescored_baseline(self.reader, self.rescored.side)
        left_out = None
        if key in self.rescored.reads_record:
            # A field that changed may describe the candidate's answer, and must not earn the baseline the same score.
            left_out = pairing.has_other_record & _has_other_score(as_published, pairing, check.metric)
        return pairing, difference(pairing, check.metric, skip_failed_baseline=True, left_out=left_out)

    def _rescoring_note(self, check: GateCheck) -> str:
        if not self.rescored:
            return ""
        hindrance = self.rescored.hindrances.get((check.benchmark, check.metric))
        cause = hindrance or self.rescored.scorer_errors.get(check.benchmark)
        return f". Scoring the baseline again failed, as {cause.rstrip('.')}" if cause else ""


def _unmeasured(metric: MetricResult, check: GateCheck, problem: str) -> Finding[MarginResult]:
    result = MarginResult(
        **Difference(id_of(metric), problem).result(),
        max_drop=check.bound,
        rescored=False,
        has_other_scoring=False,
        deleted=0,
        changed=0,
        retargeted=0,
        **_UNDECIDED,
    )
    return Finding(result, None, check.bound)


def _has_other_score(as_published: Pairing, rescored: Pairing, metric: str) -> np.ndarray:
    """For each sample, whether scoring the baseline again changed its score. It means nothing for an unpaired one."""
    if metric not in as_published.baseline.metrics(as_published.benchmark):
        return np.ones(len(as_published.candidate_samples), bool)
    published_scores = as_published.baseline_samples.scores(metric)[as_published.partners]
    return ~is_same_score(published_scores, rescored.baseline_samples.scores(metric))


def _has_other_scoring(as_published: Pairing, rescored: Pairing, metric: str) -> bool:
    compared = (as_published.baseline, as_published.candidate, as_published.benchmark, metric)
    if has_other_scorer(*compared) or has_edited_source(*compared):
        return True
    return bool(_has_other_score(as_published, rescored, metric)[rescored.paired].any())


def find_floor(reader: VersionReader, gate: Gate, side: Side, check: GateCheck) -> Finding[FloorResult]:
    metric = side.metrics(check.benchmark)[check.metric]
    values = MetricValues(side, metric, reader.samples(side, check.benchmark))
    estimate = MetricEstimate(**id_of(metric), value=metric["value"], low=None, high=None, n=values.count_scored())
    problem = next(floor_problems(gate, metric, values), None)
    result = FloorResult(
        **estimate, floor=check.bound, verdict="inconclusive", rows_needed=None, problem=problem, reason=""
    )
    if problem:
        return Finding(result, None, check.bound)
    try:
        stats = values.stats()
    except NotComparable as error:
        result["problem"] = str(error)
        return Finding(result, None, check.bound)
    low, high = stats.interval()
    result["low"], result["high"] = low, high
    lead = Lead(of_estimate=stats.mean - check.bound, of_interval=low - check.bound)
    result["problem"] = next(thin_lead(gate, metric, lead), None)
    return Finding(result, stats, check.bound)
