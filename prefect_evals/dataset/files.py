"""A data file as its readers get it, and the limits on what it holds."""

import functools
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from prefect_evals.dataset.headers import Named
from prefect_evals.errors import InputError
from prefect_evals.utils.json_text import Fields, storable

Records = Iterator[tuple[str, Fields]]
"""Each record's place in the file, and its fields."""

LARGEST_RECORD = 50_000_000
"""In characters."""


def too_large(place: str, advice: str = "Shorten or remove it.") -> InputError:
    return InputError(f"{place}: the record is longer than the limit of {LARGEST_RECORD:,} characters. {advice}")


class File(NamedTuple):
    name: str
    open: Callable[[], IO[bytes]]
    encoding: str | None = None
    sheet: str | None = None
    named: Named = Named()

    def lines(self, newline: str | None = "") -> Iterator[str]:
        with self._text(newline) as text:
            for number, line in enumerate(iter(functools.partial(text.readline, LARGEST_RECORD + 1), ""), 1):
                if len(line) > LARGEST_RECORD:
                    raise too_large(f"{self.name}, line {number}", "Check that each record has a line of its own.")
                if "\0" in line or (not line.isascii() and storable(line) != line):
                    raise self._undecodable(f"{self.name}, line {number}", line)
                yield line if number > 1 else line.removeprefix("\ufeff")

    def start(self, length: int) -> str:
        """The first so many characters of its text."""
        parts: list[str] = []
        with self._text("") as text:
            while length > 0:
                part = text.read(min(length, 2**20))
                if not part:
                    break
                if "\0" in part or (not part.isascii() and storable(part) != part):
                    good = next(index for index, char in enumerate(part) if char == "\0" or storable(char) != char)
                    number = 1 + sum(earlier.count("\n") for earlier in (*parts, part[:good]))
                    raise self._undecodable(f"{self.name}, line {number}", part)
                parts.append(part if parts else part.removeprefix("\ufeff"))
                length -= len(parts[-1])
        return "".join(parts)

    @contextmanager
    def _text(self, newline: str | None) -> Iterator[IO[str]]:
        # Bad bytes are let through the decoder, which reads ahead, so that the message can name their line.
        try:
            with io.TextIOWrapper(self.open(), self.encoding or "utf-8-sig", "surrogateescape", newline) as text:
                yield text
        except UnicodeError:  # Not every decoder lets them through.
            raise self._undecodable(self.name) from None

    def _undecodable(self, place: str, text: str = "") -> InputError:
        stray = " Or remove its NUL character, if that is a stray one." if "\0" in text else ""
        return InputError(
            f"{place}: not {self.encoding or 'UTF-8'} text. Set `encoding` to the file's own, such as cp1252 or "
            f"utf-16, or save it as UTF-8.{stray}"
        )
