"""A model as the scorer: what it is asked, and what its grades score."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Literal, Self

from pydantic import model_validator

from prefect_evals.errors import RowError
from prefect_evals.scoring.base import NO_ANSWER, UNSCORED, Case, JudgeReply, RowScore, Scorer
from prefect_evals.scoring.grades import grade_in, winner_in
from prefect_evals.utils.config_model import Text
from prefect_evals.utils.generation_config import Generation
from prefect_evals.utils.templates import Template, TemplateText

_DEFAULT_SCALE = (1, 5)


class Judge(Scorer):
    name: Literal["judge"] = "judge"
    candidate: Text
    rubric: TemplateText
    scale: tuple[int, int] | None = None
    against: Text | None = None
    generation: Generation = Generation()

    is_model_labelled = True
    needs_target: ClassVar[bool] = False

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if not self.rubric.strip():
            raise ValueError("`rubric` is blank. Say what makes an answer good")
        if self.scale and self.against:
            raise ValueError("a judge grades on a `scale`, or compares `against` a candidate. Remove one")
        if self.scale and self.scale[0] >= self.scale[1]:
            raise ValueError("`scale` is the lowest grade and then the highest, such as [1, 5]")
        if (self.generation.repeats or 1) > 1:
            raise ValueError("a judge gives one grade. Remove `repeats`")
        return self

    @cached_property
    def _rubric(self) -> Template:
        return Template("rubric", self.rubric)

    @property
    def reads_record(self) -> bool:
        return not self._rubric.is_constant

    def questions(self, case: Case, system: str, asked: str, rival: str | None) -> list[str]:
        """One to grade, or two to compare in both orders."""
        parts = {"Rubric": self._rubric.render(case.fields), "System message": system, "Question": asked}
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

    def score_row(self, case: Case) -> RowScore:
        if not case.answer.strip():
            return RowScore(*NO_ANSWER)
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
        low, high = self.scale or _DEFAULT_SCALE
        grade = grade_in(replies, low, high)
        return RowScore(None if grade is None else (grade - low) / (high - low), replies)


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
