"""Read a judge's reply. Its last grade counts, so one that cannot be read never lets an earlier one stand."""

import functools
import re
import unicodedata

from prefect_evals.scoring.json_match import json_in
from prefect_evals.utils.json_text import as_text

_DECORATION = r"[\s*_\[\"'`]*+"
# With all that belongs to the number, so that 4.5, 1-5 or 3/10 is never taken for its first digit.
_NUMBER = r"(?P<grade>-?\d{1,9}(?:[.,]\d+)?)(?:\s*(?:/|out of)\s*(?P<top>\d{1,9}))?"
_NUMBER += r"(?P<rival>\s*(?:[-\u2013]|to\b|or\b)\s*\d)?"
_SIDE = r"(?:(?i:answer)\s+)?(?P<side>A|B|(?i:tie))\b(?P<rival>[*_]*\s*(?:,|/|or\b|and\b)\s*(?:Winner|[AB]\b))?"
_LIST = re.compile(r"[*_ \t\r]*\n[\s*_]*\d+[.)] +\S")


class _GradeReader:
    def __init__(self, cue: str, grade: str) -> None:
        self._cue = re.compile(
            rf"(?i)(?P<article>\b(?:the|this|that|my) )?\b(?:{cue})[*_\"']*\s*(?:[:=]|(?P<verb>is\b:?))"
        )
        self._grade = re.compile(_DECORATION + grade)
        self._alone = re.compile(rf"{_DECORATION}{grade}[\s*_\].]*")

    def last_in(self, reply: str) -> re.Match[str] | None:
        # The reasons in a JSON verdict may speak of other grades.
        if isinstance(verdict := json_in(reply), dict) and "grade" in verdict:
            return self.alone(as_text(verdict["grade"]))
        reply = _visible(reply)
        for cue in reversed(list(self._cue.finditer(reply))):
            if _LIST.match(reply, cue.end()):
                continue
            # "The score is high" and "Reasons for this grade:" are prose, and "Grade: N/A" is a grade.
            found = self._grade.match(reply, cue.end())
            if found or not (cue["article"] or cue["verb"]):
                return found
        return self._without_a_cue(reply)

    def alone(self, text: str) -> re.Match[str] | None:
        return self._alone.fullmatch(_visible(text))

    def _without_a_cue(self, reply: str) -> re.Match[str] | None:
        return self.alone(reply)


class _NameReader(_GradeReader):
    def __init__(self, names: tuple[str, ...]) -> None:
        longest_first = sorted(map(_visible, names), key=len, reverse=True)
        # The article in "a fair answer" is not the grade A.
        spellings = (re.escape(name) if len(name) == 1 else f"(?i:{re.escape(name)})" for name in longest_first)
        name = rf"(?:{'|'.join(spellings)})(?![^\W_]|[+-]|_+[^\W_]|[.,]\d)"
        rival = rf"(?P<rival>[*_\"']*\s*(?:,|/|\||or\b|and\b){_DECORATION}{name})?"
        super().__init__("grade|score|rating|verdict", f"(?P<grade>{name}){rival}")
        self._opening = re.compile(rf"{_DECORATION}(?P<grade>{name}){rival}[*_\]]*(?:[.,:;!\n]|\s+[-\u2013\u2014]\s)")
        self._anywhere = re.compile(rf"(?<!\w){name}")

    def _without_a_cue(self, reply: str) -> re.Match[str] | None:
        """A grade on a last line of its own, or one that opens a reply which names no other."""
        *earlier, last = reply.strip().splitlines() or [""]
        if (found := self.alone(last)) and not (earlier and self.alone(earlier[-1])):
            return found
        named = {name.casefold() for name in self._anywhere.findall(reply)}
        return self._opening.match(reply) if len(named) == 1 else None


def _visible(text: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFKC", text) if unicodedata.category(char) != "Cf")


_GRADES = _GradeReader("grade|score|rating", _NUMBER)
_WINNERS = _GradeReader("winner", _SIDE)
_name_reader = functools.lru_cache(maxsize=32)(_NameReader)


def grade_in(reply: str, low: int, high: int) -> float | None:
    found = _GRADES.last_in(reply)
    if not found or found["rival"] or int(found["top"] or high) != high:
        return None
    grade = float(found["grade"].replace(",", "."))
    return grade if low <= grade <= high else None


def named_grade_in(reply: str, names: tuple[str, ...]) -> str | None:
    """As `names` spells it."""
    found = _name_reader(names).last_in(reply)
    if not found or found["rival"]:
        return None
    return next((name for name in names if _visible(name).casefold() == found["grade"].casefold()), None)


def winner_in(reply: str) -> str | None:
    """A, B or TIE."""
    found = _WINNERS.last_in(reply)
    return found["side"].upper() if found and not found["rival"] else None
