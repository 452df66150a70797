"""Set a model's reasoning apart from its answer."""

import re
from typing import NamedTuple, Self

from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from prefect_evals.utils.config_model import ConfigModel, Text


class Delimiters(NamedTuple):
    start: str
    end: str
    closing: str
    """What follows `start` in a reasoning that is empty."""


# gpt-oss writes messages on channels, and answers on the final one. Its prompt ends before a channel is named.
_TURN = "<|start|>assistant"
_CHANNEL = "<|channel|>"
_FINAL = f"{_CHANNEL}final<|message|>"
_HEADER = r"(?:(?!<\|message\|>).)*<\|message\|>"
_FINAL_HEADER = re.compile(rf"<\|channel\|>final{_HEADER}")
_MESSAGE = re.compile(rf"<\|channel\|>{_HEADER}(.*?)(?:<\|end\|>|\Z)", re.DOTALL)

THINK = Delimiters("<think>", "</think>", "\n\n</think>\n\n")
HARMONY = Delimiters(f"{_CHANNEL}analysis<|message|>", _FINAL, f"<|end|>{_TURN}{_FINAL}")
GEMMA = Delimiters("<|channel>thought", "<channel|>", "\n<channel|>")
MISTRAL = Delimiters("[THINK]", "[/THINK]", "[/THINK]")
# The commonest comes last, since other families' templates may mention it too.
KNOWN_DELIMITERS = (HARMONY, GEMMA, MISTRAL, THINK)


def breaks_off_in_reasoning(text: str) -> bool:
    """Whether it opens a reasoning and goes on in it, which an output that follows would not show."""
    return any(text.rpartition(known.end)[2].partition(known.start)[2].strip() for known in KNOWN_DELIMITERS)


class Reasoning(ConfigModel):
    start: Text = THINK.start
    end: Text = THINK.end
    hold_stops: bool = False

    @model_validator(mode="after")
    def _delimiters_differ(self) -> Self:
        if self.start in self.end or self.end in self.start:
            raise ValueError("one delimiter is part of the other. Give two that differ")
        return self

    @model_serializer(mode="wrap")
    def _leave_unnamed_delimiters_out(self, dump: SerializerFunctionWrapHandler) -> dict[str, object]:
        """So that a spec that is dumped and loaded again still leaves them to the model."""
        return {key: value for key, value in dump(self).items() if self.names_delimiters or key == "hold_stops"}

    @property
    def names_delimiters(self) -> bool:
        return not self.model_fields_set.isdisjoint({"start", "end"})

    @property
    def markup(self) -> str:
        """A text with every token that the split needs to see."""
        return self.start + (HARMONY.closing if self._is_harmony else self.end)

    @property
    def _is_harmony(self) -> bool:
        return (self.start, self.end) == (HARMONY.start, HARMONY.end)

    def is_opened_by(self, prompt: str | None) -> bool:
        return (prompt or "").rstrip().endswith(self.start)

    def closed_in(self, prompt: str) -> str:
        """The prompt, taken to where an answer begins: past any reasoning that it opens, or a channel's header."""
        if prompt.endswith(_TURN):
            return prompt + _FINAL
        for delimiters in (*KNOWN_DELIMITERS, Delimiters(self.start, self.end, f"\n\n{self.end}\n\n")):
            if prompt.rstrip().endswith(delimiters.start):
                return prompt.rstrip() + delimiters.closing
        return prompt

    def answer_in(self, output: str, prompt: str | None) -> str | None:
        """`None` if the reasoning has not ended."""
        if self._is_harmony and _CHANNEL in output:
            _, *finals = _FINAL_HEADER.split(output)
            return finals[-1].partition("<|end|>")[0].lstrip() if finals else None
        _, has_ended, answer = output.rpartition(self.end)
        if self.start in answer or (not has_ended and self.is_opened_by(prompt)):
            return None
        return answer.lstrip() if has_ended else answer

    def thought_in(self, output: str, prompt: str | None) -> str | None:
        """The reasoning without its delimiters, whether or not it has ended."""
        text = self.start + output if self.is_opened_by(prompt) else output
        if self._is_harmony:
            thoughts = _MESSAGE.findall(_FINAL_HEADER.split(text)[0])
        else:
            *ended, rest = text.split(self.end)
            thoughts = [part.split(self.start, 1)[-1] for part in ended] + rest.split(self.start, 1)[1:]
        return "\n\n".join(thought.strip() for thought in thoughts if thought.strip()) or None
