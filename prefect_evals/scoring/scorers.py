"""The scorers. Each is its options in a spec, and a pure function of an output and a target."""

import re
from fractions import Fraction
from typing import Literal, NamedTuple

from pydantic import Field, field_validator

from prefect_evals.errors import RowError
from prefect_evals.scoring.extraction import find_choice, find_number
from prefect_evals.section import Section, Text


class Score(NamedTuple):
    value: float
    extracted: str | None
    """What was compared with the target, or `None` where the output holds no answer."""


NO_ANSWER = Score(0.0, None)


class Scorer(Section):
    name: str
    metric: Text | None = None

    @property
    def metric_name(self) -> str:
        return self.metric or self.name

    def check_target(self, target: str) -> None:
        """Raise `RowError` for a target that no output could match."""

    def score(self, output: str, target: str) -> Score:
        raise NotImplementedError


class _TextScorer(Scorer):
    ignore_case: bool = False

    def _extract(self, output: str) -> str:
        return output

    def _agree(self, answer: str, target: str) -> bool:
        return answer == target

    def score(self, output: str, target: str) -> Score:
        answer = self._extract(output).strip()
        fold = str.casefold if self.ignore_case else str
        return Score(float(self._agree(fold(answer), fold(target.strip()))), answer) if answer else NO_ANSWER


class Exact(_TextScorer):
    name: Literal["exact"] = "exact"


class Contains(_TextScorer):
    name: Literal["contains"] = "contains"

    def _agree(self, answer: str, target: str) -> bool:
        return target in answer


class Regex(_TextScorer):
    name: Literal["regex"] = "regex"
    pattern: Text
    pick: Literal["first", "last"] = "first"

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        if "\b" in pattern:
            raise ValueError(r"in double quotes, \b is a backspace. Put the pattern in single quotes")
        try:
            groups = re.compile(pattern).groups
        except re.error as error:
            raise ValueError(f"not a valid regular expression: {error}") from None
        if groups > 1:
            raise ValueError("one group at most may capture the answer. Write the others as (?:...)")
        return pattern

    def _extract(self, output: str) -> str:
        matches = re.findall(self.pattern, output, re.IGNORECASE if self.ignore_case else 0)
        return matches[0 if self.pick == "first" else -1] if matches else ""


class Number(Scorer):
    name: Literal["number"] = "number"
    pick: Literal["first", "last"] = "last"
    tolerance: float = Field(default=0.0, ge=0)

    def _expected(self, target: str) -> Fraction:
        if number := find_number(target):
            return number[1]
        raise RowError(f"the target {target[-60:]!r} holds no readable number. Write it like 1250.5 or 1,250.5")

    def check_target(self, target: str) -> None:
        self._expected(target)

    def score(self, output: str, target: str) -> Score:
        if not (number := find_number(output, first=self.pick == "first")):
            return NO_ANSWER
        spelling, value = number
        return Score(float(abs(value - self._expected(target)) <= Fraction(str(self.tolerance))), spelling)


class Choice(Scorer):
    name: Literal["choice"] = "choice"
    letters: str = Field(default="ABCDEFGHIJ", pattern="^[A-Z]+$")

    def _expected(self, target: str) -> str:
        letter = target.strip().strip("().").upper()
        if len(letter) != 1 or letter not in self.letters:
            raise RowError(f"the target {target[:60]!r} is not one of the letters {self.letters}. Make it a letter")
        return letter

    def check_target(self, target: str) -> None:
        self._expected(target)

    def score(self, output: str, target: str) -> Score:
        letter = find_choice(output, self.letters)
        return Score(float(letter == self._expected(target)), letter)


SCORERS: dict[str, type[Scorer]] = {
    "exact": Exact,
    "contains": Contains,
    "regex": Regex,
    "number": Number,
    "choice": Choice,
}
