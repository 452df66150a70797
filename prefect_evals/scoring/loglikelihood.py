"""The scorers of log-likelihoods."""

import math
import re
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal

from prefect_evals.errors import RowError, suggest
from prefect_evals.scoring.aggregate import Counts, Pooled, Totals
from prefect_evals.scoring.base import BenchmarkKind, Case, RowScore, Scorer
from prefect_evals.utils.config_model import Text
from prefect_evals.utils.json_text import as_text

# Above this, a float cannot hold the power.
_LARGEST_EXPONENT = 709


def likeliest(values: Sequence[float]) -> int:
    """A tie goes to the first."""
    return max(range(len(values)), key=values.__getitem__)


def perplexity(counts: Counts) -> float:
    nats = -counts["sum"] / counts["units"]
    return math.exp(nats) if nats < _LARGEST_EXPONENT else math.inf


def bits(counts: Counts) -> float:
    return -counts["sum"] / counts["units"] / math.log(2)


FORMULAS: dict[str, Callable[[Counts], float]] = {
    "perplexity": perplexity,
    "bits": bits,
    "ratio": lambda counts: counts["sum"] / counts["units"],
}


def _chosen(case: Case, values: Sequence[float]) -> RowScore:
    best = likeliest(values)
    return RowScore(float(best in case.expected.right), case.expected.choices[best])


class Acc(Scorer):
    name: Literal["acc"] = "acc"
    kinds = ("choices", "continuation")

    def reads_greedy(self, kind: BenchmarkKind) -> bool:
        return kind == "continuation"

    def score_row(self, case: Case) -> RowScore:
        if case.expected.choices:
            return _chosen(case, case.loglikelihoods)
        return RowScore(float(case.greedy[0]), "greedy" if case.greedy[0] else "not greedy")


class AccNorm(Scorer):
    name: Literal["acc_norm"] = "acc_norm"
    kinds = ("choices",)

    def score_row(self, case: Case) -> RowScore:
        pairs = zip(case.loglikelihoods, case.expected.choices, strict=True)
        return _chosen(case, [value / len(choice) if choice else -math.inf for value, choice in pairs])


class Probability(Scorer):
    name: Literal["probability"] = "probability"
    kinds = ("choices",)

    def score_row(self, case: Case) -> RowScore:
        weights = [math.exp(value - max(case.loglikelihoods)) for value in case.loglikelihoods]
        return RowScore(sum(weights[index] for index in case.expected.right) / sum(weights), case.answer)


class Perplexity(Scorer):
    """A row's own score is its log-likelihood."""

    name: Literal["perplexity", "word_perplexity", "byte_perplexity", "bits_per_byte"]
    counted_in: Text | None = None
    kinds = ("continuation", "document")
    higher_is_better: ClassVar[bool] = False

    def score_row(self, case: Case) -> RowScore:
        text = case.expected.text or ""
        column = self.counted_in
        if column is not None:
            if column not in case.fields:
                raise RowError(f"`counted_in`: the record has no field {column!r}. {suggest(column, case.fields)}")
            text = as_text(case.fields[column])
        words, size = len(re.split(r"\s+", text)), len(text.encode(errors="replace"))
        units = {"perplexity": 1, "word_perplexity": words}.get(self.name, size)
        if not units:
            raise RowError(f"`counted_in`: the field {column!r} is empty. Fill it in")
        total = sum(case.loglikelihoods)
        return RowScore(total, str(units), {"sum": total, "units": units})

    def score_failed_row(self, case: Case) -> None:
        return None

    def totals(self) -> Totals:
        aggregation = "bits" if self.name == "bits_per_byte" else "perplexity"
        return Pooled(aggregation, FORMULAS[aggregation])
