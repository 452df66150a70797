"""What would settle a check that stayed open for want of rows."""

import math

from prefect_evals.results.compare.sides import Side
from prefect_evals.results.gate.findings import Finding
from prefect_evals.results.gate.version_scores import VersionScores
from prefect_evals.results.text.reasons import lies_beyond
from prefect_evals.store.gate_results import CheckResult

_PLACES = 1000


def advice_on(finding: Finding[CheckResult], version: VersionScores) -> str:
    """Empty for any other check."""
    check, claim = finding.check, finding.claim
    if not claim or finding.result["verdict"] != "inconclusive":
        return ""
    if more_rows := _higher_limit(finding, version):
        return more_rows
    ways = []
    if bound := _passing_bound(finding, version.rules.alpha):
        ways.append(bound)
    if not claim.p_values("observed").better:
        ways.append("`rule: observed`")
    ways.append("`rule: unless_worse`")
    listed = f"{', '.join(ways[:-1])} or {ways[-1]}" if ways[:-1] else ways[0]
    benchmarks = {metric["benchmark"] for metric in version.manifest["metrics"]}
    pooling = " A check of `overall` draws on all the benchmarks." if len(benchmarks) > 1 and not check.suite else ""
    # Then only the size of the drop is open, and a looser gate would let a real one through.
    is_worse = "difference" in finding.result and lies_beyond(finding.result, 0)
    caution = "show that it is worse than the baseline, but " if is_worse else ""
    return f"These rows {caution}would pass with {listed}.{pooling}"


def _higher_limit(finding: Finding[CheckResult], version: VersionScores) -> str | None:
    """If the data has enough samples that this run did not take."""
    side = Side(version.manifest, finding.check.candidate)
    counts = [side.counts(name) for name in dict.fromkeys(scope.benchmark for scope in finding.check.scopes)]
    taken = [pair["expected"] // pair["repeats"] for pair in counts]
    available = sum(pair["available"] for pair in counts)
    needed = finding.result["rows_needed"]
    if not needed or available == sum(taken) or needed / finding.result["n"] > available / sum(taken):
        return None
    limit = "`--limit`" if version.limit in taken else "the benchmark's `limit`"
    return f"The data has {available:,} samples, so raise {limit}."


def _passing_bound(finding: Finding[CheckResult], alpha: float) -> str | None:
    check = finding.check
    assert finding.claim
    if check.kind == "min_recovery":
        recovery = _rounded_down(finding.lowest_recovery or 0)
        return f"a `min_recovery` of {recovery:g}" if recovery > 0 else None
    stats = finding.claim.stats
    low = stats.low(alpha)
    if low <= stats.lowest:
        return None
    if check.kind == "max_drop":
        return f"a margin of {max(0, -_rounded_down(low)):g}"
    return f"a floor of {_rounded_down(low) if check.higher_is_better else -_rounded_down(low):g}"


def _rounded_down(bound: float) -> float:
    return math.floor(bound * _PLACES) / _PLACES
