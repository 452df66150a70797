"""For people: how far a judge agrees with the user's labels, and which labels are taken for which."""

from collections.abc import Iterator, Sequence

from prefect_evals.results.text.groups import short_names
from prefect_evals.results.text.tables import Table
from prefect_evals.results.text.verdicts import number
from prefect_evals.scoring.results import ConfusionCell, JudgeAgreement, MetricResult
from prefect_evals.store.documents import VersionResults

# A wider matrix fits no screen, and stays in the JSON.
_MOST_COLUMNS = 12
_MOST_ROWS = 100


def agreement_table(judges: Sequence[JudgeAgreement]) -> Table:
    table = [["benchmark", "candidate", "metric", "rows", "agreement", "95% interval", "kappa", "95% interval"]]
    for judge in judges:
        agreement = [number(judge["agreement"]), _interval(judge["agreement_interval"])]
        kappa = [number(judge["kappa"]), _interval(judge["kappa_interval"])]
        table.append([judge["benchmark"], judge["candidate"], judge["metric"], str(judge["n"]), *agreement, *kappa])
    return table


def _interval(ends: list[float] | None) -> str:
    return " to ".join(map(number, ends)) if ends else "-"


def disagreement_table(judges: Sequence[JudgeAgreement]) -> Table:
    table = [["benchmark", "candidate", "metric", "sample", "label", "judged"]]
    for judge in judges:
        names = [judge["benchmark"], judge["candidate"], judge["metric"]]
        table += [[*names, row["sample_id"], row["label"], row["grade"]] for row in judge["disagreements"][:_MOST_ROWS]]
    return table


def judge_confusions(judges: Sequence[JudgeAgreement]) -> Table:
    return _confusion_table([(judge, judge["confusion"]) for judge in judges], "judged")


def label_confusions(metrics: Sequence[MetricResult]) -> Table:
    scored = (metric for metric in metrics if metric["value"] is not None)
    return _confusion_table([(metric, metric.get("confusion", [])) for metric in scored], "said")


def _confusion_table(matrices: Sequence[tuple[JudgeAgreement | MetricResult, list[ConfusionCell]]], verb: str) -> Table:
    """A line for each label, and a column for each that it was taken for."""
    shown = [(subject, cells) for subject, cells in matrices if len(_columns([cells])) <= _MOST_COLUMNS]
    columns = _columns([cells for _, cells in shown])
    names = short_names(column for column in columns if column is not None)
    headers = [f"{verb} {'(other)' if column is None else names[column]}" for column in columns]
    table = [["benchmark", "candidate", "metric", "label", *headers]]
    for subject, cells in shown:
        counts = {(cell["label"], cell["predicted"]): cell["n"] for cell in cells}
        for label in dict.fromkeys(cell["label"] for cell in cells):
            line = [str(counts.get((label, column), 0)) for column in columns]
            table.append([subject["benchmark"], subject["candidate"], subject["metric"], names[label], *line])
    return table


def _columns(matrices: Sequence[list[ConfusionCell]]) -> list[str | None]:
    cells = [cell for matrix in matrices for cell in matrix]
    named = dict.fromkeys([*(cell["label"] for cell in cells), *(cell["predicted"] for cell in cells)])
    return sorted(named, key=lambda column: column is None)


def agreement_notices(results: VersionResults) -> Iterator[str]:
    for judge in results.get("judges", []):
        who = f"{judge['benchmark']}, {judge['candidate']}, {judge['metric']}"
        if judge["ungraded"]:
            yield f"{who}: {judge['ungraded']} labelled rows got no grade, and are left out of the agreement."
        if judge["n"] and judge["kappa"] is None:
            yield f"{who}: kappa needs two grades or more. Label both good and bad answers."
        if count := len(judge["disagreements"]):
            yield f"{who}: {count} of {judge['n']} grades differ from your labels. `rows --disagree` lists them."
