"""A report's sections, which its forms share."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from prefect_evals.results.report.content import Content, metric_key
from prefect_evals.results.text.costs import cost_table
from prefect_evals.results.text.groups import label_table, short_names
from prefect_evals.results.text.labels import agreement_table, disagreement_table, judge_confusions, label_confusions
from prefect_evals.results.text.scores import rows_of
from prefect_evals.results.text.suite import suite_table
from prefect_evals.results.text.tables import Table
from prefect_evals.results.text.verdicts import (
    broken_table,
    difference_table,
    drift_table,
    floor_table,
    interval,
    metric_label,
    number,
    recovery_table,
)
from prefect_evals.scoring.failures import failures_by_kind
from prefect_evals.scoring.results import MetricResult, RowCounts
from prefect_evals.store.documents import RunRecord

_HEALTH = {"cut_off": "cut off", "empty": "empty", "truncated": "cut prompt"}
_OVERALL = "The weighted mean of these metrics, each scaled from 0 to 1."
_HINTS = {
    "scores": "Each with its 95% confidence interval. Two that overlap may still differ: the differences pair their "
    "rows.",
    "differences": "Intervals and p-values are each comparison's own. Verdicts also allow for the number of checks.",
    "recovery": "A candidate's score over the baseline's.",
    "judges": "Kappa is the agreement beyond chance: 1 is perfect, and 0 is no better than guessing.",
    "disagreements": "The first hundred for each judge. `rows --disagree` lists them all.",
    "groups": "The worst first. A small group can move far by chance.",
    "drift": "Unequal outputs diverge at this character, at the median. Along the reference's text: the share of its "
    "tokens that a candidate finds the likeliest, and the change in log-probability for each.",
    "cost": "In the currency of each price. A reused answer keeps its time, and a dash is a figure that is unknown.",
    "history": "Earlier versions may have had other data or scorers.",
    "speed": "From the latest run that generated on each, whose host and benchmarks may differ. Adapters of one model "
    "share a figure.",
}


class Section(NamedTuple):
    id: str
    title: str
    table: Table
    hint: str | None = None
    is_long: bool = False
    """The page folds all but its first lines."""


def sections_of(content: Content) -> list[Section]:
    """What decides the verdict comes first. A table may have no lines."""
    manifest, gate = content.manifest, content.gate
    recovery = f" Recovery is a score over that of {gate['baseline']}." if gate and gate["baseline"] else ""
    sections = [
        Section("overall", "Overall", suite_table(content.overall), _OVERALL + recovery),
        Section("differences", f"Against {content.baseline_label}", difference_table(content.differences)),
        Section("recovery", "Recovery", recovery_table(gate.get("recoveries", []) if gate else [])),
        Section("broken", "Broken samples", broken_table(gate.get("broken", []) if gate else [])),
        Section("floors", "Floors", floor_table(gate["floors"] if gate else [])),
        Section("scores", "Scores", _scores(content)),
        Section("judges", "Judges against your labels", agreement_table(manifest.get("judges", []))),
        Section("grades", "Judges' grades by label", judge_confusions(manifest.get("judges", []))),
        Section("disagreements", "Disagreements", disagreement_table(manifest.get("judges", [])), is_long=True),
        Section("groups", "Groups", _groups(content), is_long=True),
        Section("labels", "Labels", label_table(manifest["metrics"]), is_long=True),
        Section("confusion", "Confusion", label_confusions(manifest["metrics"]), is_long=True),
        Section("drift", "Drift", drift_table(manifest.get("drift", []), content.speeds)),
        Section("cost", "Cost and latency", cost_table(content.costs)),
        Section("history", "History", _history(content), is_long=True),
        Section("speed", "Quality against speed", []),
        Section("health", "Health", _health(content)),
    ]
    return [section._replace(hint=section.hint or _HINTS.get(section.id)) for section in sections]


def _scores(content: Content) -> Table:
    table = [["benchmark", "candidate", "metric", "value", "95% interval", "rows", "no answer"]]
    for score in content.scores:
        numbers = [number(score["value"]), interval(score), rows_of(score), str(score["no_answer"])]
        table.append([score["benchmark"], score["candidate"], metric_label(score), *numbers])
    return table


def _failures(rows: Iterable[RowCounts]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for counts in rows:
        totals.update(failures_by_kind(counts))
    return totals


def _health(content: Content) -> Table:
    kinds = [kind for kind, total in _failures(content.manifest["rows"]).items() if total or kind != "unusable"]
    table = [["benchmark", "candidate", "rows", *kinds, *_HEALTH.values(), "tokens/s", "served by"]]
    for pair in content.manifest["rows"]:
        failures = [str(failures_by_kind(pair).get(kind, "-")) for kind in kinds]
        counts = [rows_of(pair), *failures, *(str(pair.get(key, "-")) for key in _HEALTH)]
        speed = str(content.speeds.get(pair["candidate"], "-"))
        served = ", ".join(f"{model} ({rows})" for model, rows in pair.get("served_models", {}).items())
        table.append([pair["benchmark"], pair["candidate"], *counts, speed, served])
    return _without_empty_columns(table)


def _groups(content: Content) -> Table:
    results = content.manifest.get("groups", [])
    changes = content.group_changes
    # The baseline's value stands beside each candidate's, so it needs no line of its own.
    compared = {(benchmark, metric, group) for benchmark, _, metric, group in changes}
    results = [
        result
        for result in results
        if result["candidate"] != content.baseline_label
        or (result["benchmark"], result["metric"], result["group"]) not in compared
    ]

    def worst_first(result: MetricResult) -> tuple[int, float]:
        sign = 1 if result.get("higher_is_better", True) else -1
        if change := changes.get(metric_key(result)):
            return 0, sign * (change.value - change.baseline_value)
        return (2, 0) if result["value"] is None else (1, sign * result["value"])

    shown = short_names(result["group"] for result in results)
    table = [["benchmark", "group", "candidate", "metric", "baseline", "value", "difference", "stderr", "rows"]]
    for result in sorted(results, key=worst_first):
        line = [result["benchmark"], shown[result["group"]], result["candidate"], metric_label(result)]
        if change := changes.get(metric_key(result)):
            difference = number(change.value - change.baseline_value, signed=True)
            table.append([*line, number(change.baseline_value), number(change.value), difference, "", str(change.n)])
        else:
            table.append([*line, "", number(result["value"]), "", number(result["stderr"]), str(result["n"])])
    return _without_empty_columns(table)


def _history(content: Content) -> Table:
    """The newest first, with a line for each metric and a column for each of this version's candidates."""
    if len(content.history) < 2:
        return []
    candidates = list(dict.fromkeys(score["candidate"] for score in content.scores))
    metrics = dict.fromkeys((score["benchmark"], score["metric"]) for score in content.scores)
    table = [["date (UTC)", "version", "benchmark", "metric", *candidates, "notes"]]
    for run in reversed(content.history):
        values = {metric_key(result): result["value"] for result in run["metrics"]}
        for benchmark, metric in metrics:
            numbers = [number(values.get((benchmark, name, metric, None))) for name in candidates]
            table.append([date_of(run), run["version"], benchmark, metric, *numbers, _notes(content, run)])
    return table


def date_of(run: RunRecord) -> str:
    """Its start, since a run's own report is written before its end."""
    return run["started"][:16].replace("T", " ")


def _notes(content: Content, run: RunRecord) -> str:
    gate = run.get("gate")
    verdict, promoted = (gate["verdict"], gate["promoted"]) if gate else (None, None)
    is_own = run["version"] == content.manifest["version"]
    applies = {
        "this version": is_own,
        "the baseline": not is_own and content.baseline and content.baseline.manifest["version"] == run["version"],
        f"gate: {verdict}": verdict,
        f"promoted to {promoted}": promoted,
        "stopped early, so partial": run.get("stopped"),
        "incomplete": not run["complete"],
        f"limited to {run['limit']}": run["limit"],
        **{f"{total} {kind}": total for kind, total in _failures(run["rows"]).items()},
    }
    return ", ".join(note for note in applies if applies[note])


def _without_empty_columns(table: Table) -> Table:
    kept = [column for column in zip(*table, strict=True) if any(column[1:])]
    return [list(line) for line in zip(*kept, strict=True)]


def without_a_gate(content: Content) -> str:
    if not content.history:
        return "This version's run left no record, so its verdict is unknown. Run its spec again."
    if not content.manifest["complete"]:
        return "This version is incomplete, and its run had no gate."
    limited = f" It was limited to {content.limit} samples of each benchmark." if content.limit else ""
    return f"This run had no gate, so nothing here says whether a candidate may ship.{limited}"
