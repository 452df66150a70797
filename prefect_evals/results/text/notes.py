"""Say a note once, however many benchmarks, candidates and metrics it is true of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

_MOST_NAMES = 4


class Note(NamedTuple):
    benchmark: str
    candidate: str
    metric: str | None
    wording: str
    """With `{}` for each figure. Notes with the same wording are said together."""
    figures: tuple[int, ...] = ()
    ending: str = ""
    """Plain text, such as an error's. Notes that differ in it stay apart."""


def counted(counts: Mapping[str, int]) -> tuple[str, tuple[int, ...]]:
    """A part of a wording, such as "{} unreadable, {} timed out", and its figures. Zeros are left out."""
    found = {words.replace("{", "{{").replace("}", "}}"): count for words, count in counts.items() if count}
    return ", ".join(f"{{}} {words}" for words in found), tuple(found.values())


def said_once(notes: Iterable[Note]) -> Iterator[str]:
    by_wording: dict[tuple[str, str], dict[str, list[Note]]] = {}
    for note in notes:
        by_wording.setdefault((note.wording, note.ending), {}).setdefault(note.benchmark, []).append(note)
    for (wording, ending), by_benchmark in by_wording.items():
        alike = [note for own in by_benchmark.values() for note in own]
        figures = (_span(column) for column in zip(*(note.figures for note in alike), strict=True))
        each = ", each" if len(alike) > 1 and alike[0].figures else ""
        yield f"{_who(by_benchmark)}{each}: {wording.format(*figures)} {ending}".rstrip()


def _who(by_benchmark: dict[str, list[Note]]) -> str:
    """Benchmarks share a part if it is true of the same candidates and metrics in each."""
    parts: dict[tuple[str, ...], list[str]] = {}
    for benchmark, notes in by_benchmark.items():
        subjects = (listed([note.candidate for note in notes]), listed([note.metric or "" for note in notes]))
        parts.setdefault(tuple(filter(None, subjects)), []).append(benchmark)
    return "; ".join(", ".join([listed(benchmarks), *subjects]) for subjects, benchmarks in parts.items())


def listed(names: Sequence[str]) -> str:
    *most, last = dict.fromkeys(names)
    if len(most) >= _MOST_NAMES:
        most, last = most[: _MOST_NAMES - 1], f"{len(most) - _MOST_NAMES + 2} more"
    return f"{', '.join(most)} and {last}" if most else last


def _span(figures: Sequence[int]) -> str:
    return str(figures[0]) if min(figures) == max(figures) else f"{min(figures)} to {max(figures)}"
