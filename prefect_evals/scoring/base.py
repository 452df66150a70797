"""What a scorer is: its options in a spec, a score for each row, and a way to sum those up."""

import importlib
from collections.abc import Hashable, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any, ClassVar, Literal, NamedTuple

from prefect_evals.errors import InputError
from prefect_evals.scoring.aggregate import Mean, Totals
from prefect_evals.utils.config_model import ConfigModel, Text
from prefect_evals.utils.json_text import Fields, dumps, loads

BenchmarkKind = Literal["generation", "choices", "continuation", "document"]


class Expected(NamedTuple):
    targets: Sequence[str] = ()
    """The accepted answers."""
    choices: Sequence[str] = ()
    right: Sequence[int] = ()
    text: str | None = None
    """The continuation or the document."""
    calls: str | None = None
    """The expected calls, as JSON."""

    @property
    def target(self) -> str | None:
        """As a version's row holds it."""
        return dumps(self.targets) if len(self.targets) > 1 else next(iter(self.targets), None)


class JudgeReply(NamedTuple):
    """One call to a judge."""

    reply: str | None
    error: str | None = None
    is_cut_off: bool = False
    prompt: str | None = None


class ProgramKey(NamedTuple):
    group: str
    """Its scorer's `programs_key`."""
    program: str


ProgramFailures = MutableMapping[ProgramKey, str | None]
"""Of the programs that have run, why each failed, or `None` if it passed."""


class Range(NamedTuple):
    low: float
    high: float


@dataclass
class Case:
    """One row, as scorers see it."""

    answer: str
    """The output after any reasoning, or the likeliest choice."""
    expected: Expected
    input: str = "{}"
    position: int = 0
    loglikelihoods: Sequence[float] = ()
    greedy: Sequence[bool] = ()
    repeats: Sequence[str] = ()
    """The answers of all the sample's rows."""
    judge_replies: Mapping[str, Sequence[JudgeReply]] = field(default_factory=dict)
    """By metric."""
    transcript: str | None = None
    program_failures: ProgramFailures = field(default_factory=dict)
    """A scorer that runs a program adds to it."""
    results: dict[Hashable, Any] = field(default_factory=dict)
    """Of a user's function that was started ahead, or that gives several metrics."""

    @cached_property
    def fields(self) -> Fields:
        return dict(loads(self.input))


class Score(NamedTuple):
    value: float
    extracted: str | None
    """What was compared with the target, or `None` where the output holds no answer."""


class RowScore(NamedTuple):
    value: float | None
    """`None` keeps the row out of the metric."""
    extracted: str | None
    part: Any = None
    """What the row adds to the metric, where that is not its value."""
    counted_as: Literal["equal", "ties", "flipped"] | None = None
    """Of a judge's comparison: the answers were the same, it found neither better, or it chose by their order."""


NO_ANSWER = Score(0.0, None)
UNSCORED = RowScore(None, None)


class Scorer(ConfigModel):
    name: str
    metric: Text | None = None

    kinds: ClassVar[tuple[BenchmarkKind, ...]] = ("generation",)
    is_model_labelled: ClassVar[bool] = False

    @property
    def metric_name(self) -> str:
        return self.metric or self.name

    @property
    def needs_target(self) -> bool:
        return True

    @property
    def needs_key(self) -> str | None:
        """Of its benchmark, besides a target."""
        return None

    @property
    def code(self) -> str | None:
        """A digest of what scores, where that is the user's function or model."""
        return None

    @property
    def source(self) -> str | None:
        """A digest of the whole file that holds it, with the helpers there."""
        return None

    @property
    def reads_record(self) -> bool:
        return False

    @property
    def higher_is_better(self) -> bool:
        return True

    @property
    def declared_range(self) -> Range | None:
        return None

    @property
    def has_unknown_range(self) -> bool:
        """Then 0, which a row with no answer gets, may be a good score."""
        return False

    @property
    def is_portable(self) -> bool:
        """Whether another process can make it again from its options."""
        return True

    @property
    def is_repeatable(self) -> bool:
        """Whether its options and the installed packages settle its scores. A user's code can call anything."""
        return True

    @property
    def programs_key(self) -> str | None:
        """If it runs programs, the key under which their results are stored. They have time limits of their own."""
        return None

    @property
    def rows_at_once(self) -> int:
        return 1

    def __getstate__(self) -> dict[Any, Any]:
        """Without the cached properties, which hold functions and compiled templates."""
        options = {name: getattr(self, name) for name in type(self).model_fields}
        return super().__getstate__() | {"__dict__": options}

    def reads_greedy(self, kind: BenchmarkKind) -> bool:
        """That is the one part of a completion that a version's rows do not hold."""
        return False

    def prepare(self, repeats: int) -> None:
        """Raise `InputError`, before anything is generated, if it could not score."""

    def check_record(self, fields: Fields) -> None:
        """Raise `RowError` for a record that lacks what it reads."""

    def check_target(self, target: str) -> None:
        """Raise `RowError` for a target that no output could match."""

    def check_expected(self, expected: Expected) -> None:
        for target in expected.targets:
            self.check_target(target)

    def scoring(self, cases: Sequence[Case]) -> AbstractContextManager[None]:
        """Around a batch, and outside the time limit of its rows."""
        return nullcontext()

    def score(self, output: str, target: str) -> Score:
        raise NotImplementedError

    def score_row(self, case: Case) -> RowScore:
        """A `RowError` fails the row."""
        scores = (self.score(case.answer, target) for target in case.expected.targets)
        return RowScore(*max(scores, key=lambda score: score[0]))

    def score_failed_row(self, case: Case) -> RowScore | None:
        """`None` where no value is the worst, so that the metric cannot be given."""
        return RowScore(*NO_ANSWER)

    def over_repeats(self, row_scores: list[RowScore]) -> list[RowScore]:
        return row_scores

    def same_answer(self, first: str, second: str) -> bool:
        """Of two that it extracted."""
        return first == second

    def totals(self) -> Totals:
        return Mean()


def library(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"it needs {error.name}. Install prefect-evals with its [{extra}] extra") from None
