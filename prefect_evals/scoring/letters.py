"""Find the option that a text chooses, by its letter, or nothing."""

import functools
import re
import unicodedata

from prefect_evals.scoring.latex import boxes_in, without_fonts

_OPEN = r"(?:[\s*_(\[\"'`$「【]|\\[(\[])*+"
_CLOSE = r"[*_)\]\"'`$]*"
# No letter of its own script follows. Scripts without spaces go straight on.
_ALONE = r"(?![0-9A-Za-z\u00c0-\u024f\u1e00-\u1eff]|['-]\w)"
_ENGLISH_CUE = (
    rf"\b(?:(?<!wrong )(?<!incorrect )answer|(?:correct|right|best) (?:option|choice)){_CLOSE}(?:\s+is\b\s*:?|\s*:)"
)
_LEADING = re.compile(rf"{_OPEN}([A-Z]){_CLOSE}(?:(?<=\))|[.:](?!\w)|[ \t\r]*(?:\n|$))|{_OPEN}([a-z]){_CLOSE}\.?\s*$")
_REJECTED = re.compile(r"[.:]? +(?:is(?: not|n't| wrong| incorrect| false)|cannot|can't)\b")
_SET_APART = re.compile(r"\(([A-Z])\)|\*\*([A-Z])[.)]?\*\*")
_ALTERNATIVE = re.compile(rf"{_CLOSE}\s*(?:,|/|or\b|and\b){_OPEN}(?!I [a-z])[A-Z](?![^\W_]|')")
_AS_A_WORD = re.compile(r" +(?!(?:is|as|because|since)\b)\w")
_LIST_ITEM = re.compile(r"^\s*\(?([A-Z])[.):]\s", re.MULTILINE)
_CALLED_RIGHT = re.compile(rf"(?i:option|choice) {_OPEN}([A-Z]){_CLOSE} is (?:the )?correct\b(?! only| if)")
_IN_A_BOX = re.compile(rf"{_OPEN}(?:(?i:option|choice|answer:?){_OPEN})?([A-Za-z]){_ALONE}")


def find_choice(text: str, letters: str, cues: tuple[str, ...] = ()) -> str | None:
    """The letter last boxed or declared as the answer, or else the only one that leads or stands out."""
    text = without_fonts(unicodedata.normalize("NFKC", text))
    given = [(found.start(), found[1], text[found.end() :][:200]) for found in _declared(cues).finditer(text)]
    for start, box in boxes_in(text):
        if found := _IN_A_BOX.match(box):
            given.append((start, found[1], box[found.end() :]))
    given += [(found.start(), found[1], "") for found in _CALLED_RIGHT.finditer(text)]
    for _, letter, rest in sorted(given, reverse=True):
        could_be_a_word = letter in "AI" or letter.islower()
        if letter.upper() in letters and not (could_be_a_word and _AS_A_WORD.match(rest)):
            return None if _ALTERNATIVE.match(rest) else letter.upper()
    leading = _LEADING.match(text)
    if leading and not _REJECTED.match(text, leading.end()):
        if _ALTERNATIVE.match(text, leading.end()):
            return None
        # A text that goes on to list the other options has picked none.
        named = {(leading[1] or leading[2]).upper(), *_LIST_ITEM.findall(text)}
    else:
        named = {found[1] or found[2] for found in _SET_APART.finditer(text) if not _REJECTED.match(text, found.end())}
    named &= set(letters)
    return named.pop() if len(named) == 1 else None


@functools.cache
def _declared(cues: tuple[str, ...]) -> re.Pattern[str]:
    own = [rf"{re.escape(unicodedata.normalize('NFKC', cue))}{_CLOSE}\s*:?" for cue in cues]
    any_cue = "|".join([_ENGLISH_CUE, *own])
    return re.compile(rf"(?i:(?:{any_cue}){_OPEN}(?:(?:option|choice)\b{_OPEN})?)([A-Za-z]){_ALONE}")
