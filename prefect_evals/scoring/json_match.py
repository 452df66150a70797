"""Whether an answer is JSON, fits a schema, and has the target's values."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from prefect_evals.errors import RowError
from prefect_evals.scoring.base import NO_ANSWER, Case, RowScore, Score, Scorer
from prefect_evals.utils.config_model import JsonSchema, Text, one_or_many, validator_of
from prefect_evals.utils.json_text import Fields, decoder

# Backticks inside a string close nothing.
_FENCED = re.compile(
    r'```(?:json)?(?:[ \t]*\r?\n|[ \t]*(?=[{\[]))((?:"(?:[^"\\\n]|\\.)*+"|(?!```).)*+)```', re.DOTALL | re.IGNORECASE
)
_ABSENT = object()
_DECODER = decoder(allow_nan=False)


def _parse(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return _ABSENT


def _json_text(output: str) -> str:
    fenced = _FENCED.findall(output)
    return (fenced[0] if len(fenced) == 1 and _parse(output) is _ABSENT else output).strip()


def json_in(output: str) -> Any:
    """The value of the output, or of its one fenced block. It is `None` if that is not JSON."""
    value = _parse(_json_text(output))
    return None if value is _ABSENT else value


def _at(value: Any, path: str) -> Any:
    if isinstance(value, dict) and path in value:
        return value[path]
    head, dot, rest = path.partition(".")
    return _at(value[head], rest) if dot and isinstance(value, dict) and head in value else _ABSENT


def equal_as_json(first: Any, second: Any) -> bool:
    """To Python, true is 1."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(equal_as_json(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(equal_as_json, first, second))
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)


class Json(Scorer):
    model_config = ConfigDict(serialize_by_alias=True)

    name: Literal["json"] = "json"
    shape: JsonSchema | None = Field(default=None, alias="schema")
    fields: Literal[True] | Annotated[list[Text], Field(min_length=1), one_or_many] | None = None

    @property
    def needs_target(self) -> bool:
        return self.fields is not None

    @cached_property
    def _validator(self) -> Any:
        return validator_of(self.shape or {})

    def check_target(self, target: str) -> None:
        if self.fields:
            self._wanted(target)

    def score_row(self, case: Case) -> RowScore:
        return super().score_row(case) if self.fields else RowScore(*self.score(case.answer, ""))

    def score(self, output: str, target: str) -> Score:
        text = _json_text(output)
        value = _parse(text)
        if value is _ABSENT:
            return NO_ANSWER
        if not self._validator.is_valid(value):
            return Score(0.0, text)
        if not self.fields:
            return Score(1.0, text)
        agree = [equal_as_json(_at(value, path), wanted) for path, wanted in self._wanted(target).items()]
        return Score(sum(agree) / len(agree), text)

    def same_answer(self, first: str, second: str) -> bool:
        return equal_as_json(_parse(first), _parse(second))

    def _wanted(self, target: str) -> Fields:
        value = _parse(target)
        if not isinstance(value, dict) or not value:
            raise RowError(f"the target {target[:60]!r} is no JSON object. Write it as {{{{ field | tojson }}}}")
        paths = self.fields if isinstance(self.fields, list) else value
        wanted = {path: _at(value, path) for path in paths}
        for path in paths:
            if wanted[path] is _ABSENT:
                raise RowError(f"the target has no field {path!r}. Add it, or correct `fields`")
        return wanted
