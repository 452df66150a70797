"""Mathematical equality, by math-verify."""

import functools
import logging
import threading
from typing import Any, Literal

from prefect_evals.errors import RowError
from prefect_evals.scoring.base import NO_ANSWER, Score, Scorer, library

_SECONDS = 5


def _time_limit() -> int | None:
    """It keeps time with a signal, which only the main thread can take."""
    return _SECONDS if threading.current_thread() is threading.main_thread() else None


@functools.lru_cache(maxsize=1024)
def _parse(text: str, *, is_bare: bool) -> Any:
    """A target is often LaTeX with no delimiters, of which it would read only the first number."""
    if is_bare and not any(mark in text for mark in ("$", "\\boxed", "\\(", "\\[", "\n", "####")):
        text = f"${text}$"
    return library("math_verify", "math").parse(text, parsing_timeout=_time_limit())


def _equal(expected: Any, found: Any) -> bool:
    return bool(library("math_verify", "math").verify(expected, found, timeout_seconds=_time_limit()))


class Math(Scorer):
    name: Literal["math"] = "math"

    def prepare(self, repeats: int) -> None:
        library("math_verify", "math")
        logging.getLogger("math_verify").setLevel(logging.ERROR)

    def check_target(self, target: str) -> None:
        if not _parse(target.strip(), is_bare=True):
            raise RowError(f"the target {target[-60:]!r} holds no readable mathematics. Write it in LaTeX")

    def score(self, output: str, target: str) -> Score:
        # An output that is one formula, such as x^2+1, needs its delimiters too.
        is_formula = len(output.split()) == 1 and not output.strip().rstrip(".").isalpha()
        if not (found := _parse(output.strip().rstrip(".") if is_formula else output, is_bare=is_formula)):
            return NO_ANSWER
        return Score(float(_equal(_parse(target.strip(), is_bare=True), found)), str(found[-1]))

    def same_answer(self, first: str, second: str) -> bool:
        return first == second or _equal(_parse(first, is_bare=True), _parse(second, is_bare=True))
