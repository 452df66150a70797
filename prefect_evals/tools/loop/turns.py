"""A conversation whose user turns are written beforehand. Each is asked after the model's own last answer."""

import json
from typing import NamedTuple

from prefect_evals.dataset.prompts.messages import ChatMessage, turn
from prefect_evals.engines.worker.protocol import Completion, Request
from prefect_evals.errors import RowError
from prefect_evals.tools.calls.transcript import TranscriptStep
from prefect_evals.tools.loop.agent import (
    ConversationResult,
    Ending,
    Solver,
    Talk,
    as_one_completion,
    is_too_long,
    with_prompt_size,
)


class Script(NamedTuple):
    system: list[ChatMessage]
    turns: list[str]
    draw: tuple[int, str, int] | tuple[()]


class ScriptedTurns(Solver):
    def first_prompt(self, script: Script) -> str:
        return self._prompt([*script.system, turn("user", script.turns[0])])

    def request(self, script: Script, first_prompt: str) -> Request:
        first = self._turn_request(first_prompt, script, 1)
        return self._whole_request(first, script._asdict(), may_grow=len(script.turns) > 1)

    def begin(self, request: Request) -> Talk:
        loop = json.loads(request.loop or "")
        script = Script(loop["system"], loop["turns"], tuple(loop["draw"]))
        added: list[ChatMessage] = []
        steps: list[TranscriptStep] = []
        parts: list[Completion] = []
        for number, asked in enumerate(script.turns, 1):
            added.append(turn("user", asked))
            try:
                prompt = self._prompt(script.system + added)
                step_request = self._turn_request(prompt, script, number)
                completion = with_prompt_size((yield step_request), step_request)
            except RowError as error:
                if not (steps and is_too_long(error)):
                    raise RowError(f"turn {number}: {error}") from None
                return ConversationResult(as_one_completion(request.key, Ending("context"), steps, parts), added)
            answer, thought = self._split(completion, prompt)
            steps.append(_step(asked, completion, answer))
            parts.append(completion._replace(reasoning=thought))
            if answer is None:
                break
            added.append(turn("assistant", answer))
        return ConversationResult(_ended(request.key, answer, steps, parts), added)

    def _prompt(self, messages: list[ChatMessage]) -> str:
        prompt, reasoning = self._render(messages), self.config.reasoning
        # A schema leaves no room to reason.
        return reasoning.closed_in(prompt) if reasoning and "json_schema" in self.config.settings else prompt

    def _turn_request(self, prompt: str, script: Script, number: int) -> Request:
        return self._keyed_step(prompt, {}, (*script.draw, number), remedy="use a model with a longer context")

    def _split(self, completion: Completion, prompt: str) -> tuple[str | None, str | None]:
        """The answer, which is `None` if the reasoning has not ended, and the reasoning."""
        reasoning, text = self.config.reasoning, completion.text
        if completion.only_reasoned:
            return None, completion.reasoning
        if not reasoning:
            return text, completion.reasoning
        return reasoning.answer_in(text, prompt), completion.reasoning or reasoning.thought_in(text, prompt)


def _step(asked: str, completion: Completion, answer: str | None) -> TranscriptStep:
    step = TranscriptStep(user=asked, output=completion.text, finish_reason=completion.finish_reason, calls=[])
    if answer != completion.text:
        step["answer"] = answer or ""
    if completion.reasoning:
        step["reasoning"] = completion.reasoning
    return step


def _ended(key: str, answer: str | None, steps: list[TranscriptStep], parts: list[Completion]) -> Completion:
    if answer is None:
        whole = as_one_completion(key, Ending("unfinished_reasoning"), steps, parts)
        return whole._replace(only_reasoned=True, finish_reason=parts[-1].finish_reason, stop=parts[-1].stop)
    whole = as_one_completion(key, Ending("answer", answer), steps, parts)
    # An earlier answer that was cut off shapes the last one too.
    is_cut_off = any(part.finish_reason == "length" for part in parts)
    return whole._replace(finish_reason="length", stop=None) if is_cut_off else whole
