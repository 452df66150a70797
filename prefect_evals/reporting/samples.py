"""The samples that a page carries: as many as fit, with each kind of trouble among them."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from prefect_evals.calls.transcript import as_lines
from prefect_evals.comparing.sides import Reader, Side, candidates_in
from prefect_evals.reporting.content import Content
from prefect_evals.scoring.metrics import CUT_OFF

MARKS = {"broken": "broken", "fixed": "fixed", "cut_off": "cut off", "failed": "failed"}
_MOST_SAMPLES = 1000
_MOST_BYTES = 12_000_000
_MOST_CHARACTERS = 4000
_COLUMNS = (
    "sample_id",
    "repeat",
    "input",
    "prompt",
    "target",
    "output",
    "error",
    "finish_reason",
    "scores",
    "transcript",
)

Place = tuple[str, str]
"""A benchmark and a sample's id."""


def browser_data(reader: Reader, content: Content) -> tuple[str, str]:
    """Return JSON that is safe inside a script element, and a sentence on which samples it holds."""
    marked, total = _places(reader, content)
    turns = itertools.zip_longest(*marked.values())
    distinct = _first_of_each(place for turn in turns for place in turn if place)
    chosen = list(itertools.islice(distinct, _MOST_SAMPLES))
    samples, room, kept = _texts(reader, content, chosen), _MOST_BYTES, {}
    for place in chosen:
        if (room := room - len((text := _as_json(samples[place])).encode())) < 0:
            break
        kept[place] = text
    order = (place for (_, mark), places in marked.items() if mark is None for place in places if place in kept)
    names = [name for name in candidates_in(content.manifest) if Side(content.manifest, name) != content.baseline]
    head = _as_json({"baseline": content.baseline and content.baseline_label, "candidates": names})
    return f'{head[:-1]}, "samples": [{", ".join(kept[place] for place in order)}]}}', _scope(marked, set(kept), total)


def _places(reader: Reader, content: Content) -> tuple[dict[tuple[str, str | None], list[Place]], int]:
    """By benchmark and mark, in the order of the data. The mark `None` has them all."""
    marked: dict[tuple[str, str | None], list[Place]] = {}
    for benchmark, candidate in dict(content.marks.keys()).items():
        column = reader.table(Side(content.manifest, candidate), benchmark, ["sample_id"])["sample_id"]
        ids = column.unique().to_pylist()
        for mark in MARKS:
            having = set().union(
                *(each.get(mark, ()) for (name, _), each in content.marks.items() if name == benchmark)
            )
            marked[benchmark, mark] = [(benchmark, each) for each in ids if each in having]
        marked[benchmark, None] = [(benchmark, each) for each in ids]
    return marked, sum(len(places) for (_, mark), places in marked.items() if mark is None)


def _first_of_each(places: Iterator[Place]) -> Iterator[Place]:
    seen = set()
    for place in places:
        if place not in seen:
            seen.add(place)
            yield place


def _texts(reader: Reader, content: Content, chosen: list[Place]) -> dict[Place, dict[str, Any]]:
    samples: dict[Place, dict[str, Any]] = {
        each: {"benchmark": each[0], "id": each[1], "answers": {}} for each in chosen
    }
    sides = [(Side(content.manifest, candidate), benchmark) for benchmark, candidate in content.marks]
    if content.baseline and content.baseline.manifest is not content.manifest:
        sides += [(content.baseline, benchmark) for benchmark in content.baseline.benchmarks]
    for side, benchmark in sides:
        rows = reader.table(side, benchmark, _COLUMNS, [each for name, each in chosen if name == benchmark]).to_pylist()
        marks = {} if side.manifest is not content.manifest else content.marks[benchmark, side.candidate]
        for sample_id, group in itertools.groupby(rows, lambda row: row["sample_id"]):
            repeats = list(group)
            row = max(repeats, key=lambda row: row["finish_reason"] in ("error", *CUT_OFF))
            sample = samples[benchmark, sample_id]
            sample |= {key: sample.get(key) or _clipped(row[key]) for key in ("input", "prompt", "target")}
            sample["answers"][content.baseline_label if side == content.baseline else side.candidate] = {
                **{key: _clipped(row[key]) for key in ("output", "error")},
                "transcript": _clipped(row["transcript"] and as_lines(row["transcript"])),
                "scores": {metric: score for metric, score in (row["scores"] or {}).items() if score is not None},
                "marks": [word for mark, word in MARKS.items() if sample_id in marks.get(mark, ())],
                "repeat": f"repeat {row['repeat'] + 1} of {len(repeats)}" if repeats[1:] else None,
            }
    return samples


def _clipped(text: str | None) -> str | None:
    if text is None or len(text) <= _MOST_CHARACTERS:
        return text
    half = _MOST_CHARACTERS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"


def _as_json(content: Any) -> str:
    return json.dumps(content, ensure_ascii=False).replace("<", "\\u003c")


def _scope(marked: dict[tuple[str, str | None], list[Place]], kept: set[Place], total: int) -> str:
    if len(kept) == total:
        return f"This page holds all {total:,} samples."
    shown, there = Counter[str | None](), Counter[str | None]()
    for (_, mark), places in marked.items():
        there[mark] += len(places)
        shown[mark] += len(kept.intersection(places))
    kinds = "".join(f", {shown[mark]:,} of {there[mark]:,} {word}" for mark, word in MARKS.items() if there[mark])
    return (
        f"This page holds {len(kept):,} of {total:,} samples, the first of each kind in the order of the data{kinds}. "
        "The figures above count them all, and the export command writes them all."
    )
