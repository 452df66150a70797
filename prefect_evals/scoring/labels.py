"""Macro F1, each label's precision, recall and F1, and which labels are taken for which."""

from collections import Counter
from typing import Literal

from prefect_evals.scoring.aggregate import Counts, Pooled, Totals
from prefect_evals.scoring.base import Case, RowScore, Scorer
from prefect_evals.scoring.results import ConfusionCell, LabelScore, MetricResult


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


class Confusion:
    """Sums the parts of `MacroF1`'s rows."""

    def __init__(self) -> None:
        self._pairs: Counter[tuple[str, str]] = Counter()

    def add(self, part: Counts) -> None:
        labels = dict(key.split(" ", 1) for key in part)
        self._pairs[labels["wanted"], labels["said"]] += 1

    def cells(self) -> list[ConfusionCell]:
        labels = {label for label, _ in self._pairs}
        merged: Counter[tuple[str, str | None]] = Counter()
        for (label, said), count in self._pairs.items():
            merged[label, said if said in labels else None] += count
        in_order = sorted(merged, key=lambda pair: (pair[0], pair[1] is None, pair[1]))
        return [ConfusionCell(label=label, predicted=said, n=merged[label, said]) for label, said in in_order]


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
