"""A model as the scorer: what it is asked, and what its grades score."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from prefect_evals.errors import RowError, suggest
from prefect_evals.scoring.base import NO_ANSWER, UNSCORED, Case, JudgeReply, Range, RowScore, Scorer
from prefect_evals.scoring.grades import grade_in, named_grade_in, winner_in
from prefect_evals.scoring.value import is_blank, number_in
from prefect_evals.utils.config_model import Text
from prefect_evals.utils.generation_config import Generation
from prefect_evals.utils.json_text import Fields, as_text
from prefect_evals.utils.templates import Template, TemplateText

_DEFAULT_SCALE = (1, 5)
_GIVEN_TO_A_PROMPT = {"output", "output_a", "output_b", "target", "question", "system", "rubric"}


class Judge(Scorer):
    name: Literal["judge"] = "judge"
    candidate: Text
    rubric: TemplateText | None = None
    prompt: TemplateText | None = None
    scale: tuple[int, int] | None = None
    grades: dict[str, float] | None = None
    against: Text | None = None
    labels: Annotated[dict[str, Text], Field(min_length=1)] | None = None
    images: bool | None = None
    generation: Generation = Generation()

    is_model_labelled = True
    needs_target: ClassVar[bool] = False

    @field_validator("grades", mode="before")
    @classmethod
    def _names_differ(cls, grades: Any) -> Any:
        if not isinstance(grades, dict):
            return grades
        # YAML reads the names 1 and true as a number and a truth value.
        names = [as_text(name).strip() for name in grades]
        if len(names) < 2 or not all(names) or len({name.casefold() for name in names}) < len(names):
            raise ValueError("give two or more names that differ in more than case, such as {pass: 1, fail: 0}")
        return dict(zip(names, grades.values(), strict=True))

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.rubric is None and self.prompt is None:
            raise ValueError("a judge needs a `rubric` that says what makes an answer good, or its own `prompt`")
        if self.rubric is not None and not self.rubric.strip():
            raise ValueError("`rubric` is blank. Say what makes an answer good")
        if self.scale and self.against:
            raise ValueError("a judge grades on a `scale`, or compares `against` a candidate. Remove one")
        if self.grades and (self.scale or self.against):
            raise ValueError(f"`grades` has no use beside `{'scale' if self.scale else 'against'}`. Remove one")
        if self.grades and len(set(self.grades.values())) < 2:
            raise ValueError("all the `grades` have the same score. Give the better ones more")
        if self.labels and self.against:
            raise ValueError("`labels` grade single answers, and `against` compares two. Remove one")
        if self.scale and self.scale[0] >= self.scale[1]:
            raise ValueError("`scale` is the lowest grade and then the highest, such as [1, 5]")
        if (self.generation.repeats or 1) > 1:
            raise ValueError("a judge gives one grade. Remove `repeats`")
        return self

    @model_validator(mode="after")
    def _prompt_shows_what_it_must(self) -> Self:
        needed = ["output_a", "output_b"] if self.against else ["output"]
        needed += ["rubric"] if self.rubric else []
        for name in needed if self.prompt is not None else ():
            if name not in Template("prompt", self.prompt or "").field_names:
                raise ValueError(f"the judge would not see the {name}. Put {{{{ {name} }}}} in its `prompt`")
        return self

    @cached_property
    def _rubric(self) -> Template:
        return Template("rubric", self.rubric or "")

    @cached_property
    def _prompt(self) -> Template:
        return Template("prompt", self.prompt or "")

    @property
    def field_names(self) -> set[str]:
        """Those that it reads from a record."""
        return self._rubric.field_names | (self._prompt.field_names - _GIVEN_TO_A_PROMPT)

    @property
    def reads_record(self) -> bool:
        return self.prompt is not None or not self._rubric.is_constant

    @property
    def declared_range(self) -> Range | None:
        scores = (self.grades or {}).values()
        return None if all(0 <= score <= 1 for score in scores) else Range(min(scores), max(scores))

    def questions(self, case: Case, system: str, asked: str, rival: str | None) -> list[str]:
        """One to grade, or two to compare in both orders."""
        rubric = self._rubric.render(case.fields)
        target = "\nor\n".join(case.expected.targets)
        other = (rival or "").strip() or "(none)"
        orders = ((case.answer, other), (other, case.answer))
        if self.prompt is not None:
            # A record's own `question` is what its user means by that word. Its `output` is not the answer.
            names: Fields = {"record": case.fields} | ({"question": asked} if asked else {}) | {"system": system}
            names |= case.fields | {key: text for key, text in (("target", target), ("rubric", rubric)) if text}
            if self.against:
                return [self._prompt.render(names | {"output_a": a, "output_b": b}) for a, b in orders]
            return [self._prompt.render(names | {"output": case.answer})]
        parts = {"Rubric": rubric, "System message": system, "Question": asked, "Reference answer": target}
        if rival is None:
            return [_question("Grade the answer below by the rubric.", parts | {"Answer": case.answer}, self._ending)]
        opening = "Decide which of the two answers below is better by the rubric."
        ending = "`Winner: X`, where X is A, B or tie"
        return [_question(opening, parts | {"Answer A": a, "Answer B": b}, ending) for a, b in orders]

    @property
    def _ending(self) -> str:
        if self.grades:
            *others, last = self.grades
            return f"`Grade: X`, where X is {', '.join(others)} or {last}"
        low, high = self.scale or _DEFAULT_SCALE
        return f"a whole number from {low} (worst) to {high} (best), written as `Grade: N`"

    def grade_in(self, reply: str) -> str | None:
        """Its name, or its number on the scale."""
        if self.grades:
            return named_grade_in(reply, tuple(self.grades))
        grade = grade_in(reply, *(self.scale or _DEFAULT_SCALE))
        return None if grade is None else _spelled(grade)

    def score_of(self, grade: str) -> float:
        low, high = self.scale or _DEFAULT_SCALE
        return self.grades[grade] if self.grades else (float(grade) - low) / (high - low)

    def label_in(self, cell: object) -> str | None:
        """The grade that a user has written, or `None` for a blank."""
        if is_blank(cell):
            return None
        text, number = as_text(cell).strip(), number_in(cell)
        if not self.grades:
            low, high = self.scale or _DEFAULT_SCALE
            if number is None or not low <= number <= high:
                raise RowError(f"{text[:60]!r} is not on the judge's scale of {low} to {high}. Set `scale` or `grades`")
            return _spelled(number)
        named = [name for name in self.grades if name.casefold() == text.casefold()]
        # A spreadsheet may hold the grade 2 as 2.0, or a pass as its score.
        numbered = [name for name in self.grades if number is not None and number_in(name) == number]
        scored = [name for name, score in self.grades.items() if score == number]
        if len(found := named or numbered or scored) != 1:
            raise RowError(f"{text[:60]!r} is not one of the judge's `grades`. {suggest(text, self.grades)}")
        return found[0]

    def score_failed_row(self, case: Case) -> RowScore:
        return RowScore(self.declared_range.low, None) if self.declared_range else RowScore(*NO_ANSWER)

    def score_row(self, case: Case) -> RowScore:
        if not case.answer.strip():
            return self.score_failed_row(case)
        calls = case.judge_replies.get(self.metric_name)
        if not calls:
            return UNSCORED
        for call in calls:
            if call.error:
                raise RowError(f"the judge {self.candidate!r} failed: {call.error}")
        replies = "\n\n---\n\n".join(call.reply or "" for call in calls)
        # It may have been cut off in the middle of a number, or before it changed its mind.
        if any(call.is_cut_off for call in calls):
            return RowScore(None, replies)
        if self.against:
            return _compared(calls, replies)
        grade = self.grade_in(replies)
        return RowScore(None if grade is None else self.score_of(grade), replies)


def _spelled(grade: float) -> str:
    return str(int(grade) if grade.is_integer() else grade)


def _compared(calls: Sequence[JudgeReply], replies: str) -> RowScore:
    """The candidate's answer is A in the first, and B in the second."""
    first, second = (winner_in(call.reply or "") for call in calls)
    if not (first and second):
        return RowScore(None, replies)
    value = ({"A": 1, "TIE": 0.5, "B": 0}[first] + {"A": 0, "TIE": 0.5, "B": 1}[second]) / 2
    if calls[0].prompt is not None and calls[0].prompt == calls[1].prompt:
        return RowScore(value, replies, counted_as="equal")
    if first != second:
        return RowScore(value, replies)
    return RowScore(value, replies, counted_as="ties" if first == "TIE" else "flipped")


def _question(opening: str, parts: dict[str, str], ending: str) -> str:
    shown = [f"[{title}]\n{text.strip()}" for title, text in parts.items() if text.strip()]
    return "\n\n".join([opening, *shown, f"Give your reasons briefly, and end with {ending}."])
