"""Macro F1, and each label's precision, recall and F1."""

from typing import Literal

from prefect_evals.scoring.aggregate import Counts, Pooled, Totals
from prefect_evals.scoring.base import Case, RowScore, Scorer
from prefect_evals.scoring.results import LabelScore, MetricResult


class MacroF1(Scorer):
    """Over the labels that are some row's target: whatever else a model says is a miss, and no class of its own."""

    name: Literal["macro_f1"] = "macro_f1"
    ignore_case: bool = False
    kinds = ("generation", "choices")

    def score_row(self, case: Case) -> RowScore:
        fold = str.casefold if self.ignore_case else str
        said = fold(case.answer.strip())
        accepted = [fold(target.strip()) for target in case.expected.targets]
        is_right = said in accepted
        counts = {f"wanted {said if is_right else accepted[0]}": 1, f"said {said}": 1, f"right {said}": int(is_right)}
        return RowScore(float(is_right), case.answer.strip() or None, counts)

    def score_failed_row(self, case: Case) -> RowScore | None:
        return self.score_row(Case("", case.expected)) if case.expected.targets else None

    def totals(self) -> Totals:
        return Pooled(self.name, _macro_f1, _of_labels)


def label_scores(counts: Counts) -> list[LabelScore]:
    scores = []
    for label in (key.removeprefix("wanted ") for key, count in counts.items() if key.startswith("wanted ") and count):
        wanted, said, right = (counts.get(f"{kind} {label}", 0) for kind in ("wanted", "said", "right"))
        precision = right / said if said else None
        f1 = 2 * right / (wanted + said)
        scores.append(LabelScore(label=label, precision=precision, recall=right / wanted, f1=f1, n=int(wanted)))
    return scores


def score_groups_of_labels(whole: list[LabelScore], groups: list[MetricResult]) -> None:
    """Where each label lies in one group, its false positives lie in the others, so it is scored over all the rows."""
    if len(groups) < 2 or sum(len(group["labels"]) for group in groups) > len(whole):
        return
    by_label = {score["label"]: score for score in whole}
    for group in groups:
        if group["value"] is not None:
            group["labels"] = [by_label[score["label"]] for score in group["labels"]]
            group["value"] = sum(score["f1"] for score in group["labels"]) / len(group["labels"])
            group["stderr"] = None


def _of_labels(counts: Counts) -> Counts:
    """A model that rambles says something new in each row."""
    return {key: count for key, count in counts.items() if f"wanted {key.partition(' ')[2]}" in counts}


def _macro_f1(counts: Counts) -> float:
    scores = label_scores(counts)
    return sum(score["f1"] for score in scores) / len(scores)
