"""The samples that a page carries: as many as fit, with each kind of trouble among them."""

import itertools
import json
from collections import Counter
from typing import Any

import numpy as np

from prefect_evals.results.compare.reader import VersionReader
from prefect_evals.results.compare.sides import Side, candidates_in
from prefect_evals.results.report.content import Content
from prefect_evals.scoring.metrics import CUT_OFF
from prefect_evals.tools.calls.transcript import as_lines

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

Place = tuple[str, int]
"""A benchmark and a sample's position."""
Marked = dict[tuple[str, str | None], np.ndarray]
"""By benchmark and mark, which samples have it. The mark `None` has them all."""


def browser_data(reader: VersionReader, content: Content) -> tuple[str, str]:
    """Return JSON that is safe inside a script element, and a sentence on which samples it holds."""
    marked = _marked(content)
    firsts = ([(name, int(each)) for each in np.flatnonzero(has)[:_MOST_SAMPLES]] for (name, _), has in marked.items())
    chosen = list(dict.fromkeys(place for turn in itertools.zip_longest(*firsts) for place in turn if place))
    samples, room, kept = _texts(reader, content, chosen[:_MOST_SAMPLES]), _MOST_BYTES, {}
    for place, sample in samples.items():
        if (room := room - len((text := _as_json(sample)).encode())) < 0:
            break
        kept[place] = text
    order = (place for name, mark in marked if mark is None for place in sorted(kept) if place[0] == name)
    names = [name for name in candidates_in(content.manifest) if Side(content.manifest, name) != content.baseline]
    head = _as_json({"baseline": content.baseline and content.baseline_label, "candidates": names})
    return f'{head[:-1]}, "samples": [{", ".join(kept[place] for place in order)}]}}', _scope(marked, set(kept))


def _marked(content: Content) -> Marked:
    marked: Marked = {}
    for (benchmark, _), marks in content.marks.items():
        for mark in MARKS:
            marked[benchmark, mark] = marks[mark] | marked.get((benchmark, mark), False)
        marked[benchmark, None] = np.ones_like(marks["failed"])
    return marked


def _texts(reader: VersionReader, content: Content, chosen: list[Place]) -> dict[Place, dict[str, Any]]:
    samples: dict[Place, dict[str, Any]] = {each: {"benchmark": each[0], "answers": {}} for each in chosen}
    positions = {}
    for benchmark, candidate in dict(content.marks.keys()).items():
        ids = reader.samples(Side(content.manifest, candidate), benchmark).ids
        positions[benchmark] = {ids[position].as_py(): position for name, position in chosen if name == benchmark}
    sides = [(Side(content.manifest, candidate), benchmark) for benchmark, candidate in content.marks]
    if content.baseline and content.baseline.manifest is not content.manifest:
        sides += [(content.baseline, name) for name in content.baseline.benchmarks if name in positions]
    for side, benchmark in sides:
        rows = reader.rows(side, benchmark, _COLUMNS, list(positions[benchmark]))
        marks = {} if side.manifest is not content.manifest else content.marks[benchmark, side.candidate]
        for sample_id, group in itertools.groupby(rows, lambda row: row["sample_id"]):
            repeats = list(group)
            row = max(repeats, key=lambda row: row["finish_reason"] in ("error", *CUT_OFF))
            sample = samples[benchmark, position := positions[benchmark][sample_id]]
            sample["id"] = sample_id
            sample |= {key: sample.get(key) or _clipped(row[key]) for key in ("input", "prompt", "target")}
            sample["answers"][content.baseline_label if side == content.baseline else side.candidate] = {
                **{key: _clipped(row[key]) for key in ("output", "error")},
                "transcript": _clipped(row["transcript"] and as_lines(row["transcript"])),
                "scores": {metric: score for metric, score in (row["scores"] or {}).items() if score is not None},
                "marks": [word for mark, word in MARKS.items() if marks and marks[mark][position]],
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


def _scope(marked: Marked, kept: set[Place]) -> str:
    shown, there = Counter[str | None](), Counter[str | None]()
    for (benchmark, mark), has in marked.items():
        there[mark] += int(has.sum())
        shown[mark] += sum(bool(has[position]) for name, position in kept if name == benchmark)
    if len(kept) == (total := there[None]):
        return f"This page holds all {total:,} samples."
    kinds = "".join(f", {shown[mark]:,} of {there[mark]:,} {word}" for mark, word in MARKS.items() if there[mark])
    return (
        f"This page holds {len(kept):,} of {total:,} samples, the first of each kind in the order of the data{kinds}. "
        "The figures above count them all, and the export command writes them all."
    )
