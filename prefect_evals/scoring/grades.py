"""Read a judge's reply. Its last grade counts, so one that cannot be read never lets an earlier one stand."""

import re
import unicodedata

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
        reply = "".join(char for char in unicodedata.normalize("NFKC", reply) if unicodedata.category(char) != "Cf")
        for cue in reversed(list(self._cue.finditer(reply))):
            if _LIST.match(reply, cue.end()):
                continue
            # "The score is high" and "Reasons for this grade:" are prose, and "Grade: N/A" is a grade.
            found = self._grade.match(reply, cue.end())
            if found or not (cue["article"] or cue["verb"]):
                return found
        return self._alone.fullmatch(reply)


_GRADES = _GradeReader("grade|score|rating", _NUMBER)
_WINNERS = _GradeReader("winner", _SIDE)


def grade_in(reply: str, low: int, high: int) -> float | None:
    found = _GRADES.last_in(reply)
    if not found or found["rival"] or int(found["top"] or high) != high:
        return None
    grade = float(found["grade"].replace(",", "."))
    return grade if low <= grade <= high else None


def winner_in(reply: str) -> str | None:
    """A, B or TIE."""
    found = _WINNERS.last_in(reply)
    return found["side"].upper() if found and not found["rival"] else None
