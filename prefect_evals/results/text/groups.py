"""Groups and labels for people: each gets a short name of its own, and a long list is summed up."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from prefect_evals.results.text.tables import Table
from prefect_evals.results.text.verdicts import number
from prefect_evals.utils.escapes import visible_line

Entry = Mapping[str, Any]

MOST_LISTED = 60
"""MMLU has 57 subjects."""
_LONGEST_NAME = 60


def short_names(values: Iterable[str]) -> dict[str, str]:
    """Distinct values get distinct names."""
    names, used = {}, Counter[str]()
    for value in sorted(set(values), key=lambda value: (_short(value) != value, value)):
        name = base = _short(value)
        while used[name]:
            used[base] += 1
            name = f"{base} ({used[base]})"
        names[value], used[name] = name, 1
    return names


def _short(value: str) -> str:
    if not value:
        return "(blank)"
    shown = visible_line(value[:_LONGEST_NAME]) + "..." * (len(value) > _LONGEST_NAME)
    return shown if shown == " ".join(shown.split()) else f'"{shown}"'


def listed_groups(groups: Sequence[Entry]) -> list[Entry]:
    """Those of benchmarks that have few enough, each with its short name as its `group`."""
    listed: list[Entry] = []
    for own in _by(groups, "benchmark").values():
        if len(names := short_names(entry["group"] for entry in own)) <= MOST_LISTED:
            listed += [{**entry, "group": names[entry["group"]]} for entry in own]
    return listed


def unlisted_groups(groups: Sequence[Entry]) -> list[str]:
    lines = []
    for place, own in _by(groups, "benchmark", "candidate", "metric").items():
        if len(own) > MOST_LISTED:
            ranked = sorted((entry for entry in own if entry["value"] is not None), key=lambda entry: entry["value"])
            low, middle, high = (ranked[index] for index in (0, len(ranked) // 2, -1)) if ranked else [None] * 3
            ends = [f"{number(end['value'])} ({_short(end['group'])})" for end in (low, high) if end]
            spread = f", from {' to '.join(ends)}, with a median of {number(middle['value'])}" if middle else ""
            lines.append(f"{', '.join(place)}: {len(own):,} groups{spread}. `show --json` lists them all.")
    return lines


def label_table(metrics: Sequence[Entry]) -> Table:
    table = [["benchmark", "candidate", "label", "precision", "recall", "F1", "rows"]]
    for entry in (entry for entry in metrics if entry["value"] is not None):
        labels = entry.get("labels", [])
        names = short_names(score["label"] for score in labels)
        for score in labels if len(labels) <= MOST_LISTED else ():
            numbers = [number(score[key]) for key in ("precision", "recall", "f1")]
            table.append([entry["benchmark"], entry["candidate"], names[score["label"]], *numbers, str(score["n"])])
    return table


def _by(entries: Sequence[Entry], *keys: str) -> dict[tuple[str, ...], list[Entry]]:
    found: dict[tuple[str, ...], list[Entry]] = {}
    for entry in entries:
        found.setdefault(tuple(entry[key] for key in keys), []).append(entry)
    return found
