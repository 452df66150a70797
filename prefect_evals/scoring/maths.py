"""Mathematical equality, by math-verify."""

import functools
import itertools
import logging
import math
import re
import threading
from decimal import Decimal
from typing import Any, Literal

from prefect_evals.errors import RowError
from prefect_evals.scoring.base import NO_ANSWER, Score, Scorer, library

_SECONDS = 5
_DELIMITERS = ("$", "\\boxed", "\\(", "\\[")
# It would take the e for Euler's number.
_SCIENTIFIC = re.compile(r"(?<![\w.])\d+(\.\d+)?([eE](-\d{1,2}|\+\d\d|\d{1,2}))(?!\w)")
_WORD = re.compile(r"\W?[^\W\d_]{2,}\W*|\n")


def _time_limit() -> int | None:
    """It keeps time with a signal, which only the main thread can take."""
    return _SECONDS if threading.current_thread() is threading.main_thread() else None


@functools.lru_cache(maxsize=1024)
def _parse(text: str, *, is_bare: bool) -> Any:
    """A target is often LaTeX with no delimiters, of which it would read only the first number."""
    text = _SCIENTIFIC.sub(lambda number: format(Decimal(number[0]), "f"), text)
    if not any(mark in text for mark in _DELIMITERS):
        text = f"${text}$" if is_bare and "\n" not in text and "####" not in text else _with_delimiters(text)
    return library("math_verify", "math").parse(text, parsing_timeout=_time_limit())


def _is_a_word(piece: str) -> bool:
    return bool(_WORD.fullmatch(piece)) and piece[0] != "\\"


def _with_delimiters(text: str) -> str:
    """Around each formula between its words, of which it would read only a number."""
    parts = []
    for is_words, pieces in itertools.groupby(re.findall(r"\S+|\n", text), _is_a_word):
        formula = (part := " ".join(pieces)).rstrip(".,;:")
        is_typeset = not is_words and re.search(r"\\[a-zA-Z]|\^", formula)
        parts.append(f"${formula}${part[len(formula) :]}" if is_typeset else part)
    return " ".join(parts)


def _equal(expected: Any, found: Any) -> bool:
    numbers = [float(each[0]) for each in (expected, found) if each and getattr(each[0], "is_Number", False)]
    # It rounds to six places, at which all small numbers are equal.
    if len(numbers) == 2 and not math.isclose(numbers[0], numbers[1], rel_tol=1e-3):
        return False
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
