"""Choose a benchmark's records by `where` and `sample`, and count those that are left out."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from prefect_evals.dataset.sources import Record
from prefect_evals.errors import InputError, RowError, suggest
from prefect_evals.spec.benchmark import Benchmark, condition_template
from prefect_evals.utils.json_text import digest
from prefect_evals.utils.templates import Template


class Numbered(NamedTuple):
    number: int
    """Its position in the data, whatever is left out."""
    record: Record


class Selection:
    """Its counts are right once `of` has been read to its end."""

    def __init__(self, benchmark: Benchmark, seed: int, identity: Callable[[Record, int], str]) -> None:
        self.unmatched = 0
        self.undrawn = 0
        self._condition = Template("where", condition_template(benchmark.where)) if benchmark.where else None
        self._size = benchmark.sample
        self._seed = seed
        self._identity = identity

    @property
    def field_names(self) -> set[str]:
        return self._condition.field_names if self._condition else set()

    def of(self, records: Iterable[Record]) -> Iterator[Numbered]:
        chosen: Iterator[Numbered] = map(Numbered._make, enumerate(records))
        if self._condition:
            chosen = self._matching(chosen, self._condition)
        return self._drawn(chosen, self._size) if self._size else chosen

    def _matching(self, records: Iterable[Numbered], condition: Template) -> Iterator[Numbered]:
        seen: dict[str, None] = {}
        has_match, problem = False, None
        for numbered in records:
            seen.update(dict.fromkeys(numbered.record.fields))
            try:
                is_match = _holds(condition, numbered.record)
            except RowError as error:
                # It waits, since a misspelt field would be the better explanation.
                problem = problem or f"{numbered.record.place}: {error}. Allow for such a record in the expression."
                continue
            has_match |= is_match
            self.unmatched += not is_match
            if is_match:
                yield numbered
        if unknown := sorted(condition.field_names - seen.keys()):
            raise InputError(f"`where`: no record has the field {unknown[0]!r}. {suggest(unknown[0], seen)}")
        if problem:
            raise InputError(problem)
        if not has_match:
            raise InputError(f"`where` leaves out all {self.unmatched} records. In a table, every cell is text.")

    def _drawn(self, records: Iterable[Numbered], size: int) -> Iterator[Numbered]:
        """By a hash of each id, so that a larger sample holds a smaller, and the data's order changes nothing."""
        copies: Counter[str] = Counter()

        def rank(numbered: Numbered) -> str:
            identity = self._identity(numbered.record, numbered.number)
            copies[identity] += 1
            return digest("sample", self._seed, identity, copies[identity])

        drawn = heapq.nsmallest(size, records, key=rank)
        self.undrawn = copies.total() - len(drawn)
        yield from sorted(drawn, key=lambda numbered: numbered.number)


def _holds(condition: Template, record: Record) -> bool:
    """NaN counts as null. So does a missing field, unless the expression allows for that itself."""
    fields = {
        name: None if isinstance(value, float) and math.isnan(value) else value for name, value in record.fields.items()
    }
    try:
        return bool(condition.render(fields))
    except RowError:
        return bool(condition.render(dict.fromkeys(condition.field_names) | fields))
