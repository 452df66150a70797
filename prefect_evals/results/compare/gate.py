"""The verdict on a version's candidates: whether they may ship.

Each margin and each floor, for each gated candidate and benchmark, is one check. A margin's bound is the worst allowed
difference from the baseline, and a floor's is the worst allowed value. A check is

- `pass` if the data show that the candidate is better than the bound;
- `fail` if they show that it is worse;
- `inconclusive` if they show neither, or if the check has a `problem`, whatever its numbers say.

To show is to reach a one-sided p-value of 2.5%, which the run's checks share by Holm's method. The run fails if any
check fails, passes if all pass, and is otherwise inconclusive.

`gate_checks.py` lists the checks, `findings.py` measures them, `inconclusive.py` looks for problems, and
`statistics.py` gives the p-values. Only this module gives a verdict.
"""

from collections.abc import Sequence

from prefect_evals.results.compare.findings import Finding, MarginFinder, Rescored, find_floor
from prefect_evals.results.compare.gate_checks import GateRules
from prefect_evals.results.compare.reader import VersionReader
from prefect_evals.results.compare.sides import Side
from prefect_evals.results.compare.statistics import PValues, holm
from prefect_evals.results.text.verdicts import changes_since_baseline, floor_reason, margin_reason, overall_reason
from prefect_evals.store.documents import Manifest
from prefect_evals.store.gate_results import FloorResult, GateResult, MarginResult, Verdict

_AnyFinding = Finding[MarginResult] | Finding[FloorResult]


def apply_gate(
    reader: VersionReader, rules: GateRules, manifest: Manifest, limit: int | None, rescored: Rescored | None
) -> GateResult:
    baseline = _baseline_of(rules, manifest)

    # Measure each check. All are inconclusive so far.
    finder = MarginFinder(reader, rules, baseline, rescored, limit)
    margins = [finder.find(Side(manifest, check.candidate), check) for check in rules.margins]
    floors = [find_floor(reader, rules.gate, Side(manifest, check.candidate), check) for check in rules.floors]
    findings: list[_AnyFinding] = [*margins, *floors]
    if not manifest["complete"]:
        for finding in findings:
            finding.result["problem"] = "the run is incomplete. Run it again"

    # Decide them together. A metric that only the baseline has stays inconclusive.
    _decide(findings, rules.alpha)
    margins += [finder.missing(check) for check in rules.missing]
    checks: list[MarginResult | FloorResult] = [margin.result for margin in margins]
    checks += [floor.result for floor in floors]
    verdict = _verdict_of_run([check["verdict"] for check in checks])

    # Say why.
    for margin in margins:
        margin.result["reason"] = margin_reason(margin.result)
    for floor in floors:
        floor.result["reason"] = floor_reason(floor.result)
    remarks = changes_since_baseline([margin.result for margin in margins])
    if any(str(baseline) == str(Side(manifest, check.candidate)) for check in rules.margins):
        remarks.append(f"{baseline} is the baseline already, and was compared with itself.")
    return GateResult(
        verdict=verdict,
        reason=" ".join([overall_reason(verdict, checks, limit), *remarks]),
        baseline=str(baseline) if baseline else None,
        limited=limit is not None,
        promoted=None,
        comparisons=[margin.result for margin in margins],
        floors=[floor.result for floor in floors],
    )


def _baseline_of(rules: GateRules, manifest: Manifest) -> Side | None:
    """A stored one, or a candidate of this run."""
    if rules.stored or rules.no_baseline or not rules.gate.baseline:
        return rules.stored
    return Side(manifest, rules.gate.baseline)


def _decide(findings: Sequence[_AnyFinding], alpha: float) -> None:
    decided = verdicts([_p_values(finding) for finding in findings])
    for finding, verdict in zip(findings, decided, strict=True):
        finding.result["verdict"] = verdict
        if verdict == "inconclusive" and finding.stats and not finding.result["problem"]:
            finding.result["rows_needed"] = finding.stats.samples_to_settle(finding.bound, alpha)


def _p_values(finding: _AnyFinding) -> PValues:
    if finding.result["problem"] or not finding.stats:
        return PValues(better=1, worse=1)
    above = finding.stats.p_above(finding.bound)
    below = finding.stats.p_below(finding.bound)
    if finding.result["higher_is_better"]:
        return PValues(better=above, worse=below)
    return PValues(better=below, worse=above)


def verdicts(p_values: Sequence[PValues]) -> list[Verdict]:
    """Of all a run's checks. False passes and false failures each have their own error rate."""
    shown_better = holm([check.better for check in p_values])
    shown_worse = holm([check.worse for check in p_values])
    return [_verdict_of_check(better, worse) for better, worse in zip(shown_better, shown_worse, strict=True)]


def _verdict_of_check(is_shown_better: bool, is_shown_worse: bool) -> Verdict:
    if is_shown_better:
        return "pass"
    return "fail" if is_shown_worse else "inconclusive"


def _verdict_of_run(of_checks: list[Verdict]) -> Verdict:
    if "fail" in of_checks:
        return "fail"
    return "pass" if set(of_checks) == {"pass"} else "inconclusive"
