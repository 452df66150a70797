"""The samples that a page carries: as many as fit, with some of each tag among them."""

import itertools
import json
from collections import Counter
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from prefect_evals.results.compare.reader import VersionReader
from prefect_evals.results.compare.sides import Side, candidates_in
from prefect_evals.results.report.content import Content
from prefect_evals.scoring.metrics import CUT_OFF
from prefect_evals.store.versions import ArrowRecord
from prefect_evals.tools.calls.transcript import as_lines
from prefect_evals.utils.json_text import JsonObject

TAGS = {"broken": "broken", "fixed": "fixed", "cut_off": "cut off", "failed": "failed"}
_MOST_SAMPLES = 1000
_MOST_BYTES = 12_000_000
_MOST_CHARACTERS = 4000
_COLUMNS = "sample_id repeat input prompt target output error finish_reason scores transcript"

_Tagged = dict[tuple[str, str | None], np.ndarray]
"""By benchmark and tag, which samples have it on any candidate. The tag `None` has them all."""


class _SampleKey(NamedTuple):
    benchmark: str
    position: int


class _ShownSample(TypedDict):
    """As `browser.js` reads it."""

    benchmark: str
    answers: dict[str, JsonObject]
    id: NotRequired[str]
    input: NotRequired[str | None]
    prompt: NotRequired[str | None]
    target: NotRequired[str | None]


def browser_data(reader: VersionReader, content: Content) -> tuple[str, str]:
    """Return JSON that is safe inside a script element, and a sentence on which samples it holds."""
    tagged = _tagged(content)
    kept = {}
    room = _MOST_BYTES
    for key, sample in _texts(reader, content, _choose(tagged)).items():
        text = _as_json(sample)
        room -= len(text.encode())
        if room < 0:
            break
        kept[key] = text
    benchmarks = dict.fromkeys(benchmark for benchmark, _ in tagged)
    texts = (kept[key] for benchmark in benchmarks for key in sorted(kept) if key.benchmark == benchmark)
    names = [name for name in candidates_in(content.manifest) if Side(content.manifest, name) != content.baseline]
    head = _as_json({"baseline": content.baseline and content.baseline_label, "candidates": names})
    return f'{head[:-1]}, "samples": [{", ".join(texts)}]}}', _scope(tagged, set(kept))


def _tagged(content: Content) -> _Tagged:
    tagged: _Tagged = {}
    for (benchmark, _), tags in content.tags.items():
        for tag in TAGS:
            tagged[benchmark, tag] = tags[tag] | tagged.get((benchmark, tag), False)
        tagged[benchmark, None] = np.ones_like(tags["failed"])
    return tagged


def _choose(tagged: _Tagged) -> list[_SampleKey]:
    """One from each benchmark and tag in turn."""
    queues = [
        [_SampleKey(benchmark, int(position)) for position in np.flatnonzero(has_tag)[:_MOST_SAMPLES]]
        for (benchmark, _), has_tag in tagged.items()
    ]
    in_turn = (key for turn in itertools.zip_longest(*queues) for key in turn if key)
    return list(dict.fromkeys(in_turn))[:_MOST_SAMPLES]


def _texts(reader: VersionReader, content: Content, chosen: list[_SampleKey]) -> dict[_SampleKey, _ShownSample]:
    samples = {key: _ShownSample(benchmark=key.benchmark, answers={}) for key in chosen}
    positions = {}
    for benchmark, candidate in dict(content.tags.keys()).items():
        ids = reader.samples(Side(content.manifest, candidate), benchmark).ids
        positions[benchmark] = {ids[position].as_py(): position for name, position in chosen if name == benchmark}
    sides = [(Side(content.manifest, candidate), benchmark) for benchmark, candidate in content.tags]
    if content.baseline and content.baseline.manifest is not content.manifest:
        sides += [(content.baseline, name) for name in content.baseline.benchmarks if name in positions]
    for side, benchmark in sides:
        rows = reader.rows(side, benchmark, _COLUMNS.split(), list(positions[benchmark]))
        tags = content.tags[benchmark, side.candidate] if side.manifest is content.manifest else {}
        label = content.baseline_label if side == content.baseline else side.candidate
        for sample_id, repeats in itertools.groupby(rows, lambda row: row["sample_id"]):
            position = positions[benchmark][sample_id]
            words = [word for tag, word in TAGS.items() if tags and tags[tag][position]]
            _add_answer(samples[_SampleKey(benchmark, position)], label, list(repeats), words)
    return samples


def _add_answer(sample: _ShownSample, label: str, repeats: list[ArrowRecord], tags: list[str]) -> None:
    """Of the first repeat that failed or was cut off, or else of the first."""
    row = max(repeats, key=lambda row: row["finish_reason"] in ("error", *CUT_OFF))
    sample["id"] = row["sample_id"]
    sample["input"] = sample.get("input") or _clipped(row["input"])
    sample["prompt"] = sample.get("prompt") or _clipped(row["prompt"])
    sample["target"] = sample.get("target") or _clipped(row["target"])
    sample["answers"][label] = {
        "output": _clipped(row["output"]),
        "error": _clipped(row["error"]),
        "transcript": _clipped(row["transcript"] and as_lines(row["transcript"])),
        "scores": {metric: score for metric, score in (row["scores"] or {}).items() if score is not None},
        "marks": tags,
        "repeat": f"repeat {row['repeat'] + 1} of {len(repeats)}" if len(repeats) > 1 else None,
    }


def _clipped(text: str | None) -> str | None:
    if text is None or len(text) <= _MOST_CHARACTERS:
        return text
    half = _MOST_CHARACTERS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"


def _as_json(content: object) -> str:
    return json.dumps(content, ensure_ascii=False).replace("<", "\\u003c")


def _scope(tagged: _Tagged, kept: set[_SampleKey]) -> str:
    shown, there = Counter[str | None](), Counter[str | None]()
    for (benchmark, tag), has_tag in tagged.items():
        there[tag] += int(has_tag.sum())
        shown[tag] += sum(bool(has_tag[key.position]) for key in kept if key.benchmark == benchmark)
    total = there[None]
    if len(kept) == total:
        return f"This page holds all {total:,} samples."
    kinds = "".join(f", {shown[tag]:,} of {there[tag]:,} {word}" for tag, word in TAGS.items() if there[tag])
    return (
        f"This page holds {len(kept):,} of {total:,} samples, the first of each kind in the order of the data{kinds}. "
        "The figures above count them all, and the export command writes them all."
    )
