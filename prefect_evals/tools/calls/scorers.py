"""The scorers that read a conversation's transcript."""

import json
from typing import Any, Literal

from prefect_evals.errors import RowError
from prefect_evals.scoring.base import Case, Expected, RowScore, Scorer
from prefect_evals.scoring.json_match import equal_as_json
from prefect_evals.tools.calls import bfcl
from prefect_evals.tools.calls.expected import ExpectedCall, sets_in, without_nulls
from prefect_evals.tools.calls.schema import Tool
from prefect_evals.tools.calls.transcript import FORMAT_FAULTS, calls_in, faults_in, steps_in
from prefect_evals.utils.json_text import dumps


class _OfTranscripts(Scorer):
    @property
    def needs_target(self) -> bool:
        return False

    @property
    def needs_key(self) -> str:
        return "tools"


class ToolFormat(_OfTranscripts):
    name: Literal["tool_format"] = "tool_format"

    def score_row(self, case: Case) -> RowScore:
        faults = [fault for fault in faults_in(case.transcript) if fault in FORMAT_FAULTS]
        return RowScore(float(not faults), ", ".join(faults) or "valid")


class ToolSteps(_OfTranscripts):
    name: Literal["tool_steps"] = "tool_steps"

    @property
    def higher_is_better(self) -> bool:
        return False

    def score_row(self, case: Case) -> RowScore:
        return RowScore(count := len(steps_in(case.transcript)), str(count))

    def score_failed_row(self, case: Case) -> None:
        return None


class _OfCalls(_OfTranscripts):
    allow_extra: bool = False

    @property
    def needs_key(self) -> str:
        return "tools.expected"

    def score_row(self, case: Case) -> RowScore:
        from scipy.optimize import linear_sum_assignment

        wanted, calls = _wanted(case.expected), calls_in(case.transcript)
        is_right = len(calls) >= len(wanted) if self.allow_extra else len(calls) == len(wanted)
        if is_right and wanted:
            # Each expected call needs a call of its own, and one call may suit several.
            suits = [[each.name == call["name"] and self._suits(each, call) for call in calls] for each in wanted]
            pairs = zip(*linear_sum_assignment(suits, maximize=True), strict=True)
            is_right = all(suits[row][column] for row, column in pairs)
        # What is cut off, or cannot be read, is no decision to call nothing.
        is_cut = any(step.get("finish_reason") == "length" for step in steps_in(case.transcript))
        if not calls and (wanted or is_cut or "format" in faults_in(case.transcript)):
            return RowScore(0.0, None)
        return RowScore(float(is_right), dumps([self._shown(call) for call in calls]))

    def _suits(self, wanted: ExpectedCall, call: dict[str, Any]) -> bool:
        return True

    def _shown(self, call: dict[str, Any]) -> Any:
        return call["name"]


class ToolName(_OfCalls):
    name: Literal["tool_name"] = "tool_name"


class ToolArguments(_OfCalls):
    name: Literal["tool_arguments"] = "tool_arguments"
    rules: Literal["exact", "bfcl"] = "exact"

    def check_expected(self, expected: Expected) -> None:
        for each in _wanted(expected):
            if each.arguments is None:
                raise RowError(f"the expected call of {each.name!r} has no `arguments`. Add them, or score `tool_name`")
            example = _first_accepted(each.arguments) if each.has_sets else each.arguments
            if self.rules == "exact" and (fault := _misfit(each, example)):
                raise RowError(f"the expected call of {each.name!r} does not fit its schema ({fault}). Correct it")

    def _suits(self, wanted: ExpectedCall, call: dict[str, Any]) -> bool:
        if self.rules == "bfcl":
            sets = wanted.arguments if wanted.has_sets else _as_sets(wanted.arguments)
            return bfcl.accepts(wanted._replace(arguments=sets), call["arguments"])
        is_alike = _is_among if wanted.has_sets else equal_as_json
        forms = (call["arguments"], without_nulls(call["arguments"]))
        return call.get("fault") != "arguments" and any(is_alike(each, wanted.arguments) for each in forms)

    def _shown(self, call: dict[str, Any]) -> Any:
        return {key: call[key] for key in ("name", "arguments")}


def _wanted(expected: Expected) -> list[ExpectedCall]:
    return [ExpectedCall(*each) for each in json.loads(expected.calls or "[]")]


def _misfit(wanted: ExpectedCall, example: dict[str, Any]) -> str | None:
    tool = Tool(wanted.name, "", wanted.parameters)
    # A required argument may be expected to be null.
    nulls = dict.fromkeys(wanted.parameters.get("required", ()))
    return tool.fault_in(nulls | example) and tool.fault_in(example)


def _first_accepted(value: Any) -> Any:
    if not isinstance(value, dict):
        return [*map(_first_accepted, value)] if isinstance(value, list) else value
    sets = sets_in(value)
    return {name: _first_accepted(one) for name in sets for one in [each for each in sets[name] if each != ""][:1]}


def _as_sets(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: [_as_sets(each)] for name, each in value.items()}
    return [*map(_as_sets, value)] if isinstance(value, list) else value


def _is_among(value: Any, accepted: Any) -> bool:
    if isinstance(value, list) and isinstance(accepted, list):
        return len(value) == len(accepted) and all(map(_is_among, value, accepted))
    if not (isinstance(value, dict) and isinstance(accepted, dict)):
        return equal_as_json(value, accepted)
    sets = sets_in(accepted)
    return value.keys() <= sets.keys() and all(
        any(_is_among(value[name], one) for one in each) if name in value else "" in each for name, each in sets.items()
    )
