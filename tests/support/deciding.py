"""Specs whose candidates are columns, so that each row's score is known."""

import json

from project import write_jsonl


def answers(rows, broken=0, fixed=0):
    """`old` is wrong on the last fifth. `new` breaks the first rows, and fixes the last."""
    return [
        {"id": f"s{index}", "q": f"question {index}", "a": "yes", "old": "yes" if index < 0.8 * rows else "no"}
        | {"new": "yes" if broken <= index < 0.8 * rows or index >= rows - fixed else "no"}
        for index in range(rows)
    ]


def columns(project, records, gate=None, names=("old", "new"), **benchmark):
    top = {"candidates": {name: {"column": name} for name in names}} | ({"gate": gate} if gate else {})
    write_jsonl(project.folder / "data.jsonl", records)
    return project.spec(top=top | benchmark.pop("top", {}), **{"id": "id"} | benchmark)


def publish(project, *arguments, limit=None, **keys):
    """The status and the summary."""
    flags = ["--limit", limit] if limit else []
    status, output, log = project.cli("run", columns(project, *arguments, **keys), "--json", *flags)
    assert output, log
    return status, json.loads(output)


def version_of(project, *arguments, **keys):
    return "demo@" + publish(project, *arguments, **keys)[1]["version"]
