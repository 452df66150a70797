"""Set a model's reasoning apart from its answer."""

from typing import Self

from pydantic import model_validator

from prefect_evals.utils.config_model import ConfigModel, Text


class Reasoning(ConfigModel):
    start: Text = "<think>"
    end: Text = "</think>"
    hold_stops: bool = False

    @model_validator(mode="after")
    def _delimiters_differ(self) -> Self:
        if self.start in self.end or self.end in self.start:
            raise ValueError("one delimiter is part of the other. Give two that differ")
        return self

    def is_opened_by(self, prompt: str | None) -> bool:
        return (prompt or "").rstrip().endswith(self.start)

    def closed_in(self, prompt: str) -> str:
        """The prompt, with an empty reasoning where it has opened one."""
        return f"{prompt.rstrip()}\n\n{self.end}\n\n" if self.is_opened_by(prompt) else prompt

    def answer_in(self, output: str, prompt: str | None) -> str | None:
        """`None` if the reasoning has not ended."""
        _, has_ended, answer = output.rpartition(self.end)
        if self.start in answer or (not has_ended and self.is_opened_by(prompt)):
            return None
        return answer.lstrip() if has_ended else answer
