"""A user's own scorer: `module:function`, or an entry point."""

import ast
import contextlib
import inspect
import json
import math
import numbers
import pkgutil
import runpy
import sys
import textwrap
from collections.abc import Callable, Iterator
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import Field, JsonValue

from prefect_evals.errors import InputError, RowError
from prefect_evals.jsontext import as_text, digest
from prefect_evals.scoring.base import NO_ANSWER, UNMARKED, Case, Expected, Mark, Scorer
from prefect_evals.section import Location

GROUP = "prefect_evals.scorers"


class Function(Scorer):
    options: dict[str, JsonValue] = Field(default_factory=dict)
    folder: Location | None = None
    lower_is_better: bool | None = None
    kinds = ("generation", "choices")

    @property
    def higher_is_better(self) -> bool:
        return not self.lower_is_better

    @property
    def metric_name(self) -> str:
        return self.metric or self.name.rpartition(":")[2]

    @property
    def needs_target(self) -> bool:
        return False

    @cached_property
    def _function(self) -> Callable[..., Any]:
        module, _, name = self.name.rpartition(":")
        with _importing_from(self.folder):
            if not module:
                found = entry_points(group=GROUP)[name].load()
            elif self.folder and (file := Path(self.folder, *module.split(".")).with_suffix(".py")).is_file():
                # Not imported, so that a long-lived process sees an edit, and two specs' files stay apart.
                defined = runpy.run_path(str(file), run_name=f"{GROUP}.{module}")
                if (found := defined.get(name)) is None:
                    raise LookupError(f"{file.name} has no {name!r}")
            else:
                found = pkgutil.resolve_name(self.name)
        function: Callable[..., Any] = found
        return function

    @cached_property
    def code(self) -> str | None:
        """Of the function's own text, without its comments and layout."""
        try:
            return digest(ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(self._function)))))
        except (OSError, TypeError, SyntaxError):  # It has no source of its own.
            return None

    @cached_property
    def _takes(self) -> set[str]:
        return {"record", "transcript"} & inspect.signature(self._function).parameters.keys()

    def prepare(self, repeats: int) -> None:
        try:
            inspect.signature(self._function).bind("", "", **self._keywords(Case("", Expected())))
            _ = self.code  # Read now, since the file may change during the run.
        except Exception as error:  # The user's module can raise anything.
            raise InputError(
                f"it cannot be used ({type(error).__name__}: {error}). It must be a function of (output, target), in "
                "a module that is installed or lies beside the spec"
            ) from None

    def mark(self, case: Case) -> Mark:
        targets: list[Any] = [*case.expected.targets] or [None]
        marks = [self._mark(case, target) for target in targets]
        if self.lower_is_better:  # No answer must not earn the best score.
            return min(
                (each for each in marks if each != Mark(*NO_ANSWER)), key=lambda mark: mark.value or 0, default=UNMARKED
            )
        return max(marks, key=lambda mark: mark.value or 0)

    def mark_failed(self, case: Case) -> Mark | None:
        return None if self.lower_is_better else super().mark_failed(case)

    def _mark(self, case: Case, target: str | None) -> Mark:
        is_empty = not (case.answer.strip() or (case.transcript and "transcript" in self._takes))
        if is_empty or (result := self._function(case.answer, target, **self._keywords(case))) is None:
            return Mark(*NO_ANSWER)
        value, extracted = result if isinstance(result, tuple) and len(result) == 2 else (result, case.answer.strip())
        value = value.item() if hasattr(value, "item") else value
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise RowError(f"it returned {repr(result)[:60]}. Return a finite number, or None for no answer")
        return Mark(float(value), None if extracted is None else as_text(extracted))

    def _keywords(self, case: Case) -> dict[str, Any]:
        texts = {"record": case.input, "transcript": case.transcript or "null"}
        return self.options | {name: json.loads(texts[name]) for name in self._takes}


def users_scorer(name: str) -> type[Function] | None:
    return Function if ":" in name or name in entry_points(group=GROUP).names else None


@contextlib.contextmanager
def _importing_from(folder: str | None) -> Iterator[None]:
    if folder:
        sys.path.append(folder)
    try:
        yield
    finally:
        if folder:
            sys.path.remove(folder)
