"""Differences and verdicts as tables."""

from collections.abc import Mapping, Sequence
from typing import TypeGuard

from prefect_evals.results.text.tables import Table
from prefect_evals.scoring.results import DriftResult, MetricResult
from prefect_evals.store.gate_results import (
    BrokenResult,
    CheckResult,
    DifferenceResult,
    FloorResult,
    GateResult,
    MarginResult,
    MetricEstimate,
    MetricId,
    RecoveryResult,
)
from prefect_evals.utils.escapes import visible_line


def number(value: float | None, *, signed: bool = False) -> str:
    if value is None:
        return "-"
    return f"{value:+.4f}" if signed else f"{value:.4f}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def recovery_interval(check: RecoveryResult) -> str:
    if check["recovery_low"] is None:
        return "-"
    high = "or more" if check["recovery_high"] is None else f"to {percent(check['recovery_high'])}"
    return f"{percent(check['recovery_low'])} {high}"


def interval(estimate: MetricEstimate, *, signed: bool = False) -> str:
    ends = (number(end, signed=signed) for end in (estimate["low"], estimate["high"]))
    return "-" if estimate["low"] is None else " to ".join(ends)


def is_overall(metric: MetricId | MetricResult) -> bool:
    return metric["benchmark"] == metric["metric"] == "overall"


def benchmark_label(metric: MetricId | MetricResult) -> str:
    return f"{metric['benchmark']}: {metric['group']}" if "group" in metric else metric["benchmark"]


def metric_label(metric: MetricId) -> str:
    applies = {"lower is better": not metric["higher_is_better"], "model-labelled": metric["model_labelled"]}
    notes = ", ".join(note for note in applies if applies[note])
    return f"{metric['metric']} ({notes})" if notes else metric["metric"]


def score_label(metric: MetricResult) -> str:
    """Beside a bare score, which needs no word on its direction."""
    return f"{metric['metric']} (model-labelled)" if metric.get("model_labelled") else metric["metric"]


def is_gated(difference: DifferenceResult) -> TypeGuard[MarginResult]:
    return "verdict" in difference


def difference_table(differences: Sequence[DifferenceResult]) -> Table:
    header = ["benchmark", "candidate", "metric", "baseline", "value", "difference", "95% interval", "p", "rows"]
    table = [[*header, "fixed", "broken"]]
    for found in differences:
        line = _names(found)
        line += [number(found["baseline_value"]), number(found["value"]), number(found["difference"], signed=True)]
        is_tiny = found["p_value"] is not None and found["p_value"] < 1e-4
        line += [interval(found, signed=True), "<0.0001" if is_tiny else number(found["p_value"])]
        counts = (found["n"], found["fixed"], found["broken"])
        table.append(line + ["-" if found["difference"] is None else str(count) for count in counts])
    checks = [found if is_gated(found) else None for found in differences]
    if not any(checks):
        return table
    table[0].append("margin")
    for line, check in zip(table[1:], checks, strict=True):
        line.append(f"{check['max_drop']:g}" if check else "-")
    return _with_verdicts(table, checks)


def _names(metric: MetricId) -> list[str]:
    return [benchmark_label(metric), metric["candidate"], metric_label(metric)]


def _with_verdicts(table: Table, checks: Sequence[CheckResult | None]) -> Table:
    """The rules get a column unless all are the default."""
    rules = [check.get("rule", "confident") if check else "-" for check in checks]
    columns = [["rule", *rules]] if set(rules) - {"confident", "-"} else []
    columns.append(["verdict", *(check["verdict"] if check else "-" for check in checks)])
    return [[*line, *cells] for line, *cells in zip(table, *columns, strict=True)]


def floor_table(checks: Sequence[FloorResult]) -> Table:
    table = [["benchmark", "candidate", "metric", "value", "95% interval", "rows", "floor"]]
    for check in checks:
        table.append([*_names(check), number(check["value"]), interval(check), str(check["n"]), f"{check['floor']:g}"])
    return _with_verdicts(table, checks)


def recovery_table(checks: Sequence[RecoveryResult]) -> Table:
    table = [["benchmark", "candidate", "metric", "baseline", "value", "recovery", "95% interval", "rows", "minimum"]]
    for check in checks:
        values = [number(check["baseline_value"]), number(check["value"]), percent(check["recovery"])]
        table.append(
            [*_names(check), *values, recovery_interval(check), str(check["n"]), percent(check["min_recovery"])]
        )
    return _with_verdicts(table, checks)


def broken_table(checks: Sequence[BrokenResult]) -> Table:
    table = [["benchmark", "candidate", "metric", "rows", "fixed", "broken", "maximum"]]
    for check in checks:
        counts = ["-" if check["difference"] is None else str(check[key]) for key in ("n", "fixed", "broken")]
        table.append([*_names(check), *counts, str(check["max_broken"])])
    return _with_verdicts(table, checks)


def candidate_table(gate: GateResult) -> Table:
    """Which may ship. A lone candidate's verdict is the gate's, so it gets no line."""
    candidates = gate.get("candidates", [])
    lines = [[found["candidate"], found["verdict"]] for found in candidates] if candidates[1:] else []
    return [["candidate", "verdict"], *lines]


def gate_tables(gate: GateResult) -> list[Table]:
    tables = [
        difference_table(gate["comparisons"]),
        recovery_table(gate.get("recoveries", [])),
        broken_table(gate.get("broken", [])),
        floor_table(gate["floors"]),
        candidate_table(gate),
    ]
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
    if any("kl" in drift for drift in drifts):
        for line, cell in zip(table, ["KL", *map(_kl, drifts)], strict=True):
            line.insert(len(header) - 1, cell)
    return table


def _kl(drift: DriftResult) -> str:
    kl = drift.get("kl")
    return "-" if kl is None else f"{kl:.3g}{'' if drift['kl_exact'] or not kl else ' (estimated)'}"
