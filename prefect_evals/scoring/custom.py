"""A user's own scorer: `module:function`, or an entry point."""

import ast
import inspect
import json
import math
import numbers
import textwrap
from collections.abc import Callable
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, JsonValue, field_validator

from prefect_evals.errors import InputError, RowError
from prefect_evals.scoring.base import NO_ANSWER, UNSCORED, Case, Expected, Range, RowScore, Scorer
from prefect_evals.utils.config_model import Location
from prefect_evals.utils.json_text import as_text, digest
from prefect_evals.utils.user_code import load_function

GROUP = "prefect_evals.scorers"


class Function(Scorer):
    options: dict[str, JsonValue] = Field(default_factory=dict)
    folder: Location | None = None
    lower_is_better: bool | None = None
    range: tuple[float, float] | None = None
    kinds = ("generation", "choices")
    needs_target: ClassVar[bool] = False

    @field_validator("range")
    @classmethod
    def _rises(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if ends and ends[0] >= ends[1]:
            raise ValueError("give the lowest score and then the highest, such as [-10, 0]")
        return ends

    @property
    def declared_range(self) -> Range | None:
        return Range(*self.range) if self.range else None

    @property
    def has_unknown_range(self) -> bool:
        return not self.range

    @property
    def reads_record(self) -> bool:
        return "record" in self._takes

    @property
    def higher_is_better(self) -> bool:
        return not self.lower_is_better

    @property
    def metric_name(self) -> str:
        return self.metric or self.name.rpartition(":")[2]

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return load_function(self.name, self.folder, group=GROUP)

    @cached_property
    def code(self) -> str | None:
        """Of the function's own text, without its comments and layout."""
        try:
            return digest(ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(self._function)))))
        except (OSError, TypeError, SyntaxError):  # It has no source of its own.
            return None

    @cached_property
    def source(self) -> str | None:
        try:
            return digest(ast.unparse(ast.parse(Path(inspect.getfile(inspect.unwrap(self._function))).read_bytes())))
        except (OSError, TypeError, SyntaxError, ValueError):
            return None

    @cached_property
    def _takes(self) -> set[str]:
        return {"record", "transcript"} & inspect.signature(self._function).parameters.keys()

    def prepare(self, repeats: int) -> None:
        try:
            inspect.signature(self._function).bind("", "", **self._keywords(Case("", Expected())))
            _ = self.code, self.source  # Read now, since the file may change during the run.
        except Exception as error:  # The user's module can raise anything.
            raise InputError(
                f"it cannot be used ({type(error).__name__}: {error}). It must be a function of (output, target), in "
                "a module that is installed or lies beside the spec"
            ) from None

    def score_row(self, case: Case) -> RowScore:
        targets: list[Any] = [*case.expected.targets] or [None]
        by_target = (self._row_score(case, target) for target in targets)
        row_scores = [row_score for row_score in by_target if row_score]
        if not row_scores:
            return self.score_failed_row(case) or UNSCORED
        best = min if self.lower_is_better else max
        return best(row_scores, key=lambda row_score: row_score.value or 0)

    def score_failed_row(self, case: Case) -> RowScore | None:
        if self.range:
            return RowScore(self.range[1 if self.lower_is_better else 0], None)
        return None if self.lower_is_better else RowScore(*NO_ANSWER)

    def _row_score(self, case: Case, target: str | None) -> RowScore | None:
        is_empty = not (case.answer.strip() or (case.transcript and "transcript" in self._takes))
        result = None if is_empty else self._function(case.answer, target, **self._keywords(case))
        if result is None:
            return None
        value, extracted = result if isinstance(result, tuple) and len(result) == 2 else (result, case.answer.strip())
        value = value.item() if hasattr(value, "item") else value
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise RowError(f"it returned {repr(result)[:60]}. Return a finite number, or None for no answer")
        if self.range and not self.range[0] <= float(value) <= self.range[1]:
            raise RowError(f"it returned {value}, outside its `range` of {list(self.range)}. Clip it, or widen that")
        row_score = RowScore(float(value), None if extracted is None else as_text(extracted))
        return None if row_score == RowScore(*NO_ANSWER) else row_score

    def _keywords(self, case: Case) -> dict[str, JsonValue]:
        texts = {"record": case.input, "transcript": case.transcript or "null"}
        return self.options | {name: json.loads(texts[name]) for name in self._takes}


def users_scorer(name: str) -> type[Function] | None:
    return Function if ":" in name or name in entry_points(group=GROUP).names else None
