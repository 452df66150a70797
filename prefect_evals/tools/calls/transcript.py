"""What is kept of a conversation. `docs/tools.md` has its format."""

import json
from collections.abc import Iterator
from typing import Any

from prefect_evals.utils.json_text import dumps

FINAL = "final_answer"
FORMAT_FAULTS = ("format", "unknown_tool", "arguments")
FAULTS = {
    "format": "unreadable",
    "unknown_tool": "of an unknown tool",
    "arguments": "with wrong arguments",
    "tool": "raised by the tool",
    "timeout": "timed out",
}
UNANSWERED = {"max_steps": "reached `max_steps`", "errors": "went past `max_errors`", "context": "outgrew the context"}
Step = dict[str, Any]


def steps_in(transcript: str | None) -> list[Step]:
    return json.loads(transcript)["steps"] if transcript else []


def ending_of(transcript: str | None) -> str:
    return json.loads(transcript)["ending"] if transcript else ""


def calls_in(transcript: str | None) -> list[dict[str, Any]]:
    return [call for step in steps_in(transcript) for call in step["calls"]]


def faults_in(transcript: str | None) -> list[str]:
    return [each["fault"] for step in steps_in(transcript) for each in (step, *step["calls"]) if "fault" in each]


def all_it_said(output: str | None, transcript: str | None) -> str | None:
    """Equal final answers, or none, do not make equal conversations."""
    if not transcript:
        return output
    return "\n".join(step["output"] + "".join(map(_spelled, step["calls"])) for step in steps_in(transcript))


def step_lines(number: int, step: Step) -> Iterator[str]:
    yield f"Step {number}: {step['output']}"
    if "fault" in step:
        yield f"  Error: {step['error']}"
    for call in step["calls"]:
        outcome = f"Error: {call['error']}" if "fault" in call else call.get("result", "not run")
        yield f"  {_spelled(call)} -> {outcome}"


def as_lines(transcript: str) -> str:
    lines = [line for number, step in enumerate(steps_in(transcript), 1) for line in step_lines(number, step)]
    return "\n".join([*lines, f"Ending: {ending_of(transcript)}"])


def _spelled(call: dict[str, Any]) -> str:
    return f"{call['name']}({dumps(call['arguments'])})"
