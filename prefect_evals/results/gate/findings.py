"""Measure the gate's checks on a version: each one's result so far, and the claim that will decide it."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from prefect_evals.results.compare.checks import Check
from prefect_evals.results.compare.cluster_scores import ClusterScores, NotComparable, by_benchmark
from prefect_evals.results.compare.overall import overall_difference, overall_estimate
from prefect_evals.results.gate.claims import Claim, claim_of, recovery_of
from prefect_evals.results.gate.inconclusive import Lead, has_hidden_error, thin_lead
from prefect_evals.results.gate.version_scores import Measurement, VersionScores, unmeasured
from prefect_evals.spec.gate import Gate
from prefect_evals.store.gate_results import (
    BaselineResult,
    BrokenResult,
    CheckResult,
    Decision,
    FloorResult,
    MarginResult,
    RecoveryResult,
)

Result = TypeVar("Result", bound=CheckResult, covariant=True)
CheckResultType = TypeVar("CheckResultType", bound=CheckResult)


@dataclass(frozen=True)
class Finding(Generic[Result]):
    check: Check
    result: Result
    claim: Claim | None = None
    """There is one unless the result has a `problem`."""
    lowest_recovery: float | None = None
    """The `min_recovery` that would pass."""
    has_hidden_error: bool = False
    """Whether it would not pass by a thin lead."""


@dataclass
class _Evidence:
    """What a check's measurements come to. A suite has one for each of its metrics."""

    problem: str | None = None
    strata: list[ClusterScores] = field(default_factory=list)
    claim: Claim | None = None
    has_hidden_error: bool = False

    def finding(self, check: Check, result: CheckResultType) -> Finding[CheckResultType]:
        return Finding(check, result, self.claim, has_hidden_error=self.has_hidden_error)


def find_margin(version: VersionScores, check: Check) -> Finding[MarginResult]:
    compared, evidence = _compare(version, check)
    return evidence.finding(check, MarginResult(**compared, max_drop=check.bound, **undecided(check)))


def find_broken(version: VersionScores, check: Check) -> Finding[BrokenResult]:
    compared, evidence = _compare(version, check)
    return evidence.finding(check, BrokenResult(**compared, max_broken=int(check.bound), **undecided(check)))


def find_recovery(version: VersionScores, check: Check) -> Finding[RecoveryResult]:
    compared, evidence = _compare(version, check)
    recovery = None
    if evidence.strata and (compared["baseline_value"] or 0) > 0:
        with contextlib.suppress(NotComparable):
            recovery = recovery_of(evidence.strata)
    result = RecoveryResult(
        **compared,
        min_recovery=check.bound,
        recovery=recovery.value if recovery else None,
        recovery_low=recovery.low if recovery else None,
        recovery_high=recovery.high if recovery else None,
        **undecided(check),
    )
    alpha = version.rules.alpha
    may_stay_open = evidence.claim and evidence.claim.p_values(check.rule).better > alpha
    lowest_recovery = recovery_of(evidence.strata, alpha).low if may_stay_open else None
    return replace(evidence.finding(check, result), lowest_recovery=lowest_recovery)


def find_floor(version: VersionScores, check: Check) -> Finding[FloorResult]:
    found = [version.alone(scope, check.candidate) for scope in check.scopes]
    evidence = _weigh(version, check, found)
    estimate = overall_estimate([part.result for part in found], evidence.strata) if check.suite else found[0].result
    result = FloorResult(**estimate, floor=check.bound, problem=evidence.problem, **undecided(check))
    return evidence.finding(check, result)


def undecided(check: Check) -> Decision:
    return Decision(verdict="inconclusive", rule=check.rule, rows_needed=None, reason="")


def _compare(version: VersionScores, check: Check) -> tuple[BaselineResult, _Evidence]:
    assert check.baseline
    if version.rules.stored and check in version.rules.missing:
        metric = version.rules.stored.metrics(check.scope.benchmark)[check.scope.metric]
        problem = f"the baseline has it, and this run does not. Restore it, or list {check.scope} in `gate.ignore`"
        return unmeasured(metric, check.scope, check.candidate, problem).result, _Evidence(problem)
    found = [version.compared(scope, check.candidate, check.baseline) for scope in check.scopes]
    evidence = _weigh(version, check, found)
    results = [part.result for part in found]
    result = _of_suite(results, evidence.strata) if check.suite else results[0]
    result["problem"] = evidence.problem
    return result, evidence


def _of_suite(parts: list[BaselineResult], strata: list[ClusterScores]) -> BaselineResult:
    benchmarks = {part["benchmark"]: part for part in parts}.values()
    return BaselineResult(
        **overall_difference(parts, strata),
        rescored=any(part["rescored"] for part in parts),
        has_other_scoring=any(part["has_other_scoring"] for part in parts),
        deleted=sum(part["deleted"] for part in benchmarks),
        changed=sum(part["changed"] for part in benchmarks),
        retargeted=sum(part["retargeted"] for part in benchmarks),
    )


def _weigh(version: VersionScores, check: Check, found: Sequence[Measurement[Any]]) -> _Evidence:
    problems = [] if version.manifest["complete"] else ["the run is incomplete. Run it again"]
    problems += [_placed(check, part, part.problem) for part in found if part.problem]
    evidence = _Evidence(has_hidden_error=any(has_hidden_error(part.metric) for part in found))
    scores = [part.scores for part in found if part.scores]
    if len(scores) == len(found):
        try:
            strata = by_benchmark(check.scopes, scores, check.suite)
            evidence.strata = list(strata.values())
            claim = claim_of(check, strata)
            problems += _thin_leads(version.rules.gate, check, claim, found)
            evidence.claim = None if problems else claim
        except NotComparable as error:
            problems.append(str(error))
    evidence.problem = next(iter(problems), None)
    return evidence


def _placed(check: Check, part: Measurement[Any], problem: str) -> str:
    return f"on {part.metric['benchmark']}.{part.metric['metric']}, {problem}" if check.suite else problem


def _thin_leads(gate: Gate, check: Check, claim: Claim, found: Sequence[Measurement[Any]]) -> Iterator[str]:
    if not any(has_hidden_error(part.metric) for part in found):
        return
    stats = claim.stats
    low, high = stats.interval()
    judged = {"confident": low, "observed": stats.mean, "unless_worse": high}[check.rule]
    # Only `confident` speaks of samples that were not drawn, such as a rare label's misses.
    of_estimate = stats.mean - claim.bound if check.rule == "confident" else math.inf
    # In a suite, a metric must move further than the whole does.
    levers = [abs(part.best - part.worst) / part.weight for part in check.suite] or [1]
    for part, lever in zip(found, levers, strict=True):
        lead = Lead(of_estimate=of_estimate * lever, of_interval=round(judged - claim.bound, 12) * lever)
        for problem in thin_lead(gate, part.metric, lead, part.unreadable_on_baseline):
            yield _placed(check, part, problem)
