"""A user's own scorer: `module:function`, an entry point, or in Python the function itself."""

import ast
import asyncio
import functools
import inspect
import json
import math
import numbers
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, JsonValue, field_serializer
from pydantic.json_schema import SkipJsonSchema

from prefect_evals.errors import InputError, RowError, suggest
from prefect_evals.scoring.base import NO_ANSWER, UNSCORED, Case, Expected, RowScore
from prefect_evals.scoring.function_source import code_digest, inner_function, keys_returned, live_code_digest
from prefect_evals.scoring.value import OnOwnScale
from prefect_evals.utils import event_loop
from prefect_evals.utils.config_model import Count, Location, Text, one_or_many
from prefect_evals.utils.json_text import as_text, digest
from prefect_evals.utils.user_code import load_function

GROUP = "prefect_evals.scorers"
_DEFAULT_CONCURRENCY = 8
_LEFT_BEHIND = "<function given in Python>"


class Function(OnOwnScale):
    options: dict[str, JsonValue] = Field(default_factory=dict)
    folder: Location | None = None
    returns: Annotated[list[Text], Field(min_length=1), one_or_many] | None = None
    """The names of its numbers. A field named `keys` would break `dict(scorer)`, which Prefect calls."""
    concurrency: Count | None = None
    function: SkipJsonSchema[Callable[..., Any] | None] = None
    kinds = ("generation", "choices")
    is_repeatable: ClassVar[bool] = False

    @field_serializer("function", when_used="json-unless-none")
    def _cannot_travel(self, function: Callable[..., Any]) -> str:
        return _LEFT_BEHIND

    def __getstate__(self) -> dict[Any, Any]:
        """Planning's workers get the benchmark, but call no scorer. A lambda could not be pickled for them."""
        state = super().__getstate__()
        return state | {"__dict__": state["__dict__"] | {"function": None}}

    @property
    def reads_record(self) -> bool:
        return "record" in self._takes

    @property
    def is_portable(self) -> bool:
        """An async one stays here too, so that `concurrency` bounds all its calls."""
        return not (self.function or self.name.startswith("__main__:") or self._is_async)

    @property
    def rows_at_once(self) -> int:
        return (self.concurrency or _DEFAULT_CONCURRENCY) if self._is_async else 1

    @property
    def metric_name(self) -> str:
        return self.metric or (self.returns[0] if self.returns else self.name.rpartition(":")[2])

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return self.function or load_function(self.name, self.folder, group=GROUP)

    @cached_property
    def _is_async(self) -> bool:
        return inspect.iscoroutinefunction(self._function) or inspect.iscoroutinefunction(type(self._function).__call__)

    @cached_property
    def code(self) -> str | None:
        return live_code_digest(self.function) if self.function else code_digest(self._function)

    @cached_property
    def source(self) -> str | None:
        try:
            return digest(ast.unparse(ast.parse(Path(inspect.getfile(inspect.unwrap(self._function))).read_bytes())))
        except (OSError, TypeError, SyntaxError, ValueError):
            return None

    @cached_property
    def _takes(self) -> set[str]:
        return {"record", "transcript"} & inspect.signature(self._function).parameters.keys()

    @cached_property
    def _identity(self) -> Hashable:
        """The scorers of one function's several numbers have the same, and so share its calls."""
        return id(self.function), self.name, self.folder, digest(self.options)

    def prepare(self, repeats: int) -> None:
        try:
            inspect.signature(self._function).bind("", "", **self._keywords(Case("", Expected())))
            _ = self.code, self.source  # Read now, since the file may change during the run.
        except Exception as error:  # The user's module can raise anything.
            raise InputError(
                f"it cannot be used ({type(error).__name__}: {error}). It must be a function of (output, target), in "
                "a module that is installed or lies beside the spec"
            ) from None
        if self.concurrency and not self._is_async:
            raise InputError("`concurrency` is for an async function. Remove it")

    def one_for_each_number(self) -> list[Self]:
        """Call it after `prepare`. Of several numbers, `metric` is the prefix."""
        if not (keys := self.returns or keys_returned(self._function)):
            return [self]
        prefix = f"{self.metric}_" if self.metric else ""
        metrics = [prefix + key for key in keys] if len(keys) > 1 else [self.metric or keys[0]]
        changes = ({"returns": [key], "metric": metric} for key, metric in zip(keys, metrics, strict=True))
        return [self.model_copy(update=change) for change in changes]

    @contextmanager
    def scoring(self, cases: Sequence[Case]) -> Iterator[None]:
        started = []
        turns = asyncio.Semaphore(self.rows_at_once)
        for case in cases if self._is_async else ():
            for target in self._targets_to_score(case):
                if (self._identity, target) not in case.results:
                    started.append(event_loop.start(self._call(case, target), turns))
                    case.results[self._identity, target] = started[-1]
        try:
            yield
        finally:
            for future in started:
                future.cancel()

    def score_row(self, case: Case) -> RowScore:
        by_target = (self._row_score(case, self._result(case, target)) for target in self._targets_to_score(case))
        row_scores = [row_score for row_score in by_target if row_score]
        if not row_scores:
            return self.score_failed_row(case) or UNSCORED
        best = min if self.lower_is_better else max
        return best(row_scores, key=lambda row_score: row_score.value or 0)

    def _targets_to_score(self, case: Case) -> Sequence[str | None]:
        is_empty = not (case.answer.strip() or (case.transcript and "transcript" in self._takes))
        return [] if is_empty else case.expected.targets or [None]

    def _call(self, case: Case, target: str | None) -> Callable[[], Any]:
        return functools.partial(self._function, case.answer, target, **self._keywords(case))

    def _result(self, case: Case, target: str | None) -> Any:
        key = self._identity, target
        result = case.results[key] if key in case.results else self._call(case, target)()
        if inspect.isawaitable(result):
            awaitable = result
            result = event_loop.start(lambda: awaitable, asyncio.Semaphore())
        if self.returns:
            case.results[key] = result
        if not isinstance(result, Future):
            return result
        try:
            return result.result()
        finally:  # After a time-out, it must give up its turn.
            result.cancel()

    def _row_score(self, case: Case, result: Any) -> RowScore | None:
        result = self._own_number(result)
        if result is None:
            return None
        value, extracted = result if isinstance(result, tuple) and len(result) == 2 else (result, case.answer.strip())
        value = value.item() if hasattr(value, "item") else value
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            advice = ", and list only the numbers in `returns`" if self.returns else ""
            raise RowError(f"it returned {repr(result)[:60]}. Return a finite number, or None for no answer{advice}")
        if not self.is_in_range(float(value)):
            ends = list(self.range or ())
            raise RowError(f"it returned {value}, outside its `range` of {ends}. Clip it, or widen that")
        row_score = RowScore(float(value), None if extracted is None else as_text(extracted))
        return None if row_score == RowScore(*NO_ANSWER) else row_score

    def _own_number(self, result: Any) -> Any:
        if not isinstance(result, Mapping):
            if self.returns and result is not None:
                raise RowError(f"it returned {repr(result)[:60]}. Return a dict with {self.returns[0]!r}, or None")
            return result
        names = [str(name) for name in result]
        if not self.returns:
            raise RowError(
                f"it returned a dict, whose names were not known before the run. Set `returns: {names[:10]}`"
            )
        if self.returns[0] not in result:
            raise RowError(f"it returned a dict with no {self.returns[0]!r}. {suggest(self.returns[0], names)}")
        return result[self.returns[0]]

    def _keywords(self, case: Case) -> dict[str, JsonValue]:
        texts = {"record": case.input, "transcript": case.transcript or "null"}
        return self.options | {name: json.loads(texts[name]) for name in self._takes}


def users_scorer(name: str) -> type[Function] | None:
    return Function if ":" in name or name in entry_points(group=GROUP).names else None


def given_function(value: Any) -> Any:
    """Read a function, alone or as `{name: function, options...}`. Any other scorer passes."""
    options = dict(value) if isinstance(value, Mapping) else {"name": value}
    function = options.get("function") or options.get("name")
    if callable(function):
        name = options.get("name")
        options |= {"function": function, "name": name if isinstance(name, str) else _name_of(function)}
        return Function.model_validate(options)
    # Prefect writes a function in a run's parameters as an empty object, or as its repr.
    if value == {} or function == {} or (isinstance(function, str) and function.startswith("<function")):
        raise ValueError(
            "this scorer has no name. A function itself cannot travel in a spec, as to a deployment, so put it in a "
            'module and name it as "module:function"'
        )
    return value


def _name_of(function: Callable[..., Any]) -> str:
    inner = inner_function(function)
    name = getattr(inner, "__name__", type(inner).__name__)
    return f"{inner.__module__}:{name.strip('<>')}"
