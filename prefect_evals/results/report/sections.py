"""A report's tables, which its forms share."""

from prefect_evals.results.report.content import Content
from prefect_evals.results.text.groups import short_names
from prefect_evals.results.text.scores import rows_of
from prefect_evals.results.text.tables import Table
from prefect_evals.results.text.verdicts import interval, metric_label, number

_HEALTH = {"failed": "failed", "cut_off": "cut off", "empty": "empty", "truncated": "cut prompt"}


def scores(content: Content) -> Table:
    table = [["benchmark", "candidate", "metric", "value", "95% interval", "rows", "no answer"]]
    for score in content.scores:
        numbers = [number(score["value"]), interval(score), rows_of(score), str(score["no_answer"])]
        table.append([score["benchmark"], score["candidate"], metric_label(score), *numbers])
    return table


def health(content: Content) -> Table:
    table = [["benchmark", "candidate", "rows", *_HEALTH.values(), "tokens/s"]]
    for pair in content.manifest["rows"]:
        counts = [rows_of(pair), *(str(pair.get(key, "-")) for key in _HEALTH)]
        table.append([pair["benchmark"], pair["candidate"], *counts, str(content.speeds.get(pair["candidate"], "-"))])
    return table


def groups(content: Content) -> Table:
    table = [["benchmark", "group", "candidate", "metric", "value", "stderr", "rows"]]
    results = sorted(content.manifest.get("groups", []), key=lambda result: (result["benchmark"], result["group"]))
    shown = short_names(result["group"] for result in results)
    for result in results:
        names = [result["benchmark"], shown[result["group"]], result["candidate"], metric_label(result)]
        table.append([*names, number(result["value"]), number(result["stderr"]), str(result["n"])])
    return table


def without_a_gate(content: Content) -> str:
    if not content.history:
        return "This version's run left no record, so its verdict is unknown. Run its spec again."
    if not content.manifest["complete"]:
        return "This version is incomplete, and its run had no gate."
    limited = f" It was limited to {content.limit} samples of each benchmark." if content.limit else ""
    return f"This run had no gate, so nothing here says whether a candidate may ship.{limited}"
