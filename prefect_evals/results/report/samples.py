"""The samples that a page carries: as many as fit, with some of each candidate's tags among them."""

import itertools
import json
import shlex
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_evals.media.references import usable_media_of
from prefect_evals.results.compare.reader import VersionReader
from prefect_evals.results.compare.sides import Side, candidates_in
from prefect_evals.results.report.banner import standings
from prefect_evals.results.report.content import Content
from prefect_evals.results.report.thumbnails import thumbnails_of
from prefect_evals.results.rows.records import Questions
from prefect_evals.scoring.metrics import CUT_OFF
from prefect_evals.store.store import Store
from prefect_evals.store.versions import ArrowRecord
from prefect_evals.tools.calls.transcript import as_lines
from prefect_evals.utils.escapes import visible
from prefect_evals.utils.json_text import loads, storable

_TAGS = {
    "wrong": "wrong",
    "broken": "broken",
    "fixed": "fixed",
    "cut_off": "cut off",
    "failed": "error",
    "unusable": "unusable",
}
_FLAGS = {"wrong": "--wrong", "broken": "--broken", "fixed": "--fixed", "failed": "--failed", "unusable": "--failed"}
_MOST_SAMPLES = 1000
_MOST_BYTES = 12_000_000
_MOST_CHARACTERS = 4000
_COLUMNS = "sample_id repeat input prompt target output error finish_reason scores extracted transcript reasoning"

_Positions = dict[tuple[str, str], dict[str, int]]
"""By benchmark and candidate, and then by id."""


class _SampleKey(NamedTuple):
    """By id, since candidates that stopped early hold a sample at other positions."""

    benchmark: str
    id: str


class _Answer(TypedDict):
    """As `card.js` reads it, and a sample too. Stored pages hold this data, so its keys are only added to."""

    output: str | None
    error: str | None
    transcript: str | None
    reasoning: str | None
    prompt: str | None
    """If it is not the sample's."""
    read_as: str | None
    scores: dict[str, float]
    wrong: bool
    marks: list[str]
    """Its other tags."""
    repeat: str | None


class _Sample(TypedDict):
    benchmark: str
    answers: dict[str, _Answer]
    id: NotRequired[str]
    question: NotRequired[str | None]
    input: NotRequired[str | None]
    prompt: NotRequired[str | None]
    target: NotRequired[str | None]
    images: NotRequired[list[str]]
    """References to the record's own, without those of its shots."""


class _Totals(TypedDict):
    """Of the whole version, whatever the page holds."""

    benchmark: str
    candidate: str
    samples: int
    tagged: dict[str, int]
    command: str


class SampleBrowser(NamedTuple):
    json: str
    """Safe inside a script element."""
    candidates: list[str]
    first_candidate: str
    benchmarks: list[str]
    tags: dict[str, str]


def sample_browser(reader: VersionReader, content: Content) -> SampleBrowser:
    candidates = candidates_in(content.manifest)
    others = [name for name in candidates if Side(content.manifest, name) != content.baseline]
    first = _first_candidate(content, others or candidates)
    chosen = _choose(reader, content, first)
    positions = {pair: _positions(reader, content, *pair, chosen) for pair in content.tags}
    samples = _texts(reader, content, chosen, positions)
    thumbnails = thumbnails_of(
        reader.store, (image for sample in samples.values() for image in sample.get("images", ()))
    )
    kept = _those_that_fit(samples, _MOST_BYTES - sum(map(len, thumbnails.values())))
    benchmarks = list(dict.fromkeys(benchmark for benchmark, _ in content.tags))
    texts = (kept[key] for key in _in_data_order(benchmarks, positions) if key in kept)
    head = _as_json(
        {
            "baseline": content.baseline and content.baseline_label,
            "candidates": others,
            "totals": [_totals(reader.store, content, *pair) for pair in content.tags],
            "tags": _TAGS,
            "flags": _FLAGS,
            "thumbnails": thumbnails,
        }
    )
    return SampleBrowser(f'{head[:-1]}, "samples": [{", ".join(texts)}]}}', candidates, first, benchmarks, _TAGS)


def _first_candidate(content: Content, names: list[str]) -> str:
    """One that failed the gate, or else did not pass it."""
    found = standings(content.gate) if content.gate else []
    by_verdict = (standing.name for kind in ("fail", "inconclusive") for standing in found if standing.verdict == kind)
    return next((name for name in by_verdict if name in candidates_in(content.manifest)), names[0])


def _totals(store: Store, content: Content, benchmark: str, candidate: str) -> _Totals:
    tags = content.tags[benchmark, candidate]
    return _Totals(
        benchmark=benchmark,
        candidate=candidate,
        samples=len(tags["failed"]),
        tagged={tag: int(tags[tag].sum()) for tag in _TAGS},
        command=shlex.join(["prefect-evals", "rows", str(Side(content.manifest, candidate)), "--store", str(store)]),
    )


def _choose(reader: VersionReader, content: Content, first_candidate: str) -> list[_SampleKey]:
    """One from each candidate, benchmark and tag in turn, and one with any tag or none."""
    queues = []
    for benchmark, candidate in sorted(content.tags, key=lambda pair: pair[1] != first_candidate):
        tags = content.tags[benchmark, candidate]
        samples = reader.samples(Side(content.manifest, candidate), benchmark)
        for has_tag in (*(tags[tag] for tag in _TAGS), np.ones_like(tags["failed"])):
            ids = samples.ids_at(np.flatnonzero(has_tag)[:_MOST_SAMPLES])
            queues.append([(benchmark, sample_id) for sample_id in ids])
    in_turn = dict.fromkeys(key for turn in itertools.zip_longest(*queues) for key in turn if key)
    return list(map(_SampleKey._make, itertools.islice(in_turn, _MOST_SAMPLES)))


def _positions(
    reader: VersionReader, content: Content, benchmark: str, candidate: str, chosen: list[_SampleKey]
) -> dict[str, int]:
    """Of the chosen samples that this candidate has, in the order of the data."""
    samples = reader.samples(Side(content.manifest, candidate), benchmark)
    wanted = pa.array([key.id for key in chosen if key.benchmark == benchmark], pa.string())
    found = np.flatnonzero(pc.is_in(samples.ids, wanted))
    return dict(zip(samples.ids_at(found), found.tolist(), strict=True))


def _in_data_order(benchmarks: list[str], positions: _Positions) -> list[_SampleKey]:
    keys: list[_SampleKey] = []
    for benchmark in benchmarks:
        own = [ids for (name, _), ids in positions.items() if name == benchmark]
        keys += [_SampleKey(benchmark, sample_id) for ids in sorted(own, key=len, reverse=True) for sample_id in ids]
    return list(dict.fromkeys(keys))


def _those_that_fit(samples: dict[_SampleKey, _Sample], room: int) -> dict[_SampleKey, str]:
    kept = {}
    for key, sample in samples.items():
        text = _as_json(sample)
        room -= len(text.encode())
        if room < 0:
            break
        kept[key] = text
    return kept


def _texts(
    reader: VersionReader, content: Content, chosen: list[_SampleKey], positions: _Positions
) -> dict[_SampleKey, _Sample]:
    samples = {key: _Sample(benchmark=key.benchmark, answers={}) for key in chosen}
    questions = {benchmark: Questions(content.manifest, benchmark) for benchmark in dict(positions.keys())}
    sides = [(Side(content.manifest, candidate), benchmark) for benchmark, candidate in positions]
    if content.baseline and content.baseline.manifest is not content.manifest:
        sides += [(content.baseline, name) for name in content.baseline.benchmarks if name in questions]
    for side, benchmark in sides:
        rows = reader.rows(side, benchmark, _COLUMNS.split(), [key.id for key in chosen if key.benchmark == benchmark])
        pair = (benchmark, side.candidate)
        tags = content.tags[pair] if side.manifest is content.manifest else {}
        label = content.baseline_label if side == content.baseline else side.candidate
        for sample_id, group in itertools.groupby(rows, lambda row: row["sample_id"]):
            sample, repeats = samples[_SampleKey(benchmark, sample_id)], list(group)
            _describe(sample, repeats[0], questions[benchmark])
            own_tags = [tag for tag in _TAGS if tags and tags[tag][positions[pair][sample_id]]]
            sample["answers"][label] = _answer(sample, repeats, own_tags)
    return samples


def _describe(sample: _Sample, row: ArrowRecord, questions: Questions) -> None:
    if "id" not in sample:
        sample["id"] = row["sample_id"]
        fields = loads(row["input"])
        sample["question"] = _clipped(questions.of(fields))
        if images := usable_media_of(fields):
            sample["images"] = images
        sample["input"] = _clipped(row["input"])
    sample["prompt"] = sample.get("prompt") or _clipped(row["prompt"])
    sample["target"] = sample.get("target") or _clipped(row["target"])


def _answer(sample: _Sample, repeats: list[ArrowRecord], tags: list[str]) -> _Answer:
    """Of the first repeat that has an error or was cut off, or else of the first."""
    row = max(repeats, key=lambda row: row["finish_reason"] in ("error", *CUT_OFF))
    prompt = _clipped(row["prompt"])
    extracted = next(filter(None, (row["extracted"] or {}).values()), None)
    is_a_part = extracted and row["output"] and extracted.casefold() != row["output"].strip().casefold()
    return _Answer(
        output=_clipped(row["output"]),
        error=_clipped(row["error"]),
        transcript=_clipped(row["transcript"] and as_lines(row["transcript"])),
        reasoning=_clipped(row["reasoning"]),
        prompt=None if prompt == sample["prompt"] else prompt,
        read_as=_clipped(extracted) if is_a_part else None,
        scores={metric: score for metric, score in (row["scores"] or {}).items() if score is not None},
        wrong="wrong" in tags,
        marks=[tag.replace("_", " ") for tag in tags if tag != "wrong"],
        repeat=f"repeat {row['repeat'] + 1} of {len(repeats)}" if len(repeats) > 1 else None,
    )


def _clipped(text: str | None) -> str | None:
    """A browser would hide a control character, or let it turn the text around."""
    if text is None or len(text) <= _MOST_CHARACTERS:
        return text and visible(text)
    half = _MOST_CHARACTERS // 2
    return visible(f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}")


def _as_json(content: object) -> str:
    return storable(json.dumps(content, ensure_ascii=False)).replace("<", "\\u003c")
