"""Tell from their names and values which columns hold the prompt, the choices, the target and the id."""

import contextlib
import re
from collections.abc import Collection, Sequence
from typing import Any

from prefect_evals.dataset.prompts.messages import PROMPT_FIELDS, own_messages
from prefect_evals.dataset.readers import Fields
from prefect_evals.errors import InputError, RowError, suggest
from prefect_evals.media.sources import is_embedded, is_named_for_images, looks_like_an_image, sources_in
from prefect_evals.utils.json_text import as_text, from_cell
from prefect_evals.utils.paths import is_http

_QUESTIONS = ("question", "query", "problem", "prompt", "instruction", "q")
_TEXTS = ("input", "text", "sentence", "message", "content", "body")
_CONTEXTS = ("context", "passage", "paragraph", "article", "document")
_CHOICES = ("choices", "options", "answer_choices", "endings")
# Not `output`, `response` or `completion`, which as often hold some model's answers.
_TARGET = re.compile(
    r"((expected|gold|correct|reference|true)_)?(answer|label|target)s?|answer_?(key|index|idx)|target_text"
    r"|expected(_output|_response)?|gold|references?|ground_?truth"
)
_OPTION = re.compile(r"((option|choice|answer)_?)?[a-j]|(option|choice|ending)_?\d")
_ID = re.compile(r"(.*_)?(id|uid|uuid)|qid|idx")


def plain(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


def as_list(value: Any) -> list[str] | None:
    """A list of plain values, or a table's cell that spells one."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with contextlib.suppress(RowError):
            value = from_cell(value)
    is_flat = isinstance(value, list) and not any(isinstance(item, list | dict | None) for item in value)
    return [as_text(item) for item in value] if is_flat else None


def is_blank(value: Any) -> bool:
    return value in (None, []) or not as_text(value).strip()


def _is_image(column: str, source: str) -> bool:
    """A sentence may end with a file's name too."""
    is_named_so = is_named_for_images(column)
    return (looks_like_an_image(source) and (is_named_so or " " not in source)) or (is_named_so and is_http(source))


def _is_usual(name: str) -> bool:
    return plain(name) in (*PROMPT_FIELDS, *_QUESTIONS, *_TEXTS) or bool(_TARGET.fullmatch(plain(name)))


class Columns:
    def __init__(self, records: Sequence[Fields]) -> None:
        self.records = records
        self.names = list(dict.fromkeys(name for fields in records for name in fields))

    def values(self, name: str) -> list[Any]:
        return [fields.get(name) for fields in self.records]

    def require(self, flag: str, name: str) -> None:
        if name not in self.names:
            raise InputError(f"{flag}: the data has no column {name!r}. {suggest(name, self.names)}")
        if all(map(is_blank, self.values(name))):
            raise InputError(f"{flag}: the column {name!r} is blank. Name another.")

    def refuse_a_title(self) -> None:
        """One that is as wide as the table passes for its header."""
        cells = [cell for cell in self.records[0].values() if isinstance(cell, str)]
        usual = [cell for cell in cells if _is_usual(cell)]
        if usual and not any(map(_is_usual, self.names)):
            raise InputError(
                f"The first record holds {usual[0]!r}, and looks like the header. Remove the title above the header, "
                "or name the columns with --prompt-column and --target-column."
            )

    def targets(self, taken: Collection[str]) -> list[str]:
        """Those named like one, less any that repeat another."""
        plain_names = set(map(plain, self.names))
        is_q_and_a = {"q", "a"} <= plain_names and "b" not in plain_names
        found: list[str] = []
        for name in self.names:
            is_named = _TARGET.fullmatch(plain(name)) or (is_q_and_a and plain(name) == "a")
            if is_named and name not in taken and self.values(name) not in map(self.values, found):
                found.append(name)
        return found

    def choices(self, taken: Collection[str]) -> list[str]:
        """One column of lists, or a column for each choice."""
        apart = [name for name in self.names if _OPTION.fullmatch(plain(name)) and name not in taken]
        return self._named(_CHOICES, taken)[:1] or (sorted(apart, key=plain) if len(apart) > 1 else [])

    def images(self) -> list[str]:
        """Those that hold images, or their paths or URLs. The images themselves win over a column of their names."""
        found = {name: [source for value in self.values(name) for source in sources_in(value)] for name in self.names}
        named = [
            name
            for name, sources in found.items()
            if name not in PROMPT_FIELDS and 2 * sum(_is_image(name, source) for source in sources) > len(sources)
        ]
        embedded = [name for name in named if is_embedded(found[name][0])]
        worded = [name for name in embedded or named if is_named_for_images(name)]
        return worded or embedded or named

    def unique_id(self) -> str | None:
        for name in sorted(self.names, key=lambda name: plain(name) != "id"):
            ids = {as_text(value) for value in self.values(name) if not is_blank(value)}
            if _ID.fullmatch(plain(name)) and len(ids) == len(self.records):
                return name
        return None

    def own_prompt(self, taken: Collection[str]) -> str | None:
        """The column, if most records hold a prompt that needs no template."""
        usable = 0
        for fields in self.records:
            with contextlib.suppress(RowError):
                own_messages(fields)
                usable += 1
        name = next((name for name in PROMPT_FIELDS if not all(map(is_blank, self.values(name)))), None)
        return name if 2 * usable > len(self.records) and name not in taken else None

    def prompt(self, taken: Collection[str]) -> list[str]:
        texts = [name for name in self.names if name not in taken and name != "messages" and self._length(name)]
        questions, others, contexts = (
            [name for name in self._named(words, taken) if name in texts] for words in (_QUESTIONS, _TEXTS, _CONTEXTS)
        )
        if questions:
            return [*(contexts or others)[:1], questions[0]]
        if others:
            return [*contexts[:1], others[0]]
        rest = [name for name in texts if not _ID.fullmatch(plain(name))]
        worded = [name for name in rest if {*_QUESTIONS, *_TEXTS} & set(plain(name).split("_"))]
        longest = sorted(worded or rest, key=self._length, reverse=True)
        if len(longest) == 1 or (longest and self._length(longest[0]) >= 3 * self._length(longest[1])):
            return longest[:1]
        raise InputError(f"No column is clearly the prompt. Name each with --prompt-column. {suggest('', self.names)}")

    def _named(self, words: Sequence[str], taken: Collection[str]) -> list[str]:
        return [name for word in words for name in self.names if plain(name) == word and name not in taken]

    def _length(self, name: str) -> int:
        """Of all its text, if most records have some."""
        texts = [value for value in self.values(name) if isinstance(value, str) and value.strip()]
        return sum(map(len, texts)) if 2 * len(texts) > len(self.records) else 0
