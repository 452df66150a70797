"""The verdict on a version's candidates: whether they may ship.

Each margin, recovery, count of broken samples and floor, for each gated candidate and metric, is one check. Under the
rule `confident`, a check is

- `pass` if the data show that the candidate is better than the bound;
- `fail` if they show that it is worse;
- `inconclusive` if they show neither.

To show is to reach a one-sided p-value of 2.5%, which the run's checks share by Holm's method. Under `unless_worse`,
whatever does not fail passes. Under `observed`, the value itself passes or fails. Under every rule, a check with a
`problem` is inconclusive. A candidate, and the run, fail if any of their checks fails, pass if all pass, and are
otherwise inconclusive.

The rule is applied only here. Bounds on cost and latency need no statistics, and come decided from `budgets.py`. A run
that stopped early gets the full run's verdicts, as `stopping/curtailment.py` foretells them.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from prefect_evals.results.compare.checks import Check, Kind
from prefect_evals.results.compare.sides import Side
from prefect_evals.results.compare.statistics import PValues, holm
from prefect_evals.results.gate.advice import advice_on
from prefect_evals.results.gate.drift_findings import DRIFT_ADVICE, find_drift
from prefect_evals.results.gate.findings import Finding, find_broken, find_floor, find_margin, find_recovery
from prefect_evals.results.gate.version_scores import Curtailed, VersionScores
from prefect_evals.results.text.reasons import changes_since_baseline, check_reason, gate_reason
from prefect_evals.spec.gate import Rule
from prefect_evals.store.gate_results import (
    BrokenResult,
    CandidateVerdict,
    CheckResult,
    FloorResult,
    GateResult,
    MarginResult,
    RecoveryResult,
    Verdict,
)

T = TypeVar("T")


def apply_gate(version: VersionScores, budgets: Sequence[FloorResult] = ()) -> GateResult:
    rules = version.rules

    def find(kind: Kind, finder: Callable[[VersionScores, Check], T]) -> list[T]:
        return [finder(version, check) for check in rules.checks + rules.missing if check.kind == kind]

    # Measure each check. All are inconclusive so far.
    margins, recoveries = find("max_drop", find_margin), find("min_recovery", find_recovery)
    broken, floors = find("max_broken", find_broken), find("floors", find_floor)
    floors += [find_drift(version, check) for check in rules.drift]
    findings: list[Finding[CheckResult]] = [*margins, *recoveries, *broken, *floors]

    # Decide them together. A metric that only the baseline has stays inconclusive.
    decidable = [finding for finding in findings if finding.check not in rules.missing]
    _decide(decidable, rules.alpha)
    if version.curtailed and version.curtailed.partial:
        _foretell(decidable, version.curtailed)
    checks = [*(finding.result for finding in findings), *budgets]
    verdict = joint_verdict(check["verdict"] for check in checks)

    # Say why.
    for finding in findings:
        advice = DRIFT_ADVICE if finding.check in rules.drift else advice_on(finding, version)
        finding.result["reason"] = check_reason(finding.result, advice)
    compared: list[Finding[MarginResult | RecoveryResult | BrokenResult]] = [*margins, *recoveries, *broken]
    remarks = changes_since_baseline([finding.result for finding in compared])
    baseline = version.side_of(rules.gate.baseline) if rules.gate.baseline else None
    if any(str(baseline) == str(Side(version.manifest, check.candidate)) for check in rules.checks if check.baseline):
        remarks.append(f"{baseline} is the baseline already, and was compared with itself.")
    result = GateResult(
        verdict=verdict,
        reason=" ".join([gate_reason(verdict, checks, version.limit), *remarks]),
        baseline=str(baseline) if baseline else None,
        limited=version.limit is not None,
        promoted=None,
        comparisons=[margin.result for margin in margins],
        floors=[*(floor.result for floor in floors), *budgets],
        candidates=_by_candidate(checks),
    )
    if recoveries:
        result["recoveries"] = [finding.result for finding in recoveries]
    if broken:
        result["broken"] = [finding.result for finding in broken]
    return result


def _decide(findings: Sequence[Finding[CheckResult]], alpha: float) -> None:
    p_values = [finding.claim.p_values(finding.check.rule) if finding.claim else None for finding in findings]
    decided = verdicts(p_values, [finding.check.rule for finding in findings])
    for finding, verdict in zip(findings, decided, strict=True):
        finding.result["verdict"] = verdict
        if verdict == "inconclusive" and finding.claim:
            finding.result["rows_needed"] = finding.claim.stats.samples_to_settle(finding.claim.bound, alpha)


def _foretell(findings: Sequence[Finding[CheckResult]], curtailed: Curtailed) -> None:
    """Give each the full run's verdict, in place of that on the rows that ran."""
    for finding in findings:
        result, foretold = finding.result, curtailed.verdicts[finding.check]
        if not finding.claim:
            continue
        # A thin lead is looked for only where these rows themselves pass.
        if foretold == "pass" and finding.has_hidden_error and result["verdict"] != "pass":
            foretold = None
        if finding.check in curtailed.partial or not foretold:
            result["stopped"] = "settled" if foretold else "open"
            result["rows_needed"] = None
        result["verdict"] = foretold or "inconclusive"


def verdicts(p_values: Sequence[PValues | None], rules: Sequence[Rule] = ()) -> list[Verdict]:
    """Of all a run's checks, which are `confident` by default. One that has a problem has no p-values.

    False passes and false failures each have their own error rate, shared by the checks that can make that error.
    """
    rules = rules or ["confident"] * len(p_values)
    known = [found or PValues(better=1, worse=1) for found in p_values]
    shown_better = _shown({index: known[index].better for index, rule in enumerate(rules) if rule == "confident"})
    shown_worse = _shown({index: known[index].worse for index, rule in enumerate(rules) if rule != "observed"})

    def verdict_of(index: int) -> Verdict:
        if not p_values[index]:
            return "inconclusive"
        if rules[index] == "observed":
            return "fail" if known[index].better else "pass"
        if index in shown_better:
            return "pass"
        if index in shown_worse:
            return "fail"
        return "pass" if rules[index] == "unless_worse" else "inconclusive"

    return [verdict_of(index) for index in range(len(rules))]


def _shown(p_values: dict[int, float]) -> set[int]:
    return {index for index, stands in zip(p_values, holm(list(p_values.values())), strict=True) if stands}


def joint_verdict(of_checks: Iterable[Verdict]) -> Verdict:
    found = set(of_checks)
    if "fail" in found:
        return "fail"
    return "pass" if found == {"pass"} else "inconclusive"


def _by_candidate(checks: Sequence[CheckResult]) -> list[CandidateVerdict]:
    of_checks: dict[str, list[Verdict]] = {}
    for check in checks:
        of_checks.setdefault(check["candidate"], []).append(check["verdict"])
    return [CandidateVerdict(candidate=name, verdict=joint_verdict(found)) for name, found in of_checks.items()]
