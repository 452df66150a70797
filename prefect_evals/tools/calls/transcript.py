"""What is kept of a conversation. `docs/tools.md` has its format."""

import json
from collections.abc import Iterator
from typing import NotRequired, TypedDict

from prefect_evals.utils.json_text import Arguments, dumps

FINAL = "final_answer"
FORMAT_ERRORS = ("format", "unknown_tool", "arguments")
ERROR_KINDS = {
    "format": "unreadable",
    "unknown_tool": "of an unknown tool",
    "arguments": "with wrong arguments",
    "tool": "raised by the tool",
    "timeout": "timed out",
}
UNANSWERED = {"max_steps": "reached `max_steps`", "errors": "went past `max_errors`", "context": "outgrew the context"}


class TranscriptCall(TypedDict):
    """It has a `result`, or a `fault` and an `error`, or none of them if it was not run."""

    name: str
    arguments: Arguments
    result: NotRequired[str]
    fault: NotRequired[str]  # The kind of error: a key of `ERROR_KINDS`.
    error: NotRequired[str]


class TranscriptStep(TypedDict):
    """One reply of the model. It has a `fault` and an `error` if that could not be read."""

    user: NotRequired[str]  # The scripted turn that it answers.
    output: str
    answer: NotRequired[str]  # Of a scripted turn, where the output holds reasoning too.
    finish_reason: str
    calls: list[TranscriptCall]
    reasoning: NotRequired[str]  # Where a server set it apart from the output.
    fault: NotRequired[str]
    error: NotRequired[str]


def steps_in(transcript: str | None) -> list[TranscriptStep]:
    return json.loads(transcript)["steps"] if transcript else []


def ending_of(transcript: str | None) -> str:
    return json.loads(transcript)["ending"] if transcript else ""


def calls_in(transcript: str | None) -> list[TranscriptCall]:
    return [call for step in steps_in(transcript) for call in step["calls"]]


def error_kinds_in(transcript: str | None) -> list[str]:
    return [fault for step in steps_in(transcript) for fault in error_kinds_of(step)]


def error_kinds_of(step: TranscriptStep) -> list[str]:
    parts: list[TranscriptStep | TranscriptCall] = [step, *step["calls"]]
    return [part["fault"] for part in parts if "fault" in part]


def all_it_said(output: str | None, transcript: str | None) -> str | None:
    """Equal final answers, or none, do not make equal conversations."""
    if not transcript:
        return output
    return "\n".join(step["output"] + "".join(map(_spelled, step["calls"])) for step in steps_in(transcript))


def as_dialogue(transcript: str | None) -> str:
    """Scripted turns with their answers, and without reasoning. It is empty for a conversation with tools."""
    steps = (step for step in steps_in(transcript) if "user" in step)
    return "\n\n".join(f"user: {step['user']}\n\nassistant: {step.get('answer', step['output'])}" for step in steps)


def step_lines(number: int, step: TranscriptStep) -> Iterator[str]:
    if "user" in step:
        yield f"User: {step['user']}"
    yield f"Step {number}: {step['output']}"
    if "fault" in step:
        yield f"  Error: {step['error']}"
    for call in step["calls"]:
        outcome = f"Error: {call['error']}" if "fault" in call else call.get("result", "not run")
        yield f"  {_spelled(call)} -> {outcome}"


def as_lines(transcript: str) -> str:
    lines = [line for number, step in enumerate(steps_in(transcript), 1) for line in step_lines(number, step)]
    return "\n".join([*lines, f"Ending: {ending_of(transcript)}"])


def _spelled(call: TranscriptCall) -> str:
    return f"{call['name']}({dumps(call['arguments'])})"
