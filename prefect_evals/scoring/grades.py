"""Read a judge's reply. Its last verdict counts, so one that cannot be read never lets an earlier one stand."""

import re
import unicodedata

_DECORATION = r"[\s*_\[\"'`]*+"
# With all that belongs to the number, so that 4.5, 1-5 or 3/10 is never taken for its first digit.
_NUMBER = r"(-?\d{1,9}(?:[.,]\d+)?)(?:\s*(?:/|out of)\s*(\d{1,9}))?(\s*(?:[-\u2013]|to\b|or\b)\s*\d)?"
_SIDE = r"(?:(?i:answer)\s+)?(A|B|(?i:tie))\b([*_]*\s*(?:,|/|or\b|and\b)\s*(?:Winner|[AB]\b))?"
_LIST = re.compile(r"[*_ \t\r]*\n[\s*_]*\d+[.)] +\S")


class _Reader:
    def __init__(self, cue: str, verdict: str) -> None:
        self._cue = re.compile(
            rf"(?i)(?P<article>\b(?:the|this|that|my) )?\b(?:{cue})[*_\"']*\s*(?:[:=]|(?P<verb>is\b:?))"
        )
        self._verdict = re.compile(_DECORATION + verdict)
        self._alone = re.compile(rf"{_DECORATION}{verdict}[\s*_\].]*")

    def last_in(self, reply: str) -> re.Match[str] | None:
        reply = "".join(each for each in unicodedata.normalize("NFKC", reply) if unicodedata.category(each) != "Cf")
        for cue in reversed(list(self._cue.finditer(reply))):
            if _LIST.match(reply, cue.end()):
                continue
            # "The score is high" and "Reasons for this grade:" are prose, and "Grade: N/A" is a verdict.
            if (found := self._verdict.match(reply, cue.end())) or not (cue["article"] or cue["verb"]):
                return found
        return self._alone.fullmatch(reply)


_GRADES, _WINNERS = _Reader("grade|score|rating", _NUMBER), _Reader("winner", _SIDE)


def grade_in(reply: str, low: int, high: int) -> float | None:
    if not (found := _GRADES.last_in(reply)) or found[3] or int(found[2] or high) != high:
        return None
    return grade if low <= (grade := float(found[1].replace(",", "."))) <= high else None


def winner_in(reply: str) -> str | None:
    """A, B or TIE."""
    return found[1].upper() if (found := _WINNERS.last_in(reply)) and not found[2] else None
