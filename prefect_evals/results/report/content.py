"""All that a report says of a version, but for the samples' texts."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from prefect_evals.errors import InputError, suggest
from prefect_evals.results.compare.comparison import notices_of
from prefect_evals.results.compare.differences import difference, names_of
from prefect_evals.results.compare.metric_values import Measure, NotComparable
from prefect_evals.results.compare.pairing import Pairing
from prefect_evals.results.compare.reader import VersionReader
from prefect_evals.results.compare.sides import Side, candidates_in, find_side
from prefect_evals.results.text.scores import notices
from prefect_evals.store.runs import RunRecord
from prefect_evals.store.store import slug
from prefect_evals.store.versions import Manifest

HISTORY_RUNS = 30

Entry = dict[str, Any]


@dataclass
class Content:
    manifest: Manifest
    gate: Entry | None
    limit: int | None
    history: list[RunRecord]
    """A run of each version that can stand beside this one, the oldest first."""
    speeds: dict[str, float]
    notices: list[str]
    baseline: Side | None = None
    scores: list[Entry] = field(default_factory=list)
    differences: list[Entry] = field(default_factory=list)
    marks: dict[tuple[str, str], dict[str, np.ndarray]] = field(default_factory=lambda: defaultdict(dict))
    """By benchmark and candidate, which samples are broken, fixed, cut off or failed."""

    @property
    def baseline_label(self) -> str:
        is_own = self.baseline and self.baseline.manifest is self.manifest
        return self.baseline.candidate if self.baseline and is_own else str(self.baseline)


def gather(
    reader: VersionReader, manifest: Manifest, runs: Sequence[RunRecord], baseline: str | None = None
) -> Content:
    """`runs` start with this version's, and go back in time."""
    run = runs[0]
    alike = [each for each in runs if each is run or (each["complete"] and each["limit"] == run["limit"])]
    versions = dict.fromkeys(each["version"] for each in alike)
    history = [next(each for each in alike if each["version"] == version) for version in reversed(versions)]
    content = Content(manifest, run["gate"], run["limit"], history, speeds_of(run, runs), notices(manifest))
    content.baseline = _named(reader, manifest, baseline) if baseline else _usual_baseline(reader, content)
    for counts in manifest["rows"]:
        _add(reader, content, Side(manifest, counts["candidate"]), counts["benchmark"])
    if content.gate and content.gate["baseline"] == str(content.baseline):
        content.differences = [
            *{_key(each): each for each in content.differences + content.gate["comparisons"]}.values()
        ]
    elif content.gate and content.gate["baseline"]:
        content.notices.append(f"The verdict is against {content.gate['baseline']}, and the differences below are not.")
    return content


def speeds_of(run: RunRecord, runs: Sequence[RunRecord]) -> dict[str, float]:
    """Each candidate's tokens a second in one lane, from the latest of these runs in which its generator answered."""
    by_generator: dict[str, float] = {}
    for each in (each for each in reversed(runs) if "generators" in each):
        lanes = [lane for lane in each["timing"] if lane["tokens_per_second"] and "second_pass" not in lane]
        by_generator |= {
            each["generators"][name]: lane["tokens_per_second"] for lane in lanes for name in lane["candidates"]
        }
    return {name: by_generator[key] for name, key in run.get("generators", {}).items() if key in by_generator}


def _key(entry: Entry) -> tuple[str, ...]:
    return entry["benchmark"], entry["candidate"], entry["metric"]


def _named(reader: VersionReader, manifest: Manifest, name: str) -> Side:
    name = name.removeprefix(f"{manifest['name']}@{manifest['version']}:")
    if name in candidates_in(manifest):
        return Side(manifest, name)
    if not (set(name) & {"@", ":"} or reader.store.names_in(f"runs/{slug(name)}")):
        raise InputError(f"There is no candidate {name!r}. {suggest(name, candidates_in(manifest))}")
    return find_side(reader.store, name)


def _usual_baseline(reader: VersionReader, content: Content) -> Side | None:
    manifest, names = content.manifest, candidates_in(content.manifest)
    if gated := content.gate and content.gate["baseline"]:
        with contextlib.suppress(InputError):
            return _named(reader, manifest, gated)
        content.notices.append(f"The gate's baseline, {gated}, can no longer be read.")
    reference = manifest["resolved"].get("drift", {}).get("reference", names[0])
    return Side(manifest, reference) if names[1:] else None


def _add(reader: VersionReader, content: Content, side: Side, benchmark: str) -> None:
    samples, marks = reader.samples(side, benchmark), content.marks[benchmark, side.candidate]
    marks |= {"broken": np.zeros(len(samples), bool), "fixed": np.zeros(len(samples), bool), **samples.ills}
    for entry in side.metrics(benchmark).values():
        content.scores.append(score := entry | names_of(entry) | {"low": None, "high": None})
        with contextlib.suppress(NotComparable):
            if entry["value"] is not None:
                score["low"], score["high"] = Measure(side, benchmark, score, samples).alone().interval()
    if not content.baseline or content.baseline == side or benchmark not in content.baseline.benchmarks:
        return
    pairing = Pairing(reader, content.baseline, side, benchmark)
    found = [difference(pairing, metric) for metric in side.metrics(benchmark)]
    content.differences += [each.entry() for each in found]
    # Where the gate scored the baseline again, its difference is the one that is shown.
    gated = content.gate["comparisons"] if content.gate and content.gate["baseline"] == str(content.baseline) else []
    rescored = {_key(entry) for entry in gated if entry.get("rescored")}
    told = [each for each in found if not (each.problem and _key(each.names) in rescored)]
    content.notices += [f"{side.candidate} on {line}" for line in notices_of(pairing, told)]
    for each in found:
        marks["broken"][each.broken] = marks["fixed"][each.fixed] = True
