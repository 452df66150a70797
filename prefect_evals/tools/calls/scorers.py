"""The scorers that read a conversation's transcript."""

import json
from typing import Any, ClassVar, Literal

from prefect_evals.errors import RowError
from prefect_evals.scoring.base import Case, Expected, RowScore, Scorer
from prefect_evals.scoring.json_match import equal_as_json
from prefect_evals.tools.calls import bfcl
from prefect_evals.tools.calls.expected import ExpectedCall, sets_in, without_nulls
from prefect_evals.tools.calls.schema import Tool
from prefect_evals.tools.calls.transcript import FORMAT_ERRORS, TranscriptCall, calls_in, error_kinds_in, steps_in
from prefect_evals.utils.json_text import Arguments, dumps


class _OfTranscripts(Scorer):
    needs_target: ClassVar[bool] = False
    needs_key: ClassVar[str] = "tools"


class ToolFormat(_OfTranscripts):
    name: Literal["tool_format"] = "tool_format"

    def score_row(self, case: Case) -> RowScore:
        errors = [kind for kind in error_kinds_in(case.transcript) if kind in FORMAT_ERRORS]
        return RowScore(float(not errors), ", ".join(errors) or "valid")


class ToolSteps(_OfTranscripts):
    name: Literal["tool_steps"] = "tool_steps"
    higher_is_better: ClassVar[bool] = False

    def score_row(self, case: Case) -> RowScore:
        count = len(steps_in(case.transcript))
        return RowScore(count, str(count))

    def score_failed_row(self, case: Case) -> None:
        return None


class _OfCalls(_OfTranscripts):
    allow_extra: bool = False
    needs_key: ClassVar[str] = "tools.expected"

    def score_row(self, case: Case) -> RowScore:
        calls = calls_in(case.transcript)
        wanted = _wanted(case.expected)
        if not calls and (wanted or _has_unread_step(case.transcript)):
            return RowScore(0.0, None)
        has_right_count = len(calls) >= len(wanted) if self.allow_extra else len(calls) == len(wanted)
        is_right = has_right_count and (not wanted or self._match_up(wanted, calls))
        return RowScore(float(is_right), dumps([self._shown(call) for call in calls]))

    def _match_up(self, wanted: list[ExpectedCall], calls: list[TranscriptCall]) -> bool:
        """Each expected call needs a call of its own, and one call may suit several."""
        from scipy.optimize import linear_sum_assignment

        suits = [[call["name"] == goal.name and self._suits(goal, call) for call in calls] for goal in wanted]
        rows, columns = linear_sum_assignment(suits, maximize=True)
        return all(suits[row][column] for row, column in zip(rows, columns, strict=True))

    def _suits(self, wanted: ExpectedCall, call: TranscriptCall) -> bool:
        return True

    def _shown(self, call: TranscriptCall) -> Any:
        return call["name"]


class ToolName(_OfCalls):
    name: Literal["tool_name"] = "tool_name"


class ToolArguments(_OfCalls):
    name: Literal["tool_arguments"] = "tool_arguments"
    rules: Literal["exact", "bfcl"] = "exact"

    def check_expected(self, expected: Expected) -> None:
        for call in _wanted(expected):
            if call.arguments is None:
                raise RowError(f"the expected call of {call.name!r} has no `arguments`. Add them, or score `tool_name`")
            example = _first_accepted(call.arguments) if call.has_sets else call.arguments
            error = _schema_error(call, example) if self.rules == "exact" else None
            if error:
                raise RowError(f"the expected call of {call.name!r} does not fit its schema ({error}). Correct it")

    def _suits(self, wanted: ExpectedCall, call: TranscriptCall) -> bool:
        if self.rules == "bfcl":
            sets = wanted.arguments if wanted.has_sets else _as_sets(wanted.arguments)
            return bfcl.accepts(wanted._replace(arguments=sets), call["arguments"])
        is_alike = _is_among if wanted.has_sets else equal_as_json
        forms = (call["arguments"], without_nulls(call["arguments"]))
        return call.get("fault") != "arguments" and any(is_alike(form, wanted.arguments) for form in forms)

    def _shown(self, call: TranscriptCall) -> Any:
        return {"name": call["name"], "arguments": call["arguments"]}


def _wanted(expected: Expected) -> list[ExpectedCall]:
    return [ExpectedCall(*values) for values in json.loads(expected.calls or "[]")]


def _has_unread_step(transcript: str | None) -> bool:
    """What is cut off, or cannot be read, is no decision to call nothing."""
    return any(step.get("finish_reason") == "length" or step.get("fault") == "format" for step in steps_in(transcript))


def _schema_error(wanted: ExpectedCall, example: Arguments) -> str | None:
    tool = Tool(wanted.name, "", wanted.parameters)
    # A required argument may be expected to be null.
    nulls = dict.fromkeys(wanted.parameters.get("required", ()))
    return tool.error_in(nulls | example) and tool.error_in(example)


def _first_accepted(value: Any) -> Any:
    if not isinstance(value, dict):
        return [*map(_first_accepted, value)] if isinstance(value, list) else value
    given = {name: [option for option in options if option != ""] for name, options in sets_in(value).items()}
    return {name: _first_accepted(options[0]) for name, options in given.items() if options}


def _as_sets(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: [_as_sets(inner)] for name, inner in value.items()}
    return [*map(_as_sets, value)] if isinstance(value, list) else value


def _is_among(value: Any, accepted: Any) -> bool:
    if isinstance(value, list) and isinstance(accepted, list):
        return len(value) == len(accepted) and all(map(_is_among, value, accepted))
    if not (isinstance(value, dict) and isinstance(accepted, dict)):
        return equal_as_json(value, accepted)
    sets = sets_in(accepted)
    required = {name for name, options in sets.items() if "" not in options}
    if not required <= value.keys() <= sets.keys():
        return False
    return all(any(_is_among(inner, option) for option in sets[name]) for name, inner in value.items())
