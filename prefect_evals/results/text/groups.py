"""Groups and labels for people: each gets a short name of its own, and a long list is summed up."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from prefect_evals.results.text.tables import Table
from prefect_evals.results.text.verdicts import number
from prefect_evals.scoring.results import MetricResult
from prefect_evals.utils.escapes import visible_line

MOST_LISTED = 60
"""MMLU has 57 subjects."""
_LONGEST_NAME = 60


def short_names(values: Iterable[str]) -> dict[str, str]:
    """Distinct values get distinct names."""
    names = {}
    used = Counter[str]()
    for value in sorted(set(values), key=lambda value: (_short(value) != value, value)):
        name = base = _short(value)
        while used[name]:
            used[base] += 1
            name = f"{base} ({used[base]})"
        names[value] = name
        used[name] = 1
    return names


def _short(value: str) -> str:
    if not value:
        return "(blank)"
    shown = visible_line(value[:_LONGEST_NAME]) + ("..." if len(value) > _LONGEST_NAME else "")
    return shown if shown == " ".join(shown.split()) else f'"{shown}"'


def listed_groups(groups: Sequence[MetricResult]) -> list[MetricResult]:
    """Those of benchmarks that have few enough, each with its short name as its `group`."""
    listed: list[MetricResult] = []
    for benchmark in dict.fromkeys(group["benchmark"] for group in groups):
        own = [group for group in groups if group["benchmark"] == benchmark]
        names = short_names(group["group"] for group in own)
        if len(names) <= MOST_LISTED:
            listed += [{**group, "group": names[group["group"]]} for group in own]
    return listed


def unlisted_groups(groups: Sequence[MetricResult]) -> list[str]:
    by_metric = defaultdict(list)
    for group in groups:
        by_metric[group["benchmark"], group["candidate"], group["metric"]].append(group)
    return [
        f"{', '.join(names)}: {len(own):,} groups{_spread(own)}. `show --json` lists them all."
        for names, own in by_metric.items()
        if len(own) > MOST_LISTED
    ]


def _spread(groups: list[MetricResult]) -> str:
    ranked = sorted((group for group in groups if group["value"] is not None), key=lambda group: group["value"] or 0)
    if not ranked:
        return ""
    low, high = (f"{number(end['value'])} ({_short(end['group'])})" for end in (ranked[0], ranked[-1]))
    return f", from {low} to {high}, with a median of {number(ranked[len(ranked) // 2]['value'])}"


def label_table(metrics: Sequence[MetricResult]) -> Table:
    table = [["benchmark", "candidate", "label", "precision", "recall", "F1", "rows"]]
    for metric in metrics:
        labels = metric.get("labels", [])
        if metric["value"] is None or len(labels) > MOST_LISTED:
            continue
        names = short_names(score["label"] for score in labels)
        for score in labels:
            numbers = [number(score["precision"]), number(score["recall"]), number(score["f1"])]
            table.append([metric["benchmark"], metric["candidate"], names[score["label"]], *numbers, str(score["n"])])
    return table
