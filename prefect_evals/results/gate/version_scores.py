"""A version's scores as its gate sees them: each metric's numbers, and the first problem that voids them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from prefect_evals.errors import InputError
from prefect_evals.results.compare.checks import Check, Scope
from prefect_evals.results.compare.cluster_scores import ClusterScores, NotComparable
from prefect_evals.results.compare.differences import Difference, difference, id_of, is_same_score
from prefect_evals.results.compare.metric_values import MetricValues
from prefect_evals.results.compare.pairing import Pairing
from prefect_evals.results.compare.reader import VersionReader
from prefect_evals.results.compare.scorer_changes import has_edited_source, has_other_scorer
from prefect_evals.results.compare.sides import Side
from prefect_evals.results.gate.inconclusive import comparison_problems, floor_problems
from prefect_evals.results.gate.rules import GateRules
from prefect_evals.scoring.results import MetricResult
from prefect_evals.store.documents import Manifest
from prefect_evals.store.gate_results import BaselineResult, MetricEstimate, MetricId, Verdict

Result = TypeVar("Result", BaselineResult, MetricEstimate)

_NO_SUCH_GROUP = "no sample within the limit is in that group. Raise the limit"


@dataclass
class Measurement(Generic[Result]):
    """It has `scores`, a `problem`, or both."""

    result: Result
    metric: MetricResult
    problem: str | None
    scores: ClusterScores | None = None
    unreadable_on_baseline: int = 0
    pairing: Pairing | None = None


class Rescored(NamedTuple):
    """A stored baseline, with the scores that this run gives its outputs."""

    side: Side
    """It has this run's samples, and those that the baseline lacks have failed."""
    hindrances: dict[tuple[str, str], str]
    """By benchmark and metric, why it could not be scored again."""
    scorer_errors: dict[str, str]
    """By benchmark, the first."""
    reads_record: set[tuple[str, str]]
    """The benchmarks and metrics whose scorers read the record, and so this run's."""


class Curtailed(NamedTuple):
    """What the gate must know of a version that stopped early."""

    verdicts: Mapping[Check, Verdict | None]
    """The full run's, or `None` where that stayed in doubt."""
    partial: frozenset[Check]
    """The checks that lack some of their samples."""
    sample_ids: Callable[[str], set[str]]
    """By benchmark, the full run's."""


@dataclass
class VersionScores:
    """A baseline is a candidate's name, or the gate's `baseline` as the spec gives it."""

    reader: VersionReader
    manifest: Manifest
    rules: GateRules
    rescored: Rescored | None
    limit: int | None
    curtailed: Curtailed | None = None

    def scores(self, scope: Scope, candidate: str, baseline: str | None) -> ClusterScores:
        found = self.compared(scope, candidate, baseline) if baseline else self.alone(scope, candidate)
        if found.problem or not found.scores:
            raise NotComparable(found.problem)
        return found.scores

    def side_of(self, baseline: str) -> Side | None:
        is_stored = baseline == self.rules.gate.baseline and (self.rules.stored or self.rules.no_baseline)
        return self.rules.stored if is_stored else Side(self.manifest, baseline)

    def alone(self, scope: Scope, candidate: str) -> Measurement[MetricEstimate]:
        side = Side(self.manifest, candidate)
        metric = side.metrics(scope.benchmark, scope.group).get(scope.metric)
        if not metric:
            whole = side.metrics(scope.benchmark)[scope.metric]
            result = MetricEstimate(**_id_in(whole, scope, candidate), value=None, low=None, high=None, n=0)
            return Measurement(result, whole, _NO_SUCH_GROUP)
        samples = self.reader.samples(side, scope.benchmark)
        is_in_scope = np.ones(len(samples), bool)
        if scope.group is not None:
            is_in_scope = samples.in_group(side.definition(scope.benchmark)["group_by"], scope.group)
        values = MetricValues(side, metric, samples)
        scored = int(values.is_scored[is_in_scope].sum())
        result = MetricEstimate(**id_of(metric), value=metric["value"], low=None, high=None, n=scored)
        if problem := next(floor_problems(self.rules.gate, metric, values, is_in_scope), None):
            return Measurement(result, metric, problem)
        try:
            scores = values.by_cluster(is_in_scope)
        except NotComparable as error:
            return Measurement(result, metric, str(error))
        result["low"], result["high"] = scores.value.interval()
        return Measurement(result, metric, None, scores)

    def compared(self, scope: Scope, candidate: str, baseline: str) -> Measurement[BaselineResult]:
        side, other = Side(self.manifest, candidate), self.side_of(baseline)
        if not other:
            problem = str(self.rules.no_baseline).replace("NAME@VERSION", side.version)
        elif scope.benchmark not in other.benchmarks:
            problem = "the baseline has no such benchmark. Run it again with this one"
        elif scope.metric not in side.metrics(scope.benchmark, scope.group):
            problem = _NO_SUCH_GROUP
        else:
            try:
                pairing = Pairing(self.reader, other, side, scope.benchmark)
                return self._measure(pairing if scope.group is None else pairing.within(scope.group), scope.metric)
            except InputError as error:  # The version is published, and must get its record.
                problem = str(error).rstrip(".")
        return unmeasured(side.metrics(scope.benchmark)[scope.metric], scope, candidate, problem)

    def _measure(self, as_published: Pairing, name: str) -> Measurement[BaselineResult]:
        benchmark = as_published.benchmark
        rescored = self.rescored if as_published.baseline is self.rules.stored else None
        pairing, found = self._compare(as_published, name, rescored)
        result = BaselineResult(
            **found.result(),
            rescored=pairing.is_rescored,
            deleted=self._count_deleted(pairing),
            changed=len(pairing.changed),
            retargeted=pairing.retargeted,
            has_other_scoring=pairing.is_rescored and _has_other_scoring(as_published, pairing, name),
        )
        problem = next(comparison_problems(self.rules.gate, pairing, found, result), None)
        result["problem"] = problem and problem + _rescoring_note(rescored, benchmark, name)
        metric = pairing.candidate.metrics(benchmark, pairing.group)[name]
        on_baseline = pairing.baseline.metrics(benchmark, pairing.group).get(name)
        unreadable = on_baseline.get("unreadable", 0) if on_baseline else 0
        if on_baseline and self.curtailed:  # It may have run more samples.
            unreadable = unreadable * min(metric["n"], on_baseline["n"]) // on_baseline["n"]
        return Measurement(result, metric, result["problem"], found.scores, unreadable, pairing)

    def _count_deleted(self, pairing: Pairing) -> int:
        """Of a stored baseline's samples, those that the data has lost, and not those that have merely not run."""
        samples, deleted = len(pairing.candidate_samples), pairing.only_baseline
        if self.curtailed and deleted:
            planned = self.curtailed.sample_ids(pairing.benchmark)
            samples, deleted = len(planned), [sample_id for sample_id in deleted if sample_id not in planned]
        return 0 if self.limit is not None and samples >= self.limit else len(deleted)

    def _compare(self, as_published: Pairing, name: str, rescored: Rescored | None) -> tuple[Pairing, Difference]:
        """With the baseline scored by this run's scorers and targets, where that could be done."""
        key = (as_published.benchmark, name)
        if not rescored or key in rescored.hindrances:
            return as_published, difference(as_published, name, skip_failed_baseline=True)
        pairing = as_published.with_rescored_baseline(self.reader, rescored.side)
        left_out = None
        if key in rescored.reads_record:
            # A field that changed may describe the candidate's answer, and must not earn the baseline the same score.
            left_out = pairing.has_other_record & _has_other_score(as_published, pairing, name)
        return pairing, difference(pairing, name, skip_failed_baseline=True, left_out=left_out)


def _id_in(whole: MetricResult, scope: Scope, candidate: str) -> MetricId:
    found: MetricId = {**id_of(whole), "candidate": candidate}
    if scope.group is not None:
        found["group"] = scope.group
    return found


def unmeasured(whole: MetricResult, scope: Scope, candidate: str, problem: str) -> Measurement[BaselineResult]:
    """`whole` is the metric on all the benchmark, of either side."""
    result = BaselineResult(
        **Difference(_id_in(whole, scope, candidate), problem).result(),
        rescored=False,
        has_other_scoring=False,
        deleted=0,
        changed=0,
        retargeted=0,
    )
    return Measurement(result, whole, problem)


def _rescoring_note(rescored: Rescored | None, benchmark: str, metric: str) -> str:
    cause = rescored and (rescored.hindrances.get((benchmark, metric)) or rescored.scorer_errors.get(benchmark))
    return f". Scoring the baseline again failed, as {cause.rstrip('.')}" if cause else ""


def _has_other_score(as_published: Pairing, rescored: Pairing, metric: str) -> np.ndarray:
    """For each sample, whether scoring the baseline again changed its score. It means nothing for an unpaired one."""
    if metric not in as_published.baseline.metrics(as_published.benchmark):
        return np.ones(len(as_published.candidate_samples), bool)
    published_scores = as_published.baseline_samples.scores(metric)[as_published.partners]
    return ~is_same_score(published_scores, rescored.baseline_samples.scores(metric)[rescored.partners])


def _has_other_scoring(as_published: Pairing, rescored: Pairing, metric: str) -> bool:
    compared = (as_published.baseline, as_published.candidate, as_published.benchmark, metric)
    if has_other_scorer(*compared) or has_edited_source(*compared):
        return True
    return bool(_has_other_score(as_published, rescored, metric)[rescored.paired].any())
