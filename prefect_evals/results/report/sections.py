"""A report's tables, which its forms share."""

from prefect_evals.results.report.content import Content
from prefect_evals.results.text.groups import short_names
from prefect_evals.results.text.scores import rows_of
from prefect_evals.results.text.tables import Table
from prefect_evals.results.text.verdicts import interval, metric_label, number

_HEALTH = {"failed": "failed", "cut_off": "cut off", "empty": "empty", "truncated": "cut prompt"}


def scores(content: Content) -> Table:
    table = [["benchmark", "candidate", "metric", "value", "95% interval", "rows", "no answer"]]
    for each in content.scores:
        numbers = [number(each["value"]), interval(each), rows_of(each), str(each["no_answer"])]
        table.append([each["benchmark"], each["candidate"], metric_label(each), *numbers])
    return table


def health(content: Content) -> Table:
    table = [["benchmark", "candidate", "rows", *_HEALTH.values(), "tokens/s"]]
    for each in content.manifest["rows"]:
        counts = [rows_of(each), *(str(each.get(key, "-")) for key in _HEALTH)]
        table.append([each["benchmark"], each["candidate"], *counts, str(content.speeds.get(each["candidate"], "-"))])
    return table


def groups(content: Content) -> Table:
    table = [["benchmark", "group", "candidate", "metric", "value", "stderr", "rows"]]
    entries = sorted(content.manifest.get("groups", ()), key=lambda each: (each["benchmark"], each["group"]))
    shown = short_names(each["group"] for each in entries)
    for each in entries:
        names = [each["benchmark"], shown[each["group"]], each["candidate"], metric_label(each)]
        table.append([*names, number(each["value"]), number(each["stderr"]), str(each["n"])])
    return table


def without_a_gate(content: Content) -> str:
    if content.history[-1].get("is_lost"):
        return "This version's run left no record, so its verdict is unknown. Run its spec again."
    if not content.manifest["complete"]:
        return "This version is incomplete, and its run had no gate."
    limited = f" It was limited to {content.limit} samples of each benchmark." if content.limit else ""
    return f"This run had no gate, so nothing here says whether a candidate may ship.{limited}"
