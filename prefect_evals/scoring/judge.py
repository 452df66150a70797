"""A model as the scorer: what it is asked, and how its verdicts are read."""

import re
from functools import cached_property
from typing import Literal, Self

from pydantic import model_validator

from prefect_evals.errors import RowError
from prefect_evals.generation import Generation
from prefect_evals.scoring.base import NO_ANSWER, UNMARKED, Case, Mark, Scorer
from prefect_evals.section import Text
from prefect_evals.templates import Template, TemplateText

_DEFAULT_SCALE = (1, 5)
_DECORATION = r"[\s*_\[\"'`]*"
# With all that belongs to the number, so that 4.5, 1-5 or 3/10 is never taken for its first digit.
_NUMBER = r"(-?\d{1,9}(?:[.,]\d+)?)(?:\s*(?:/|out of)\s*(\d{1,9}))?(\s*(?:-|to\b|or\b)\s*\d)?"
_GRADE = re.compile(rf"\b(?:grade|score|rating)[*_]*\s*(?::|=|is\b){_DECORATION}{_NUMBER}", re.IGNORECASE)
_BARE_GRADE = re.compile(rf"{_DECORATION}{_NUMBER}[\s*_\].]*")
_SIDE = r"(?:(?i:answer)\s+)?(A|B|(?i:tie))\b([*_]*\s*(?:,|/|or\b|and\b)\s*(?:Winner|[AB]\b))?"
_WINNER = re.compile(rf"(?i:\bwinner[*_]*\s*(?::|is\b)){_DECORATION}{_SIDE}")
_BARE_WINNER = re.compile(rf"{_DECORATION}{_SIDE}[\s*_\].]*")


def _last(marked: re.Pattern[str], bare: re.Pattern[str], reply: str) -> re.Match[str] | None:
    return next(reversed(list(marked.finditer(reply))), None) or bare.fullmatch(reply)


class Judge(Scorer):
    name: Literal["judge"] = "judge"
    candidate: Text
    rubric: TemplateText
    scale: tuple[int, int] | None = None
    against: Text | None = None
    generation: Generation = Generation()

    is_model_labelled = True

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if not self.rubric.strip():
            raise ValueError("`rubric` is blank. Say what makes an answer good")
        if self.scale and self.against:
            raise ValueError("a judge grades on a `scale`, or compares `against` a candidate. Remove one")
        if self.scale and self.scale[0] >= self.scale[1]:
            raise ValueError("`scale` is the lowest grade and then the highest, such as [1, 5]")
        if (self.generation.repeats or 1) > 1:
            raise ValueError("a judge gives one verdict. Remove `repeats`")
        return self

    @property
    def needs_target(self) -> bool:
        return False

    @cached_property
    def _rubric(self) -> Template:
        return Template("rubric", self.rubric)

    def questions(self, case: Case, asked: str, rival: str | None) -> list[str]:
        """One to grade, or two to compare in both orders."""
        parts = {"Rubric": self._rubric.render(case.fields), "Question": asked}
        parts["Reference answer"] = "\nor\n".join(case.expected.targets)
        if rival is None:
            low, high = self.scale or _DEFAULT_SCALE
            ending = f"a whole number from {low} (worst) to {high} (best), written as `Grade: N`"
            return [_question("Grade the answer below by the rubric.", parts | {"Answer": case.answer}, ending)]
        opening = "Decide which of the two answers below is better by the rubric."
        ending = "`Winner: X`, where X is A, B or tie"
        rival = rival.strip() or "(none)"
        orders = ((case.answer, rival), (rival, case.answer))
        return [_question(opening, parts | {"Answer A": a, "Answer B": b}, ending) for a, b in orders]

    def mark(self, case: Case) -> Mark:
        if not case.answer.strip():
            return Mark(*NO_ANSWER)
        if not (verdicts := case.verdicts.get(self.metric_name)):
            return UNMARKED
        for error in filter(None, (error for _, error in verdicts)):
            raise RowError(f"the judge {self.candidate!r} failed: {error}")
        replies = [reply or "" for reply, _ in verdicts]
        values = [*map(self._share, replies, "AB")] if self.against else [self._grade(replies[0])]
        known = [value for value in values if value is not None]
        return Mark(sum(known) / len(known) if known == values else None, "\n\n---\n\n".join(replies))

    def _grade(self, reply: str) -> float | None:
        low, high = self.scale or _DEFAULT_SCALE
        if not (found := _last(_GRADE, _BARE_GRADE, reply)) or found[3] or int(found[2] or high) != high:
            return None
        grade = float(found[1].replace(",", "."))
        return (grade - low) / (high - low) if low <= grade <= high else None

    def _share(self, reply: str, own_side: str) -> float | None:
        if not (found := _last(_WINNER, _BARE_WINNER, reply)) or found[2]:
            return None
        return 0.5 if found[1].lower() == "tie" else float(found[1] == own_side)


def _question(opening: str, parts: dict[str, str], ending: str) -> str:
    shown = [f"[{title}]\n{text.strip()}" for title, text in parts.items() if text.strip()]
    return "\n\n".join([opening, *shown, f"Give your reasons briefly, and end with {ending}."])
