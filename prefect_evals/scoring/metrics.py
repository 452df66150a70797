"""Running totals over one candidate's rows on one benchmark, or on one group of it."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from prefect_evals.scoring.aggregate import Pooled
from prefect_evals.scoring.base import RowScore, Scorer
from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.labels import MacroF1, label_scores
from prefect_evals.scoring.row import Row
from prefect_evals.tools.calls.transcript import ending_of, faults_in

CUT_OFF = ("length", "context")
_HEALTH = ("expected", "failed", "cut_off", "truncated", "empty", "unfinished_reasoning", "end_unknown")


class _Metric:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._totals = scorer.totals()
        self._counts: Counter[str] = Counter(scored=0, no_answer=0, unreadable=0)
        if isinstance(scorer, Judge) and scorer.against:
            self._counts.update(equal=0, ties=0, flipped=0)
        self._is_void = False
        self._has_a_stand_in = False
        """Whether a row has a score in place of an answer's."""
        self._lowest = math.inf
        """Of the answers' scores."""

    def add(self, cluster: Hashable, row_score: RowScore | None, *, has_failed: bool) -> None:
        if row_score is None:
            self._is_void = True
        elif row_score.value is not None or row_score.part is not None:
            self._totals.add(cluster, row_score.value if row_score.part is None else row_score.part)
            self._counts["scored"] += not has_failed
            self._counts["no_answer"] += row_score.extracted is None and not has_failed
            if row_score.counted_as:
                self._counts[row_score.counted_as] += 1
            if row_score.extracted is None and not row_score.value:
                self._has_a_stand_in = True
            else:
                self._lowest = min(self._lowest, row_score.value or 0)
        else:
            self._counts["unreadable"] += row_score.extracted is not None

    def entry(self) -> dict[str, Any]:
        scorer = self._scorer
        needs_range = scorer.has_unknown_range and self._has_a_stand_in and not 0 <= self._lowest < math.inf
        has_value = self._counts["scored"] and not (self._is_void or needs_range)
        estimate = self._totals.estimate() if has_value else (None, None)
        value, stderr = (number if number is not None and math.isfinite(number) else None for number in estimate)
        facts: dict[str, Any] = {
            "higher_is_better": scorer.higher_is_better,
            "model_labelled": scorer.is_model_labelled,
        }
        if scorer.declared_range:
            facts["range"] = list(scorer.declared_range)
        if needs_range and self._counts["scored"]:
            facts["needs_range"] = True
        if isinstance(scorer, MacroF1) and isinstance(self._totals, Pooled):
            facts["labels"] = sorted(label_scores(self._totals.whole()), key=lambda score: score["label"])
        named = {"metric": scorer.metric_name, "summed_by": self._totals.way}
        return named | {"value": value, "stderr": stderr, **self._counts, **facts}


class Tally:
    def __init__(self, names: Mapping[str, Any], scorers: Sequence[Scorer]) -> None:
        self._names = dict(names)
        self._health: Counter[str] = Counter(dict.fromkeys(_HEALTH, 0))
        self._metrics = [_Metric(scorer) for scorer in scorers]
        self._reasoning_ended_by: Counter[str] = Counter()
        self._endings: Counter[str] = Counter()
        self._tool_faults: Counter[str] = Counter()
        self._first_error: str | None = None

    def add(self, row: Row, answer: str | None, row_scores: Sequence[RowScore | None], cluster: Hashable) -> None:
        """`answer` is `None` where the reasoning has not ended."""
        reason, has_failed = row.finish_reason, bool(row.error)
        self._first_error = self._first_error or row.error
        if ending := ending_of(row.transcript):
            self._endings[ending] += 1
            self._tool_faults.update(faults_in(row.transcript))
        is_text = not has_failed and row.loglikelihoods is None and ending != "call"
        found = {
            "expected": True,
            "failed": has_failed,
            "cut_off": reason in CUT_OFF,
            "truncated": row.truncated,
            "empty": is_text and answer is not None and not answer.strip(),
            "unfinished_reasoning": is_text and answer is None,
            "end_unknown": reason == "unknown" and row.prompt is not None,
        }
        self._health.update(name for name, holds in found.items() if holds)
        if found["unfinished_reasoning"]:
            self._reasoning_ended_by[f"the stop {row.stop!r}" if row.stop else reason] += 1
        for metric, row_score in zip(self._metrics, row_scores, strict=True):
            metric.add(cluster, row_score, has_failed=has_failed)

    def counts(self) -> dict[str, Any]:
        causes = {"first_error": self._first_error, "reasoning_ended_by": dict(self._reasoning_ended_by)}
        of_tools = {"endings": dict(self._endings), "tool_faults": dict(self._tool_faults)} if self._endings else {}
        return self._names | self._health | causes | of_tools

    def metrics(self) -> list[dict[str, Any]]:
        shared = self._names | self._health | {"n": self._health["expected"]}
        return [shared | metric.entry() for metric in self._metrics]
