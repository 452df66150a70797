"""Find the fields that a spec names, where a file spells them in another letter case or has a title above them."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

from prefect_evals.utils.json_text import Fields

logger = logging.getLogger(__name__)

MOST_TITLE_LINES = 20


class Named(NamedTuple):
    fields: frozenset[str] = frozenset()
    alternatives: frozenset[str] = frozenset()
    """A record has one of these too."""

    def are_in(self, cells: Iterable[str]) -> bool:
        found = {cell.strip().casefold() for cell in cells}
        has_one = not self.alternatives or any(name.casefold() in found for name in self.alternatives)
        return has_one and all(name.casefold() in found for name in self.fields)

    def header_among(self, rows: list[list[str]]) -> int:
        """Which of a table's first rows is its header: the first that has all the names, or else the very first."""
        return next((index for index, cells in enumerate(rows) if self.are_in(cells)), 0)


def note_a_title(header_place: str) -> None:
    logger.warning("%s has the fields that the spec names, so it is read as the header, below a title.", header_place)


class Respeller:
    """Gives each record's fields the spec's letter case."""

    def __init__(self, named: Named) -> None:
        self._named = named
        self._noted: set[str] = set()

    def respelled(self, place: str, fields: Fields) -> Fields:
        named = self._named
        lacking = named.fields - fields.keys()
        if named.alternatives and named.alternatives.isdisjoint(fields):
            lacking |= named.alternatives
        spellings = {}
        for name in lacking:
            # A second spelling, in the record or in the spec, makes it ambiguous.
            alike = {other for other in (*fields, *named.fields) if other.casefold() == name.casefold()} - {name}
            if len(alike) == 1 and alike.isdisjoint(named.fields):
                spellings[alike.pop()] = name
        for own in sorted(spellings.keys() - self._noted):
            logger.warning("%s: the field %r is read as %r, which the spec names.", place, own, spellings[own])
            self._noted.add(own)
        return {spellings.get(name, name): value for name, value in fields.items()} if spellings else fields
