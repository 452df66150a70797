"""The ways in which a run goes wrong, by who must act on them."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

SummaryType = TypeVar("SummaryType")


class InputError(Exception):
    """A wrong spec, file or call. The message names the place and the way out."""


class DamagedVersion(InputError):
    """A file of a stored version is missing or has changed."""


class EvaluationFailed(Exception, Generic[SummaryType]):
    """The run is incomplete, its gate did not pass, or a build failed. `summary` is what it would have returned."""

    def __init__(self, message: str, summary: SummaryType) -> None:
        super().__init__(message, summary)
        self.summary = summary

    def __str__(self) -> str:
        return str(self.args[0])

    def __repr__(self) -> str:
        # Prefect logs this, and the summary would fill pages.
        return f"{type(self).__name__}({self.args[0]!r})"


class RowError(Exception):
    """One row cannot be evaluated. It is stored as failed, and the others go on."""


class PromptTooLong(RowError):
    """It does not fit the context."""


class EngineError(Exception):
    """A child process could not do its job."""


class EngineCrash(EngineError):
    """A child process died or broke while it worked, so another try may succeed."""


class SandboxError(RowError):
    """The sandbox failed, which says nothing about the program in it."""


class StaleDescription(Exception):
    """A lane has another engine than the one that the store remembered for its pool, so the plan is out of date."""


@contextmanager
def within(place: str) -> Iterator[None]:
    """Put the place in front of any `InputError` from the block."""
    try:
        yield
    except InputError as error:
        full_stop = "" if str(error).endswith("?") else "."
        raise InputError(f"{place}: {str(error).rstrip('.')}{full_stop}") from None


def suggest(word: str, known: Iterable[str]) -> str:
    """Point from a wrong name to the nearest right one, or else list them."""
    names = list(known)
    by_lower_case = {name.lower(): name for name in names}
    if nearest := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    listed = ", ".join(repr(name[:60]) for name in names[:30])
    return f"Choose from: {listed}." if names else "There are none."
