"""Scores that the user supplies, on a scale of their own, and `value`, which reads one from a column."""

import math
from typing import ClassVar, Literal

from pydantic import field_validator

from prefect_evals.errors import RowError
from prefect_evals.scoring.base import NO_ANSWER, UNSCORED, Case, Range, RowScore, Scorer
from prefect_evals.utils.config_model import Text
from prefect_evals.utils.json_text import Fields, as_text
from prefect_evals.utils.templates import field_hint

_TRUTH_VALUES = {"true": 1.0, "false": 0.0}


class OnOwnScale(Scorer):
    lower_is_better: bool | None = None
    range: tuple[float, float] | None = None
    needs_target: ClassVar[bool] = False

    @field_validator("range")
    @classmethod
    def _rises(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if ends and ends[0] >= ends[1]:
            raise ValueError("give the lowest score and then the highest, such as [-10, 0]")
        return ends

    @property
    def declared_range(self) -> Range | None:
        return Range(*self.range) if self.range else None

    @property
    def has_unknown_range(self) -> bool:
        return not self.range

    @property
    def higher_is_better(self) -> bool:
        return not self.lower_is_better

    def is_in_range(self, value: float) -> bool:
        return not self.range or self.range[0] <= value <= self.range[1]

    def score_failed_row(self, case: Case) -> RowScore | None:
        if self.range:
            return RowScore(self.range[1 if self.lower_is_better else 0], None)
        return None if self.lower_is_better else RowScore(*NO_ANSWER)


class Value(OnOwnScale):
    """The number in `column`, or else the candidate's answer itself."""

    name: Literal["value"] = "value"
    column: Text | None = None

    @property
    def reads_record(self) -> bool:
        return bool(self.column)

    def check_record(self, fields: Fields) -> None:
        if self.column and self.column not in fields:
            raise RowError(f"`column`: the record has no field {self.column!r}. {field_hint(self.column, fields)}")

    def score_row(self, case: Case) -> RowScore:
        self.check_record(case.fields)
        cell = case.fields[self.column] if self.column else case.answer
        if is_blank(cell):
            return self.score_failed_row(case) or UNSCORED
        text, number = as_text(cell).strip(), number_in(cell)
        if number is None:
            raise RowError(f"{text[:60]!r} is no finite number. Correct it, or leave it blank for no answer")
        if not self.is_in_range(number):
            raise RowError(f"{text} is outside its `range` of {list(self.range or ())}. Correct it, or widen that")
        return RowScore(number, text)


def is_blank(cell: object) -> bool:
    """NaN is how pandas and NumPy write a missing value."""
    return cell is None or (isinstance(cell, float) and math.isnan(cell)) or not as_text(cell).strip()


def number_in(cell: object) -> float | None:
    """A finite number, where true is 1 and false is 0."""
    text = as_text(cell).strip().lower()
    try:
        number = float(text)
    except ValueError:
        return _TRUTH_VALUES.get(text)
    return number if math.isfinite(number) else None
