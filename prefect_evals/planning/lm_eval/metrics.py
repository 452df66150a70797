"""An lm-eval task's filters and metrics, as scorers."""

import contextlib
import math
import numbers
import random
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, ClassVar

from pydantic import PrivateAttr

from prefect_evals.errors import RowError
from prefect_evals.scoring.aggregate import Mean, Pooled, Totals, Whole
from prefect_evals.scoring.base import NO_ANSWER, UNSCORED, BenchmarkKind, Case, RowScore, Scorer
from prefect_evals.scoring.loglikelihood import FORMULAS
from prefect_evals.utils.json_text import Fields, as_text

Locate = Callable[[int], tuple[Any, Fields]]  # From a position to its task and document.
_Values = dict[str, Any]  # A row's, by metric, as lm-eval gives them.

# By the name of lm-eval's aggregation. Ours give the same value, and a standard error.
_CHECKLISTS = "agg_inst_level_acc"
_POOLED = {
    "perplexity": "perplexity",
    "weighted_perplexity": "perplexity",
    "bits_per_byte": "bits",
    _CHECKLISTS: "ratio",
}
_NOT_FOUND = "[invalid]"


@contextlib.contextmanager
def _repeatably() -> Iterator[None]:
    """Some checkers draw at random, so that the same answers would give another version each time."""
    state = random.getstate()
    random.seed(0)
    if langdetect := sys.modules.get("langdetect"):
        langdetect.DetectorFactory.seed = 0
    try:
        yield
    finally:
        random.setstate(state)


class _Results:
    """One filter's metrics for a row, which are all computed at once."""

    def __init__(self, locate: Locate, index: int) -> None:
        self._locate = locate
        self._index = index
        self._latest: tuple[Case, _Values, list[Any]] | None = None

    def of(self, case: Case) -> tuple[_Values, list[Any]]:
        if not self._latest or self._latest[0] is not case:
            task, document = self._locate(case.position)
            responses = _responses(task, case)
            requests = [SimpleNamespace(resps=response, doc=document, filtered_resps={}) for response in responses]
            pipeline = task._filters[self._index]
            pipeline.apply(requests)
            filtered = [request.filtered_resps[pipeline.name] for request in requests]
            with _repeatably():
                self._latest = case, task.process_results(document, filtered), filtered
        return self._latest[1:]


def _responses(task: Any, case: Case) -> list[list[Any]]:
    if task.OUTPUT_TYPE == "generate_until":
        repeats = task.config.repeats or 1
        # Greedy repeats are all one answer.
        return [(list(case.repeats) * repeats)[:repeats] if repeats > 1 else [case.answer]]
    if task.OUTPUT_TYPE == "loglikelihood_rolling":
        return [[sum(case.loglikelihoods)]]
    return [[pair] for pair in zip(case.loglikelihoods, case.greedy, strict=True)]


class TaskMetric(Scorer):
    is_rising: bool
    kinds = ("generation", "choices", "continuation", "document")
    is_portable: ClassVar[bool] = False
    is_repeatable: ClassVar[bool] = False

    _results: _Results = PrivateAttr()
    _aggregate: Any = PrivateAttr()

    @property
    def higher_is_better(self) -> bool:
        return self.is_rising

    @property
    def _aggregation(self) -> str | None:
        """The aggregation's name, if it is one of lm-eval's own."""
        module, name = (str(getattr(self._aggregate, key, "")) for key in ("__module__", "__name__"))
        return name if module == "lm_eval.api.metrics" or (name == _CHECKLISTS and "ifeval" in module) else None

    def reads_greedy(self, kind: BenchmarkKind) -> bool:
        return kind in ("choices", "continuation")

    def score_row(self, case: Case) -> RowScore:
        results, filtered = self._results.of(case)
        if self.name not in results:
            return UNSCORED
        result = results[self.name]
        extracted = _extracted(case, filtered[0])
        if self._aggregation == "mean":
            if not math.isfinite(result):
                raise RowError(f"lm-eval gave {result}. Check the record")
            return RowScore(float(result), extracted)
        if self._aggregation == _CHECKLISTS:
            return RowScore(sum(result) / len(result), extracted, {"sum": int(sum(result)), "units": len(result)})
        if self._aggregation in _POOLED:
            total, units = result if isinstance(result, tuple) else (result, 1)
            return RowScore(total, str(units), {"sum": total, "units": units})
        if isinstance(result, list) and result and all(isinstance(check, bool) for check in result):
            return RowScore(sum(result) / len(result), extracted, result)
        return RowScore(float(result) if isinstance(result, numbers.Real) else None, extracted, result)

    def score_failed_row(self, case: Case) -> RowScore | None:
        return RowScore(*NO_ANSWER) if self._aggregation == "mean" and self.is_rising else None

    def totals(self) -> Totals:
        if self._aggregation == "mean":
            return Mean()
        formula = _POOLED.get(self._aggregation or "")
        return Pooled(formula, FORMULAS[formula]) if formula else Whole(self._aggregate)


def _extracted(case: Case, filtered: Any) -> str | None:
    if case.loglikelihoods:
        return case.answer
    return None if filtered == _NOT_FOUND else as_text(filtered).strip() or None


def task_scorers(task: Any, locate: Locate) -> Iterator[TaskMetric]:
    for index, pipeline in enumerate(task._filters):
        results = _Results(locate, index)
        for name, aggregate in task.aggregation().items():
            metric = name if pipeline.name == "none" else f"{name},{pipeline.name}"
            scorer = TaskMetric(name=name, metric=metric, is_rising=task.higher_is_better().get(name) is not False)
            scorer._results, scorer._aggregate = results, aggregate
            yield scorer
