"""Running totals over one candidate's rows on one benchmark, or on one group of it."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

from prefect_evals.scoring.aggregate import Pooled
from prefect_evals.scoring.base import RowScore, Scorer
from prefect_evals.scoring.failures import is_unusable
from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.labels import Confusion, MacroF1, label_scores
from prefect_evals.scoring.results import Health, MetricResult, PairwiseCounts, RowCounts, Subject
from prefect_evals.scoring.row import Row
from prefect_evals.tools.calls.transcript import ending_of, error_kinds_in

CUT_OFF = ("length", "context")


def zero_is_worst(lowest_score: float) -> bool:
    """Whether a row with no answer may get 0 from a scorer with no range. The lowest of no scores is infinity."""
    return 0 <= lowest_score < math.inf


class _MetricTally:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._totals = scorer.totals()
        self._scored = self._no_answer = self._unreadable = 0
        is_pairwise = isinstance(scorer, Judge) and scorer.against
        self._pairwise = PairwiseCounts(equal=0, ties=0, flipped=0) if is_pairwise else PairwiseCounts()
        self._confusion = Confusion() if isinstance(scorer, MacroF1) else None
        self._is_void = False
        self._has_default_score = False
        """Whether a row has a 0 in place of an answer's score."""
        self._lowest = math.inf
        """Of the answers' scores."""

    def add(self, cluster: Hashable, row_score: RowScore | None, *, has_failed: bool) -> None:
        if row_score is None:
            self._is_void = True
        elif row_score.value is not None or row_score.part is not None:
            self._totals.add(cluster, row_score.value if row_score.part is None else row_score.part)
            self._scored += not has_failed
            self._no_answer += row_score.extracted is None and not has_failed
            if self._confusion:
                self._confusion.add(row_score.part)
            if row_score.counted_as:
                self._pairwise[row_score.counted_as] += 1
            if row_score.extracted is None and not row_score.value:
                self._has_default_score = True
            else:
                self._lowest = min(self._lowest, row_score.value or 0)
        elif row_score.extracted is not None:
            self._unreadable += 1

    def result(self, subject: Subject, health: Health) -> MetricResult:
        scorer = self._scorer
        needs_range = scorer.has_unknown_range and self._has_default_score and not zero_is_worst(self._lowest)
        has_value = self._scored and not (self._is_void or needs_range)
        estimate = self._totals.estimate() if has_value else (None, None)
        value, stderr = (number if number is not None and math.isfinite(number) else None for number in estimate)
        result: MetricResult = {
            **subject,
            **health,
            "n": health["expected"],
            "metric": scorer.metric_name,
            "summed_by": self._totals.aggregation,
            "value": value,
            "stderr": stderr,
            "scored": self._scored,
            "no_answer": self._no_answer,
            "unreadable": self._unreadable,
            **self._pairwise,
            "higher_is_better": scorer.higher_is_better,
            "model_labelled": scorer.is_model_labelled,
        }
        if scorer.declared_range:
            result["range"] = list(scorer.declared_range)
        if needs_range and self._scored:
            result["needs_range"] = True
        if isinstance(scorer, MacroF1) and isinstance(self._totals, Pooled):
            result["labels"] = sorted(label_scores(self._totals.whole()), key=lambda score: score["label"])
        if self._confusion and "group" not in subject:
            result["confusion"] = self._confusion.cells()
        return result


class Tally:
    def __init__(self, subject: Subject, scorers: Sequence[Scorer]) -> None:
        self._subject = subject
        self._health = Health(
            expected=0, failed=0, cut_off=0, truncated=0, empty=0, unfinished_reasoning=0, end_unknown=0
        )
        self._metrics = [_MetricTally(scorer) for scorer in scorers]
        self._reasoning_ended_by: Counter[str] = Counter()
        self._served_models: Counter[str] = Counter()
        self._endings: Counter[str] = Counter()
        self._tool_errors: Counter[str] = Counter()
        self._first_error: str | None = None
        self._unusable = 0

    def add(
        self,
        row: Row,
        answer: str | None,
        row_scores: Sequence[RowScore | None],
        cluster: Hashable,
        *,
        gave_reason: bool = False,
    ) -> None:
        """`answer` is `None` where the reasoning has not ended. `gave_reason` is as in `Completion`."""
        if row.served_model:
            self._served_models[row.served_model] += 1
        has_failed = bool(row.error)
        self._first_error = self._first_error or row.error
        self._unusable += is_unusable(row.error) if row.error else 0
        if ending := ending_of(row.transcript):
            self._endings[ending] += 1
            self._tool_errors.update(error_kinds_in(row.transcript))
        is_text = not has_failed and row.loglikelihoods is None and ending != "call"
        self._health["expected"] += 1
        self._health["failed"] += has_failed
        self._health["cut_off"] += row.finish_reason in CUT_OFF
        self._health["truncated"] += row.truncated
        self._health["empty"] += is_text and answer is not None and not answer.strip()
        self._health["end_unknown"] += row.finish_reason == "unknown" and row.prompt is not None and not gave_reason
        if is_text and answer is None:
            self._health["unfinished_reasoning"] += 1
            self._reasoning_ended_by[f"the stop {row.stop!r}" if row.stop else row.finish_reason] += 1
        for metric, row_score in zip(self._metrics, row_scores, strict=True):
            metric.add(cluster, row_score, has_failed=has_failed)

    def counts(self) -> RowCounts:
        causes = dict(self._reasoning_ended_by)
        counts = RowCounts(**self._subject, **self._health, first_error=self._first_error, reasoning_ended_by=causes)
        counts["unusable"] = self._unusable
        if self._served_models:
            counts["served_models"] = dict(self._served_models)
        if self._endings:
            counts["endings"] = dict(self._endings)
            counts["tool_faults"] = dict(self._tool_errors)
        return counts

    def metrics(self) -> list[MetricResult]:
        return [metric.result(self._subject, self._health) for metric in self._metrics]
