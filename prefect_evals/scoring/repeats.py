"""The scorers that judge a sample by all its repeats. Each of its rows gets the sample's score."""

import math
from typing import Any, Literal

from pydantic import Field, SerializeAsAny, field_validator

from prefect_evals.errors import InputError, RowError
from prefect_evals.scoring.aggregate import Mean
from prefect_evals.scoring.base import Case, Expected, Mark, Range, Scorer
from prefect_evals.utils.config_model import Count


class _OverRepeats(Scorer):
    of: SerializeAsAny[Scorer] = Field(default="exact", validate_default=True)

    @field_validator("of", mode="before")
    @classmethod
    def _is_a_scorer_of_rows(cls, value: Any) -> Scorer:
        from prefect_evals.scoring.registry import read_scorer

        scorer = read_scorer(value)
        is_plain = isinstance(scorer.totals(), Mean) and "generation" in scorer.kinds
        if not (is_plain and scorer.higher_is_better) or scorer.is_model_labelled or isinstance(scorer, _OverRepeats):
            raise ValueError(f"{scorer.name!r} does not score one answer by a rule. Name such as exact or number")
        return scorer

    @property
    def needs_target(self) -> bool:
        return self.of.needs_target

    @property
    def needs_key(self) -> str | None:
        return self.of.needs_key

    @property
    def code(self) -> str | None:
        return self.of.code

    @property
    def source(self) -> str | None:
        return self.of.source

    @property
    def reads_record(self) -> bool:
        return self.of.reads_record

    @property
    def fewest_repeats(self) -> int:
        return 2

    def prepare(self, repeats: int) -> None:
        if repeats < self.fewest_repeats:
            raise InputError(f"it needs `repeats` of {self.fewest_repeats} or more, with a `temperature`. Set those")
        self.of.prepare(repeats)

    def check_expected(self, expected: Expected) -> None:
        self.of.check_expected(expected)

    def mark(self, case: Case) -> Mark:
        return self.of.mark(case)


class PassAtK(_OverRepeats):
    name: Literal["pass_at_k"] = "pass_at_k"
    k: Count = 1

    @property
    def fewest_repeats(self) -> int:
        return self.k

    def mark(self, case: Case) -> Mark:
        if not 0 <= ((mark := super().mark(case)).value or 0) <= 1:
            raise RowError(f"{self.of.name} gave {mark.value}, but a pass is 1. Score from 0 to 1")
        return mark

    def over_repeats(self, marks: list[Mark]) -> list[Mark]:
        """The chance that k of them, drawn without replacement, hold a pass (Chen et al., 2021)."""
        misses = sum(mark.value != 1 for mark in marks)
        value = 1 - math.comb(misses, self.k) / math.comb(len(marks), self.k)
        return [Mark(value, mark.extracted) for mark in marks]


class Majority(_OverRepeats):
    name: Literal["majority"] = "majority"

    @property
    def declared_range(self) -> Range | None:
        return self.of.declared_range

    @property
    def has_unknown_range(self) -> bool:
        return self.of.has_unknown_range

    def mark_failed(self, case: Case) -> Mark | None:
        return self.of.mark_failed(case)

    def over_repeats(self, marks: list[Mark]) -> list[Mark]:
        """A row with no answer has no vote, and a tie goes to the answer that came first."""
        parties: dict[str, list[Mark]] = {}
        for mark in marks:
            if mark.extracted is not None:
                alike = (answer for answer in parties if self.of.same_answer(answer, mark.extracted))
                parties.setdefault(next(alike, mark.extracted), []).append(mark)
        winner = max(parties.values(), key=len, default=marks)[0]
        return [Mark(winner.value, mark.extracted) for mark in marks]
