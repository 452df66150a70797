"""The scorers that find one answer in a text, and compare it with the target."""

import re
import unicodedata
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from prefect_evals.errors import RowError
from prefect_evals.scoring.base import NO_ANSWER, Score, Scorer
from prefect_evals.scoring.letters import find_choice
from prefect_evals.scoring.numbers import find_number
from prefect_evals.utils.config_model import Text, one_or_many
from prefect_evals.utils.time_limits import find_all, substitute


def _compiles(pattern: str) -> str:
    if "\b" in pattern:
        raise ValueError(r"in double quotes, \b is a backspace. Put the pattern in single quotes")
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a valid regular expression: {error}") from None
    return pattern


Pattern = Annotated[Text, AfterValidator(_compiles)]


class _TextScorer(Scorer):
    ignore_case: bool = False
    remove: Annotated[list[Pattern], one_or_many] | None = None

    def _extract(self, output: str) -> str:
        return output

    def _agree(self, answer: str, target: str) -> bool:
        return answer == target

    def score(self, output: str, target: str) -> Score:
        answer = self._extract(output).strip()
        return Score(float(self._agree(self._plain(answer), self._plain(target))), answer) if answer else NO_ANSWER

    def check_target(self, target: str) -> None:
        if not self._plain(target):
            raise RowError(f"`remove` leaves nothing of the target {target[:60]!r}. Correct its patterns")

    def same_answer(self, first: str, second: str) -> bool:
        return self._plain(first) == self._plain(second)

    def _plain(self, text: str) -> str:
        text = text.strip()
        for pattern in self.remove or ():
            text = substitute(pattern, "", text).strip()
        # Some exports write an accent as a character of its own.
        return unicodedata.normalize("NFC", text.casefold() if self.ignore_case else text)


class Exact(_TextScorer):
    name: Literal["exact"] = "exact"


class Contains(_TextScorer):
    name: Literal["contains"] = "contains"

    def _agree(self, answer: str, target: str) -> bool:
        return target in answer


class Regex(_TextScorer):
    name: Literal["regex"] = "regex"
    pattern: Pattern
    pick: Literal["first", "last"] = "first"

    @field_validator("pattern")
    @classmethod
    def _has_one_group(cls, pattern: str) -> str:
        if re.compile(pattern).groups > 1:
            raise ValueError("one group at most may capture the answer. Write the others as (?:...)")
        return pattern

    def _extract(self, output: str) -> str:
        matches = find_all(self.pattern, output, re.IGNORECASE if self.ignore_case else 0)
        return matches[0 if self.pick == "first" else -1] if matches else ""


class Number(Scorer):
    name: Literal["number"] = "number"
    pick: Literal["first", "last"] = "last"
    tolerance: float = Field(default=0.0, ge=0)

    def _expected(self, target: str) -> Fraction:
        if number := find_number(target):
            return number.value
        raise RowError(f"the target {target[-60:]!r} holds no readable number. Write it like 1250.5 or 1,250.5")

    def check_target(self, target: str) -> None:
        self._expected(target)

    def score(self, output: str, target: str) -> Score:
        number = find_number(output, first=self.pick == "first")
        if not number:
            return NO_ANSWER
        spelling, value = number
        return Score(float(abs(value - self._expected(target)) <= Fraction(str(self.tolerance))), spelling)

    def same_answer(self, first: str, second: str) -> bool:
        return Fraction(first) == Fraction(second)


class Choice(Scorer):
    name: Literal["choice"] = "choice"
    letters: str = Field(default="ABCDEFGHIJ", pattern="^[A-Z]+$")
    cues: Annotated[list[Text], Field(min_length=1), one_or_many] | None = None

    def _expected(self, target: str) -> str:
        letter = target.strip().strip("().").upper()
        if len(letter) != 1 or letter not in self.letters:
            raise RowError(f"the target {target[:60]!r} is not one of the letters {self.letters}. Make it a letter")
        return letter

    def check_target(self, target: str) -> None:
        self._expected(target)

    def score(self, output: str, target: str) -> Score:
        letter = find_choice(output, self.letters, tuple(self.cues or ()))
        return Score(float(letter == self._expected(target)), letter)
