"""Find the number that a text gives as its answer, or nothing. No function here guesses."""

import functools
import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

from prefect_evals.scoring.latex import GROUP, boxes_in, without_fonts


class Numeral(NamedTuple):
    spelling: str
    value: Fraction


_LONGEST_NUMERAL = 1000
_MINUS_SIGNS = "\u2010\u2011\u2012\u2013\u2014\u2212\u02d7\u2796\ufe63\uff0d"
_PLAIN_SIGNS = str.maketrans(
    dict.fromkeys(_MINUS_SIGNS, "-")
    | {"\uff0e": ".", "\u066b": ".", "\u066c": ",", "\u2044": "/", "\uff0f": "/", "\uff1a": ":", "\uff1d": "="}
)
# An expression whose digits are not its value stands in the text as a numeral that cannot be read.
_UNREADABLE = " 0:0 "
_OPERATOR = r"[+\uff0b*\u00d7\u00b7\u22c5\u00f7\u00b1~\u301c\uff5e/^x-]|\*\*(?=\d)|\\(?:times|cdot|div|pm)"
_TYPESET = [
    (re.compile(r"\.{2,}"), " "),
    (re.compile(r"(?<=[A-Za-z)])\."), ". "),
    (re.compile(r"\\!|\\(?=[$%])|\\left|\\right|(?<=-)\*\*?(?=[$\d])|\^\\circ|\^\{\\circ\}"), ""),
    (re.compile(r"\^\{(-?\d+)\}"), r"^\1"),
    (re.compile(r"(?<=\d)(?=\\[dt]?frac)"), " "),
    (re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}"), r"\1/\2"),
    (re.compile(rf"\\[dt]?frac(?:{GROUP}{GROUP}|\d+)|\\binom{GROUP}{GROUP}|\d\^{GROUP}"), _UNREADABLE),
    (re.compile(rf"(?<![\d.])[\d.]* ?(?:\\sqrt(?:\[\d\])?{GROUP}|√\(?[\d.]+\)?|\\pi\b|π)(?:/\d+)?"), _UNREADABLE),
    (re.compile(r"(?:\\|\b(?=\w+\())(?:sqrt|log|ln|exp|sin|cos|tan)(?:_\{?\d+\}?)? ?[({]?[\d.]+[)}]?"), _UNREADABLE),
    (re.compile(r"(?<![\d.])(?:[\d.]+[⁻⁰¹²³⁴-⁹]+|[\d.]* ?[¼-¾⅐-⅞]|(?:[\d.]+[百千万萬億亿])+\d*)"), _UNREADABLE),
    (re.compile(r"(?<=\d)(\{,\}|\\[, ]|['\u2019_\u00a0\u2009\u202f])(?=\d{3})"), ","),
    (re.compile(r"(?:(?<=(?<!\d)\d)|(?<=(?<!\d)\d\d)|(?<=(?<!\d)\d{3}))\uff0c(?=\d{3}(?!\d))"), ","),
    (re.compile(r"(?:(?<=\b\d)|(?<=\b\d\d)|(?<=\b\d{3})) (?=\d{3}\b)"), ","),
    (re.compile(rf"(?<=\d)(?!/\d|\^|(?<=\d)-\d)\)? ?(?:{_OPERATOR}) ?\(?[$€£¥]?-?(?=\.?\d)"), ":"),
]
# All the digits that belong together, readable or not, so that "1,25" or "3:30" never yields its tail.
_NUMERAL = re.compile(
    r"""(?<![A-Za-z0-9_.^]) (?<!\^-)
    (?P<sign>(?<![)%-])-)? (?P<currency>[$€£¥]-?)?
    (?P<digits>(?:[0-9]+|(?=\.[0-9]))
        (?:(?:[.,:/^-]|\^-|:\.)[0-9]+ | [ ][0-9]+/[0-9]+ | [eE][+-]?[0-9]+)*)""",
    re.VERBOSE,
)
_READABLE = re.compile(r"([1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3}|\d*)(\.\d+)?([eE][+-]?\d{1,3})?|\d+/0*[1-9]\d*")

# A number after #### ends its line, which that of a Markdown heading such as "#### 1. Add" does not.
_HASHES = re.compile(r"#### *(\S+)[ \r]*$", re.MULTILINE)
_DECLARED = re.compile(
    r"\b(?<!wrong )(?<!incorrect )(?P<final>final )?answer[*_]*(?:(?P<verb>\s+is\b)\s*:?|\s*:)"
    r"(?:[\s*_`]|\\[(\[])*+(?!\d\. +\w)(?=(?P<sentence>(?:\$? ?[a-z] ?= ?)?[$€£¥(-]*+\.?\d(?:[^\n.;]|\.\d){0,1000}))",
    re.IGNORECASE,
)
_ALTERNATIVE = re.compile(r"[*_$]* (?:or|to) [*_$-]*\d")
# More than a unit, so the number opens a sentence of reasoning.
_GOES_ON = re.compile(r"\d|(?:\b[^\W\d]+\b.*?){3}")


@functools.lru_cache(maxsize=64)  # A target is read again for each candidate, repeat and scorer.
def find_number(text: str, *, first: bool = False) -> Numeral | None:
    """The last (or first) number that is boxed or declared to be the answer, or else of all."""
    text = _plain(text)
    given: list[tuple[int, re.Match[str] | None]] = [*_boxed(text), *_declared(text)]
    for hashes in _HASHES.finditer(text):
        if found := _NUMERAL.match(hashes[1]):
            given.append((hashes.start(), found))
    numerals = [numeral for _, numeral in sorted(given, key=lambda item: item[0])] or list(_NUMERAL.finditer(text))
    picked = numerals[0 if first else -1] if numerals else None
    return _read(picked) if picked else None


def with_plain_digits(text: str) -> str:
    """And with plain signs."""
    if text.isascii():
        return text
    return re.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0])), text.translate(_PLAIN_SIGNS))


def _plain(text: str) -> str:
    text = without_fonts(with_plain_digits(text))
    for pattern, plain in _TYPESET:
        text = pattern.sub(plain, text)
    return text


def _boxed(text: str) -> list[tuple[int, re.Match[str] | None]]:
    """A box that holds anything but one number is an answer too, and no number."""
    found = [(start, list(_NUMERAL.finditer(content.rpartition("=")[2]))) for start, content in boxes_in(text)]
    return [(start, numerals[0] if len(numerals) == 1 else None) for start, numerals in found]


def _declared(text: str) -> list[tuple[int, re.Match[str] | None]]:
    found: list[tuple[int, re.Match[str] | None]] = []
    for cue in _DECLARED.finditer(text):
        statement = re.split(r", | \((?!-?\d+\))| because\b| since\b", cue["sentence"])[0].rpartition("=")[2]
        numeral = _NUMERAL.search(statement)
        if not numeral:
            continue
        rest = statement[numeral.end() :]
        if _ALTERNATIVE.match(rest):
            found.append((cue.start(), None))
        # A bare "Answer:" also opens worked solutions, as few-shot prompts teach.
        elif cue["final"] or cue["verb"] or not (_GOES_ON.search(rest) or _is_worked_on(cue)):
            found.append((cue.start(), numeral))
    return found


def _is_worked_on(cue: re.Match[str]) -> bool:
    return "=" in cue["sentence"].partition(" (")[0] or bool(re.search(r", .*\d", cue["sentence"]))


def _read(numeral: re.Match[str]) -> Numeral | None:
    if len(numeral["digits"]) > _LONGEST_NUMERAL or not _READABLE.fullmatch(numeral["digits"]):
        return None
    sign = "-" if numeral["sign"] or "-" in (numeral["currency"] or "") else ""
    spelling = sign + numeral["digits"].replace(",", "")
    return Numeral(spelling, Fraction(spelling))
