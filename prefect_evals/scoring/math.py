"""Mathematical equality, by math-verify."""

import functools
import itertools
import logging
import re
import threading
from decimal import Decimal
from typing import Any, Literal

from prefect_evals.errors import RowError
from prefect_evals.scoring.base import NO_ANSWER, Score, Scorer, library
from prefect_evals.scoring.latex import as_latex, boxes_in
from prefect_evals.scoring.numbers import with_plain_digits
from prefect_evals.scoring.words import spaced

_SECONDS = 5
_SMALL = 0.01
_DELIMITERS = ("$", "\\boxed", "\\(", "\\[")
# It would take the e for Euler's number.
_SCIENTIFIC = re.compile(r"(?<![\w.])\d+(\.\d+)?([eE](-\d{1,2}|\+\d\d|\d{1,2}))(?!\w)")
_LISTING = re.compile(r"(?:[\s$,;=]|\\[()\[\]]|\b(?:and|or|[a-z])\b)*+")
_WORD = re.compile(r"\W?[^\W\d_]{2,}\W*|\n")


def _time_limit() -> int | None:
    """It keeps time with a signal, which only the main thread can take."""
    return _SECONDS if threading.current_thread() is threading.main_thread() else None


@functools.lru_cache(maxsize=1024)
def _parse(text: str, *, is_bare: bool) -> Any:
    """A target is often LaTeX with no delimiters, of which it would read only the first number."""
    text = as_latex(with_plain_digits(text))
    text = _SCIENTIFIC.sub(lambda number: format(Decimal(number[0]), "f"), text)
    if not any(delimiter in text for delimiter in _DELIMITERS):
        text = f"${text}$" if is_bare and "\n" not in text and "####" not in text else _with_delimiters(text)
    return library("math_verify", "math").parse(text, parsing_timeout=_time_limit())


def _is_a_word(piece: str) -> bool:
    return bool(_WORD.fullmatch(piece)) and piece[0] != "\\"


def _with_delimiters(text: str) -> str:
    """Around each formula between its words, of which it would read only a number."""
    parts = []
    for is_words, pieces in itertools.groupby(re.findall(r"\S+|\n", text), _is_a_word):
        part = " ".join(pieces)
        formula = part.rstrip(".,;:")
        is_typeset = not is_words and re.search(r"\\[a-zA-Z]|\^", formula)
        parts.append(f"${formula}${part[len(formula) :]}" if is_typeset else part)
    return " ".join(parts)


def _equal(expected: Any, found: Any) -> bool:
    """math-verify rounds to six places, at which all small numbers are equal."""
    if not library("math_verify", "math").verify(expected, found, timeout_seconds=_time_limit()):
        return False
    wanted, given = (sorted(_small_values(parsed[0])) for parsed in (expected, found))
    return len(wanted) != len(given) or all(map(_are_close, wanted, given))


def _small_values(expression: Any) -> list[Any]:
    """Of a number, or of those in an equation, a set or a product. Floats could not hold them all."""
    if getattr(expression, "is_number", False):
        value = expression.doit().evalf(30)
        return [value] if value.is_Number and value.is_finite and abs(value) < _SMALL else []
    parts = expression.as_independent(*expression.free_symbols) if getattr(expression, "is_Mul", False) else None
    if parts:
        return _small_values(parts[0])
    return [value for part in getattr(expression, "args", ()) for value in _small_values(part)]


def _are_close(first: Any, second: Any) -> bool:
    """A value that six places can show may have been rounded to them."""
    size = max(abs(first), abs(second))
    return bool(abs(first - second) <= size * (1e-3 if size > 1e-6 else 1e-6))


class Math(Scorer):
    name: Literal["math"] = "math"

    def prepare(self, repeats: int) -> None:
        library("math_verify", "math")
        logging.getLogger("math_verify").setLevel(logging.ERROR)

    def check_target(self, target: str) -> None:
        if not _parse(target.strip(), is_bare=True):
            raise RowError(f"the target {target[-60:]!r} holds no readable mathematics. Write it in LaTeX")

    def score(self, output: str, target: str) -> Score:
        # A sentence without spaces would be taken for one formula, but one in LaTeX's \text must stay as it is.
        output = output if "\\" in output else spaced(output)
        # It would read boxes as one set, also where the last corrects the first.
        starts = [start for start, _ in boxes_in(output)]
        if len(starts) > 1:
            between = output[starts[-2] : starts[-1]].rpartition("}")[2]
            output = output if _LISTING.fullmatch(between) else output[starts[-1] :]
        # An output that is one formula, such as x^2+1, needs its delimiters too.
        is_formula = len(output.split()) == 1 and not output.strip().rstrip(".").isalpha()
        found = _parse(output.strip().rstrip(".") if is_formula else output, is_bare=is_formula)
        if not found:
            return NO_ANSWER
        return Score(float(_equal(_parse(target.strip(), is_bare=True), found)), str(found[-1]))

    def same_answer(self, first: str, second: str) -> bool:
        return first == second or _equal(_parse(first, is_bare=True), _parse(second, is_bare=True))
