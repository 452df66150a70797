"""Differences and verdicts, in words and as tables."""

from collections.abc import Mapping, Sequence
from typing import TypeGuard

from prefect_evals.results.text.tables import Table
from prefect_evals.scoring.results import DriftResult
from prefect_evals.store.gate_results import (
    DifferenceResult,
    FloorResult,
    GateResult,
    MarginResult,
    MetricEstimate,
    MetricId,
    Verdict,
)
from prefect_evals.utils.escapes import visible_line


def number(value: float | None, *, signed: bool = False) -> str:
    if value is None:
        return "-"
    return f"{value:+.4f}" if signed else f"{value:.4f}"


def interval(estimate: MetricEstimate, *, signed: bool = False) -> str:
    ends = (number(end, signed=signed) for end in (estimate["low"], estimate["high"]))
    return "-" if estimate["low"] is None else " to ".join(ends)


def metric_label(metric: MetricId) -> str:
    applies = {"lower is better": not metric["higher_is_better"], "model-labelled": metric["model_labelled"]}
    notes = ", ".join(note for note in applies if applies[note])
    return f"{metric['metric']} ({notes})" if notes else metric["metric"]


def is_gated(difference: DifferenceResult) -> TypeGuard[MarginResult]:
    return "verdict" in difference


def floor_reason(check: FloorResult) -> str:
    words = {"pass": "clears", "fail": "misses", "inconclusive": "may or may not clear"}[check["verdict"]]
    found = f"The value is {number(check['value'])} ({interval(check)})"
    return _reason(check, f"{found}, which {words} the floor of {check['floor']:g}", check["floor"])


def margin_reason(check: MarginResult) -> str:
    words = {"pass": "rules out", "fail": "shows", "inconclusive": "neither shows nor rules out"}[check["verdict"]]
    found = f"The difference is {number(check['difference'], signed=True)} ({interval(check, signed=True)})"
    margin = check["max_drop"]
    if check["higher_is_better"]:
        return _reason(check, f"{found}, which {words} a drop of more than {margin:g}", -margin)
    return _reason(check, f"{found}, which {words} a rise of more than {margin:g}", margin)


def _reason(check: MarginResult | FloorResult, claim: str, bound: float) -> str:
    if check["problem"]:
        return f"It cannot be decided, since {check['problem']}."
    if check["verdict"] != "inconclusive":
        return f"{claim}."
    if not check["rows_needed"]:
        return f"{claim}. It lies on that bound, so more rows would not settle it."
    assert check["low"] is not None and check["high"] is not None
    if not check["low"] <= bound <= check["high"]:
        claim += ", once the number of checks is allowed for"
    return f"{claim}. If it holds, about {check['rows_needed']:,} rows would settle it; there are {check['n']:,}."


def overall_reason(verdict: Verdict, checks: Sequence[MarginResult | FloorResult], limit: int | None) -> str:
    deciding = [check for check in checks if check["verdict"] == verdict]
    first = "{candidate} on {benchmark}, {metric}. {reason}".format_map(deciding[0])
    if len(checks) == 1:
        reason = first
    elif verdict == "pass":
        reason = f"All {len(checks)} checks pass."
    else:
        state = "failed" if verdict == "fail" else "stayed open"
        lead_in = ", the first for" if len(deciding) > 1 else ":"
        reason = f"{len(deciding)} of {len(checks)} checks {state}{lead_in} {first}"
    return reason if limit is None else f"{reason} The run was limited to {limit} samples of each benchmark."


def changes_since_baseline(comparisons: Sequence[MarginResult]) -> list[str]:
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
            remarks.append(f"Samples of {check['benchmark']} since the baseline: {counts}.")
    return list(dict.fromkeys(remarks))


def difference_table(differences: Sequence[DifferenceResult]) -> Table:
    header = ["benchmark", "candidate", "metric", "baseline", "value", "difference", "95% interval", "p", "rows"]
    table = [[*header, "fixed", "broken"]]
    for found in differences:
        line = [found["benchmark"], found["candidate"], metric_label(found)]
        line += [number(found["baseline_value"]), number(found["value"]), number(found["difference"], signed=True)]
        is_tiny = found["p_value"] is not None and found["p_value"] < 1e-4
        line += [interval(found, signed=True), "<0.0001" if is_tiny else number(found["p_value"])]
        counts = (found["n"], found["fixed"], found["broken"])
        table.append(line + ["-" if found["difference"] is None else str(count) for count in counts])
    if any(map(is_gated, differences)):
        table[0] += ["margin", "verdict"]
        for line, found in zip(table[1:], differences, strict=True):
            line += [f"{found['max_drop']:g}", found["verdict"]] if is_gated(found) else ["-", "-"]
    return table


def floor_table(checks: Sequence[FloorResult]) -> Table:
    table = [["benchmark", "candidate", "metric", "value", "95% interval", "rows", "floor", "verdict"]]
    for check in checks:
        numbers = [number(check["value"]), interval(check), str(check["n"]), f"{check['floor']:g}"]
        table.append([check["benchmark"], check["candidate"], metric_label(check), *numbers, check["verdict"]])
    return table


def gate_tables(gate: GateResult) -> list[Table]:
    tables = difference_table(gate["comparisons"]), floor_table(gate["floors"])
    return [table for table in tables if len(table) > 1]


def verdict_line(gate: GateResult) -> str:
    promoted = f" Promoted to {gate['promoted']}." if gate["promoted"] else ""
    return visible_line(f"Gate: {gate['verdict'].upper()}. {gate['reason']}{promoted}")


def drift_table(drifts: Sequence[DriftResult], speeds: Mapping[str, float]) -> Table:
    header = ["benchmark", "candidate", "equal outputs", "diverges at", "top token", "log-prob. change", "scored"]
    table = [[*header, "tokens/s"]]
    for drift in drifts:
        name = drift["candidate"]
        line = [drift["benchmark"], f"{name} (reference)" if name == drift["reference"] else name]
        line.append(f"{drift['equal_outputs']} of {drift['outputs']}" if drift["outputs"] else "-")
        line.append("-" if drift["diverges_at"] is None else f"char. {drift['diverges_at']:g}")
        line += [number(drift["top_token_agreement"]), number(drift["logprob_change"], signed=True)]
        table.append([*line, str(drift["scored"]), str(speeds.get(name, "-"))])
    return table
