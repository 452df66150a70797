"""Choose how a column of expected answers is scored, or say why any score of it would mislead."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from prefect_evals.cli.init.columns import Columns, as_list, is_blank, plain
from prefect_evals.utils.json_text import RawConfig, as_text
from prefect_evals.utils.templates import printing, variable

_NUMBER = re.compile(r"(?s:.*####\s*)?-?[$€£]?(0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?")
_MOST_LABELS = 20
_MOST_WORDS = 5
_LENIENT = {"name": "exact", "ignore_case": True, "remove": r"(?<=\w)\.$"}


class Unclear(Exception):
    """Why a column is no safe target."""


class Scoring(NamedTuple):
    reason: str
    keys: RawConfig
    """A benchmark's."""
    request: str = ""
    """What the prompt adds, so that an answer has the form that is scored."""


def require_clear(columns: Columns, target: str) -> None:
    values = columns.values(target)
    if blank := sum(map(is_blank, values)):
        raise Unclear(f"is blank in {blank} of {len(values)} records")
    if len(values) > 2 and len(set(map(as_text, values))) == 1:
        raise Unclear("is the same in every record")


def of_text(columns: Columns, target: str, prompts: Sequence[str], *, is_named: bool) -> Scoring:
    """Where the user has named the column, the nearest scorer does."""

    def scored(reason: str, scorer: Any, max_tokens: int, request: str = "") -> Scoring:
        keys = {"target": printing(expression), "generation": {"max_tokens": max_tokens}, "scorers": [scorer]}
        return Scoring(reason, keys, request)

    values = [value for value in columns.values(target) if not is_blank(value)]
    expression = variable(target)
    lists = [as_list(value) for value in values]
    if all(lists):
        if "label" in plain(target) and not is_named:
            raise Unclear("holds lists, of which one or all may be wanted")
        expression += " | fromjson"
    elif any(isinstance(value, list | dict) for value in values):
        raise Unclear("holds objects, or lists in some records only")
    accepted = [text for listed in lists for text in listed or ()] if all(lists) else values
    texts = [as_text(value).strip() for value in accepted]
    # The commonest spelling of each comes last, and so wins.
    by_frequency = [text for text, _ in reversed(Counter(texts).most_common())]
    spellings = {unicodedata.normalize("NFC", text.casefold()).removesuffix("."): text for text in by_frequency}
    distinct = sorted(spellings.values())
    are_labels = 1 < len(distinct) <= _MOST_LABELS and ("label" in plain(target) or 2 * len(distinct) <= len(texts))
    if all(map(_NUMBER.fullmatch, texts)):
        is_sum = "answer" in plain(target) and not (are_labels and set(distinct) == {"0", "1"})
        if not is_named and ("label" in plain(target) or (are_labels and not is_sum)):
            raise Unclear("holds codes, whose meaning the model is not told")
        return scored("numbers, compared with an answer's last one", "number", 512, "End with the answer as a number.")
    if {text.upper() for text in distinct} <= set("ABCDEFGHIJ"):
        if all(re.search(r"\bA[.):].*\bB[.):]", prompt, re.DOTALL) for prompt in prompts):
            return scored("the letters of options", "choice", 32, "Answer with the letter alone.")
        if not is_named:
            raise Unclear("holds letters, but the prompt lists no options")
    longest = max(len(text.encode()) for text in texts)
    # A token is at least a byte, so the right answer always fits.
    room = max(16, 1 << longest.bit_length())
    if sum(len(text.split()) <= _MOST_WORDS and len(text) <= 60 for text in texts) < 0.9 * len(texts):
        if not is_named:
            raise Unclear("holds long texts, which a right answer need not match")
        return scored("long texts, scored only by the words that they share", "f1", min(max(room, 256), 512))
    if are_labels and not all(lists):
        return scored("labels, matched in any case", _LENIENT, room, f"Answer with one of: {', '.join(distinct)}.")
    return scored("short texts, matched in any case", _LENIENT, min(room, 256), "Give the answer alone, in few words.")


def of_choices(columns: Columns, target: str, choices: Sequence[list[str]], *, is_named: bool) -> Scoring:
    """`choices` are each record's."""
    pairs = [
        (as_text(value).strip(), [choice.strip() for choice in listed])
        for value, listed in zip(columns.values(target), choices, strict=True)
        if listed and not is_blank(value)
    ]
    name = variable(target)
    readings = []
    if all(text in listed for text, listed in pairs):
        readings.append(Scoring("the right choice's text", {"target": printing(name)}))
    elif all(text in list(string.ascii_uppercase[: len(listed)]) for text, listed in pairs):
        letters = string.ascii_uppercase[: max(len(listed) for _, listed in pairs)]
        index = printing(f'"{letters}".index({name} | trim)')
        readings.append(Scoring("the right choice's letter", {"target_index": index}))
    if all(re.fullmatch("[0-9]{1,4}", text) for text, _ in pairs):
        from_zero = all(int(text) < len(listed) for text, listed in pairs)
        from_one = all(1 <= int(text) <= len(listed) for text, listed in pairs)
        if from_zero:
            readings.append(Scoring("the right choice's position, from 0", {"target_index": printing(name)}))
        if from_one:
            index = printing(f"{name} | int - 1")
            readings.append(Scoring("the right choice's position, from 1", {"target_index": index}))
    if not readings:
        raise Unclear("is not always a choice's text, letter or position")
    if len(readings) > 1 and not is_named:
        raise Unclear(f"may be {readings[0].reason}, or {readings[1].reason}")
    return readings[0]._replace(keys=readings[0].keys | {"scorers": ["acc", "acc_norm"]})
