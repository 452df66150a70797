"""The scorers that judge a sample by all its repeats. Each of its rows gets the sample's score."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Annotated, Any, Literal

from pydantic import Field, SerializeAsAny, TypeAdapter, field_validator

from prefect_evals.errors import InputError, RowError
from prefect_evals.scoring.aggregate import Mean
from prefect_evals.scoring.base import Case, Expected, RowScore, Scorer
from prefect_evals.scoring.custom import Function, given_function, users_scorer
from prefect_evals.scoring.row_scorers import ROW_SCORERS
from prefect_evals.scoring.similarity import Similarity
from prefect_evals.utils.config_model import Count, chosen_by_name
from prefect_evals.utils.json_text import Fields


def _forwarded(name: str) -> Any:
    """A property with the value that the scorer in `of` has."""
    return property(lambda self: getattr(self.of, name))


class _OverRepeats(Scorer):
    of: SerializeAsAny[Scorer] = Field(default="exact", validate_default=True)

    needs_target = _forwarded("needs_target")
    needs_key = _forwarded("needs_key")
    code = _forwarded("code")
    source = _forwarded("source")
    reads_record = _forwarded("reads_record")
    is_portable = _forwarded("is_portable")
    is_repeatable = _forwarded("is_repeatable")
    rows_at_once = _forwarded("rows_at_once")
    programs_key = _forwarded("programs_key")

    @field_validator("of", mode="before")
    @classmethod
    def _is_a_scorer_of_rows(cls, value: Any) -> Scorer:
        by_name = chosen_by_name("scorer", ROW_SCORERS | REPEAT_SCORERS, users_scorer)
        scorer = TypeAdapter[Scorer](Annotated[Scorer, by_name]).validate_python(given_function(value))
        is_plain = isinstance(scorer.totals(), Mean) and "generation" in scorer.kinds
        if not (is_plain and scorer.higher_is_better) or scorer.is_model_labelled or isinstance(scorer, _OverRepeats):
            raise ValueError(f"{scorer.name!r} does not score one answer by a rule. Name such as exact or number")
        if isinstance(scorer, Similarity) or (isinstance(scorer, Function) and len(scorer.returns or ()) > 1):
            raise ValueError(f"{scorer.name!r} gives no single pass or fail. Name such as exact or number")
        return scorer

    @property
    def fewest_repeats(self) -> int:
        return 2

    def scoring(self, cases: Sequence[Case]) -> AbstractContextManager[None]:
        return self.of.scoring(cases)

    def prepare(self, repeats: int) -> None:
        if repeats < self.fewest_repeats:
            raise InputError(f"it needs `repeats` of {self.fewest_repeats} or more, with a `temperature`. Set those")
        self.of.prepare(repeats)

    def check_record(self, fields: Fields) -> None:
        self.of.check_record(fields)

    def check_expected(self, expected: Expected) -> None:
        self.of.check_expected(expected)

    def score_row(self, case: Case) -> RowScore:
        return self.of.score_row(case)


class PassAtK(_OverRepeats):
    name: Literal["pass_at_k"] = "pass_at_k"
    k: Count = 1

    @property
    def fewest_repeats(self) -> int:
        return self.k

    def score_row(self, case: Case) -> RowScore:
        row_score = super().score_row(case)
        if not 0 <= (row_score.value or 0) <= 1:
            raise RowError(f"{self.of.name} gave {row_score.value}, but a pass is 1. Score from 0 to 1")
        return row_score

    def over_repeats(self, row_scores: list[RowScore]) -> list[RowScore]:
        """The chance that k of them, drawn without replacement, hold a pass (Chen et al., 2021)."""
        misses = sum(row_score.value != 1 for row_score in row_scores)
        value = 1 - math.comb(misses, self.k) / math.comb(len(row_scores), self.k)
        return [RowScore(value, row_score.extracted) for row_score in row_scores]


class Majority(_OverRepeats):
    name: Literal["majority"] = "majority"

    declared_range = _forwarded("declared_range")
    has_unknown_range = _forwarded("has_unknown_range")

    @field_validator("of")
    @classmethod
    def _gives_an_answer_to_vote_on(cls, scorer: Scorer) -> Scorer:
        if scorer.programs_key:
            raise ValueError("programs give no answer to vote on. Use pass_at_k")
        return scorer

    def score_failed_row(self, case: Case) -> RowScore | None:
        return self.of.score_failed_row(case)

    def over_repeats(self, row_scores: list[RowScore]) -> list[RowScore]:
        """A row with no answer has no vote, and a tie goes to the answer that came first."""
        parties: dict[str, list[RowScore]] = {}
        for row_score in row_scores:
            if row_score.extracted is not None:
                alike = (answer for answer in parties if self.of.same_answer(answer, row_score.extracted))
                parties.setdefault(next(alike, row_score.extracted), []).append(row_score)
        winner = max(parties.values(), key=len, default=row_scores)[0]
        return [RowScore(winner.value, row_score.extracted) for row_score in row_scores]


REPEAT_SCORERS: dict[str, type[Scorer]] = {"pass_at_k": PassAtK, "majority": Majority}
