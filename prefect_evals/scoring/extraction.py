"""Find one whole value in a text, or nothing. No function here guesses."""

import functools
import re
from fractions import Fraction

# All the digits that belong together, readable or not, so that "1,25" or "3:30" never yields its tail.
_NUMERAL = re.compile(
    r"""(?<![A-Za-z0-9_.^]) (?<!\^-)
    (?P<sign>(?<![)%-])-)? (?P<currency>[$€£¥]-?)?
    (?P<digits>(?:[0-9]+|(?=\.[0-9])) (?:(?:[.,:/^-]|\^-)[0-9]+ | [ ][0-9]+/[0-9]+)* (?:[eE][+-]?[0-9]+)?)""",
    re.VERBOSE,
)
_READABLE = re.compile(r"([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d+)?([eE][+-]?\d{1,3})?|\d+/0*[1-9]\d*")
# A marked number ends its line, which that of a Markdown heading such as "#### 1. Add" does not.
_FINAL_MARK = re.compile(r"#### *(?=\S+[ \r]*$)", re.MULTILINE)
_LONGEST_NUMERAL = 1000
_GROUP = r"\{(?:[^{}]|\{[^{}]*\})*\}"
# An expression whose digits are not its value stands in the text as a numeral that cannot be read.
_UNREADABLE = " 0:0 "
_TYPESET = [
    (re.compile("\N{MINUS SIGN}"), "-"),
    (re.compile(r"\.{2,}"), " "),
    (re.compile(r"(?<=[A-Za-z)])\."), ". "),
    (re.compile(r"\\!|\\(?=\$)|(?<=-)\*\*?(?=[$\d])"), ""),
    (re.compile(r"\^\{(-?\d+)\}"), r"^\1"),
    (re.compile(r"(?<=\d)(?=\\[dt]?frac)"), " "),
    (re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}"), r"\1/\2"),
    (re.compile(rf"\\[dt]?frac(?:{_GROUP}{_GROUP}|\d+)"), _UNREADABLE),
    (re.compile(rf"(?<![\d.])[\d.]* ?(?:\\sqrt(?:\[\d\])?{_GROUP}|√\(?[\d.]+\)?|\\pi\b|π)(?:/\d+)?"), _UNREADABLE),
    (re.compile(r"(?<![\d.])(?:[\d.]+[⁻⁰¹²³⁴-⁹]+|[\d.]* ?[¼-¾⅐-⅞])"), _UNREADABLE),
    (re.compile(r"(?<=\d)(\{,\}|\\,|[\u00a0\u2009\u202f])(?=\d{3})"), ","),
    (re.compile(r"(?:(?<=\b\d)|(?<=\b\d\d)|(?<=\b\d{3})) (?=\d{3}\b)"), ","),
]


@functools.lru_cache(maxsize=64)  # A target is read again for each candidate, repeat and scorer.
def find_number(text: str, *, first: bool = False) -> tuple[str, Fraction] | None:
    """Return the spelling and value of the number after `####`, or else of the last (or first) one."""
    for pattern, plain in _TYPESET:
        text = pattern.sub(plain, text)
    numerals = list(_NUMERAL.finditer(text))
    marks = {mark.end() for mark in _FINAL_MARK.finditer(text)}
    marked = [numeral for numeral in numerals if numeral.start() in marks]
    if not numerals:
        return None
    numeral = (marked or numerals)[0 if first else -1]
    if len(numeral["digits"]) > _LONGEST_NUMERAL or not _READABLE.fullmatch(numeral["digits"]):
        return None
    sign = "-" if numeral["sign"] or "-" in (numeral["currency"] or "") else ""
    spelling = sign + numeral["digits"].replace(",", "")
    return spelling, Fraction(spelling)


_OPEN = r"[\s*_(\[\"'`$]*"
_CLOSE = r"[*_)\]\"'`$]*"
_DECLARED = re.compile(
    r"(?i:\b(?:(?<!wrong )(?<!incorrect )answer|(?:correct|right|best) (?:option|choice))"
    rf"{_CLOSE}(?:\s+is\b\s*:?|\s*:){_OPEN}(?:(?:option|choice)\b{_OPEN})?)([A-Za-z])(?![^\W_]|['-]\w)"
)
_LEADING = re.compile(rf"{_OPEN}([A-Z]){_CLOSE}(?:(?<=\))|[.:](?!\w)|[ \t\r]*(?:\n|$))|{_OPEN}([a-z]){_CLOSE}\.?\s*$")
_SET_APART = re.compile(r"\(([A-Z])\)|\*\*([A-Z])[.)]?\*\*|\\boxed\{([A-Z])\}")
_ALTERNATIVE = re.compile(rf"{_CLOSE}\s*(?:,|/|or\b|and\b){_OPEN}(?!I [a-z])[A-Z](?![^\W_]|')")
_AS_A_WORD = re.compile(r" +(?!(?:is|as|because|since)\b)\w")
_LIST_ITEM = re.compile(r"^\s*\(?([A-Z])[.):]\s", re.MULTILINE)


def find_choice(text: str, letters: str) -> str | None:
    """Return the letter last declared as the answer, or else the only one that leads or stands out."""
    for declared in reversed(list(_DECLARED.finditer(text))):
        letter, rest = declared[1], text[declared.end() :]
        could_be_a_word = letter in "AI" or letter.islower()
        if letter.upper() in letters and not (could_be_a_word and _AS_A_WORD.match(rest)):
            return None if _ALTERNATIVE.match(rest) else letter.upper()
    if leading := _LEADING.match(text):
        # A text that goes on to list the other options has picked none.
        found = {(leading[1] or leading[2]).upper(), *_LIST_ITEM.findall(text)}
        if _ALTERNATIVE.match(text, leading.end()):
            return None
    else:
        found = {"".join(groups) for groups in _SET_APART.findall(text)}
    found &= set(letters)
    return found.pop() if len(found) == 1 else None
