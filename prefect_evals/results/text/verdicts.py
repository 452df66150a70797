"""Differences and verdicts, in words and as tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from prefect_evals.results.text.tables import Table
from prefect_evals.utils.escapes import visible_line

Entry = Mapping[str, Any]


def number(value: float | None, *, signed: bool = False) -> str:
    return "-" if value is None else f"{value:+.4f}" if signed else f"{value:.4f}"


def interval(entry: Entry, *, signed: bool = False) -> str:
    ends = (number(entry[key], signed=signed) for key in ("low", "high"))
    return "-" if entry["low"] is None else " to ".join(ends)


def metric_label(entry: Entry) -> str:
    notes = ["lower is better"] * (not entry["higher_is_better"]) + ["model-labelled"] * entry["model_labelled"]
    return str(entry["metric"]) + (f" ({', '.join(notes)})" if notes else "")


def reason_for(entry: Entry) -> str:
    if entry["problem"]:
        return f"It cannot be decided, since {entry['problem']}."
    if "floor" in entry:
        found = f"The value is {number(entry['value'])} ({interval(entry)})"
        words = {"pass": "clears", "fail": "misses", "inconclusive": "may or may not clear"}[entry["verdict"]]
        bound, claim = entry["floor"], f"{words} the floor of {entry['floor']:g}"
    else:
        found = f"The difference is {number(entry['difference'], signed=True)} ({interval(entry, signed=True)})"
        words = {"pass": "rules out", "fail": "shows", "inconclusive": "neither shows nor rules out"}[entry["verdict"]]
        bound = -entry["max_drop"] if entry["higher_is_better"] else entry["max_drop"]
        claim = f"{words} a {'drop' if entry['higher_is_better'] else 'rise'} of more than {entry['max_drop']:g}"
    if entry["verdict"] != "inconclusive":
        return f"{found}, which {claim}."
    allowance = "" if entry["low"] <= bound <= entry["high"] else ", once the number of checks is allowed for"
    if not entry["rows_needed"]:
        return f"{found}, which {claim}. It lies on that bound, so more rows would not settle it."
    advice = f"If it holds, about {entry['rows_needed']:,} rows would settle it; there are {entry['n']:,}."
    return f"{found}, which {claim}{allowance}. {advice}"


def overall_reason(verdict: str, entries: Sequence[Entry], limit: int | None) -> str:
    deciding = [each for each in entries if each["verdict"] == verdict]
    first = "{candidate} on {benchmark}, {metric}. {reason}".format_map(deciding[0])
    if len(entries) == 1:
        reason = first
    elif verdict == "pass":
        reason = f"All {len(entries)} checks pass."
    else:
        state = "failed" if verdict == "fail" else "stayed open"
        reason = f"{len(deciding)} of {len(entries)} checks {state}{', the first for' if deciding[1:] else ':'} {first}"
    return reason + ("" if limit is None else f" The run was limited to {limit} samples of each benchmark.")


def changes_since_baseline(comparisons: Sequence[Entry]) -> list[str]:
    words = {"deleted": "deleted", "changed": "changed and left out", "retargeted": "given another target"}
    remarks = []
    for entry in comparisons:
        if entry["has_other_scoring"]:
            remarks.append(f"The scoring of {entry['benchmark']} has changed, so the baseline was scored again.")
        if counts := ", ".join(f"{entry[key]} {word}" for key, word in words.items() if entry[key]):
            remarks.append(f"Samples of {entry['benchmark']} since the baseline: {counts}.")
    return list(dict.fromkeys(remarks))


def difference_table(entries: Sequence[Entry]) -> Table:
    is_gated = any("verdict" in each for each in entries)
    header = ["benchmark", "candidate", "metric", "baseline", "value", "difference", "95% interval", "p", "rows"]
    table = [[*header, "fixed", "broken", *["margin", "verdict"] * is_gated]]
    for each in entries:
        p_value = "-" if each["p_value"] is None else "<0.0001" if each["p_value"] < 1e-4 else f"{each['p_value']:.4f}"
        values = [number(each["baseline_value"]), number(each["value"]), number(each["difference"], signed=True)]
        line = [each["benchmark"], each["candidate"], metric_label(each), *values, interval(each, signed=True), p_value]
        line += ["-" if each["difference"] is None else str(each[key]) for key in ("n", "fixed", "broken")]
        gated = [f"{each['max_drop']:g}", each["verdict"]] if "verdict" in each else ["-", "-"]
        table.append(line + (gated if is_gated else []))
    return table


def floor_table(entries: Sequence[Entry]) -> Table:
    table = [["benchmark", "candidate", "metric", "value", "95% interval", "rows", "floor", "verdict"]]
    for each in entries:
        numbers = [number(each["value"]), interval(each), str(each["n"]), f"{each['floor']:g}"]
        table.append([each["benchmark"], each["candidate"], metric_label(each), *numbers, each["verdict"]])
    return table


def gate_tables(gate: Entry) -> list[Table]:
    tables = difference_table(gate["comparisons"]), floor_table(gate["floors"])
    return [table for table in tables if table[1:]]


def verdict_line(gate: Entry) -> str:
    promoted = f" Promoted to {gate['promoted']}." if gate["promoted"] else ""
    return visible_line(f"Gate: {gate['verdict'].upper()}. {gate['reason']}{promoted}")


def drift_table(entries: Sequence[Entry], speeds: Mapping[str, float]) -> Table:
    header = ["benchmark", "candidate", "equal outputs", "diverges at", "top token", "log-prob. change", "scored"]
    table = [[*header, "tokens/s"]]
    for each in entries:
        equal = f"{each['equal_outputs']} of {each['outputs']}" if each["outputs"] else "-"
        place = "-" if each["diverges_at"] is None else f"char. {each['diverges_at']:g}"
        odds = [number(each["top_token_agreement"]), number(each["logprob_change"], signed=True), str(each["scored"])]
        name = each["candidate"] + " (reference)" * (each["candidate"] == each["reference"])
        table.append([each["benchmark"], name, equal, place, *odds, str(speeds.get(each["candidate"], "-"))])
    return table
