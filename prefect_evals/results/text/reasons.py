"""Why a check, and a gate, got their verdicts."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from prefect_evals.results.text.verdicts import (
    benchmark_label,
    interval,
    is_overall,
    number,
    percent,
    recovery_interval,
)
from prefect_evals.store.gate_results import (
    BaselineResult,
    BrokenResult,
    CheckResult,
    FloorResult,
    MarginResult,
    RecoveryResult,
    Verdict,
)

_CORRECTED = "Its interval lies beyond the bound, but not once the number of checks is allowed for."


class _Wording(NamedTuple):
    found: str
    harm: str
    """What the check guards against."""
    spans_bound: bool
    """Whether the interval that is shown holds the bound."""
    is_beyond: bool
    """Whether all of that interval is on the bound's wrong side."""


def check_reason(check: CheckResult, advice: str) -> str:
    if check["problem"]:
        return f"It cannot be decided, since {check['problem']}."
    if "stopped" in check:
        return _stopped_reason(check, advice)
    if "max_broken" in check:
        return _broken_reason(cast(BrokenResult, check))
    wording = _wording(check)
    claim = f"{wording.found}, which {_conclusion(check, wording.harm)}"
    if check["rule"] != "confident":
        correction = f" {_CORRECTED}" if _passes_by_correction(check) else ""
        return f"{claim}, under the rule `{check['rule']}`.{correction}"
    if check["verdict"] != "inconclusive":
        return f"{claim}."
    if not check["rows_needed"]:
        return f"{claim}. It lies on that bound, so more rows would not settle it. {advice}"
    if not wording.spans_bound:
        claim += ", once the number of checks is allowed for"
    needed = f"If it holds, about {check['rows_needed']:,} rows would settle it; there are {check['n']:,}."
    return f"{claim}. {needed} {advice}"


def _passes_by_correction(check: CheckResult) -> bool:
    """The intervals that are shown are uncorrected, and failures are not."""
    if check["rule"] != "unless_worse" or check["verdict"] != "pass" or "max_broken" in check:
        return False
    return _wording(check).is_beyond


def _stopped_reason(check: CheckResult, advice: str) -> str:
    if "max_broken" in check:
        counted = cast(BrokenResult, check)
        found = f"It breaks {counted['broken']:,}, with {counted['max_broken']:,} allowed,"
    else:
        found = _wording(check).found
    seen = f"{found} on the {check['n']:,} samples that ran"
    if check["stopped"] == "open":
        return f"{seen}. It was left open, since the candidate's verdict does not hang on it."
    outcome = "stay inconclusive" if check["verdict"] == "inconclusive" else check["verdict"]
    under = "" if check["rule"] == "confident" else f" under the rule `{check['rule']}`"
    remark = _CORRECTED if _passes_by_correction(check) else advice
    return f"{seen}, so the full run is all but certain to {outcome}{under}. {remark}".rstrip()


def _broken_reason(check: BrokenResult) -> str:
    outcome = "within" if check["verdict"] == "pass" else "more than"
    return f"It breaks {check['broken']:,} of {check['n']:,} samples, {outcome} the {check['max_broken']:,} allowed."


def _wording(check: CheckResult) -> _Wording:
    if "floor" in check:
        floor = cast(FloorResult, check)["floor"]
        found = f"The value is {number(check['value'])} ({interval(check)})"
        spans_bound = _spans(check["low"], floor, check["high"])
        return _Wording(found, f"the floor of {floor:g}", spans_bound, lies_beyond(check, floor))
    if "min_recovery" in check:
        ratio = cast(RecoveryResult, check)
        found = f"The recovery is {percent(ratio['recovery'])} ({recovery_interval(ratio)})"
        spans_bound = _spans(ratio["recovery_low"], ratio["min_recovery"], ratio["recovery_high"])
        is_beyond = ratio["recovery_high"] is not None and ratio["recovery_high"] < ratio["min_recovery"]
        return _Wording(found, f"a recovery below {percent(ratio['min_recovery'])}", spans_bound, is_beyond)
    compared = cast(MarginResult, check)
    margin = compared["max_drop"]
    found = f"The difference is {number(compared['difference'], signed=True)} ({interval(check, signed=True)})"
    change, bound = ("drop", -margin) if check["higher_is_better"] else ("rise", margin)
    spans_bound = _spans(check["low"], bound, check["high"])
    return _Wording(found, f"a {change} of more than {margin:g}", spans_bound, lies_beyond(check, bound))


def lies_beyond(check: CheckResult, bound: float) -> bool:
    """Whether its whole interval is on the worse side of the bound."""
    if check["higher_is_better"]:
        return check["high"] is not None and check["high"] < bound
    return check["low"] is not None and check["low"] > bound


def _spans(low: float | None, bound: float, high: float | None) -> bool:
    return (low is None or low <= bound) and (high is None or bound <= high)


def _conclusion(check: CheckResult, harm: str) -> str:
    if "floor" in check:
        verbs = {"pass": "clears", "fail": "misses", "inconclusive": "may or may not clear"}
        if check["rule"] == "unless_worse":
            verbs["pass"] = "is not shown to miss"
    elif check["rule"] == "observed":
        verbs = {"pass": "is not", "fail": "is"}
    else:
        verbs = {"pass": "rules out", "fail": "shows", "inconclusive": "neither shows nor rules out"}
        if check["rule"] == "unless_worse":
            verbs["pass"] = "does not show"
    return f"{verbs[check['verdict']]} {harm}"


def topic_of(check: CheckResult) -> str:
    return "overall" if is_overall(check) else f"{benchmark_label(check)}, {check['metric']}"


def gate_reason(verdict: Verdict, checks: Sequence[CheckResult], limit: int | None) -> str:
    deciding = [check for check in checks if check["verdict"] == verdict]
    first = f"{deciding[0]['candidate']} on {topic_of(deciding[0])}. {deciding[0]['reason']}"
    if len(checks) == 1:
        reason = first
    elif verdict == "pass":
        rules = sorted({f"`{check['rule']}`" for check in checks})
        under = "" if rules == ["`confident`"] else f", under {' and '.join(rules)}"
        reason = f"All {len(checks)} checks pass{under}."
        for check in filter(_passes_by_correction, checks):
            reason += f" Note {check['candidate']} on {topic_of(check)}. {_CORRECTED}"
    else:
        state = "failed" if verdict == "fail" else "stayed open"
        lead_in = ", the first for" if len(deciding) > 1 else ":"
        reason = f"{len(deciding)} of {len(checks)} checks {state}{lead_in} {first}"
    return reason if limit is None else f"{reason} The run was limited to {limit} samples of each benchmark."


def changes_since_baseline(comparisons: Sequence[BaselineResult]) -> list[str]:
    remarks = []
    for check in comparisons:
        if check["has_other_scoring"]:
            remarks.append(f"The scoring of {check['benchmark']} has changed, so the baseline was scored again.")
        changes = {
            "deleted": check["deleted"],
            "changed and left out": check["changed"],
            "given another target": check["retargeted"],
        }
        if counts := ", ".join(f"{count} {words}" for words, count in changes.items() if count):
            remarks.append(f"Samples of {benchmark_label(check)} since the baseline: {counts}.")
    return list(dict.fromkeys(remarks))
