"""All that a report says of a version, but for the samples' texts."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from prefect_evals.errors import InputError, suggest
from prefect_evals.results.compare.cluster_scores import NotComparable
from prefect_evals.results.compare.comparison import notices_of
from prefect_evals.results.compare.differences import difference, id_of
from prefect_evals.results.compare.metric_values import MetricValues
from prefect_evals.results.compare.pairing import Pairing
from prefect_evals.results.compare.reader import VersionReader
from prefect_evals.results.compare.sides import Side, candidates_in, find_side
from prefect_evals.results.report.groups import GroupChange, change_in, group_changes
from prefect_evals.results.rows.notices import rescoring_notices
from prefect_evals.results.rows.wrong import deciding_metric, falls_short
from prefect_evals.results.text.scores import notices
from prefect_evals.scoring.results import MetricResult
from prefect_evals.store.costs import CandidateCost
from prefect_evals.store.documents import Manifest, OverallResult, RunRecord
from prefect_evals.store.gate_results import DifferenceResult, GateResult, MarginResult, MetricId
from prefect_evals.store.runs import has_runs
from prefect_evals.store.versions import erase_false_numbers

HISTORY_RUNS = 30

MetricKey = tuple[str, str, str, str | None]
"""A benchmark, a candidate, a metric, and a group if it is of one."""


class MetricWithInterval(MetricResult):
    low: float | None
    high: float | None


@dataclass(kw_only=True)
class Content:
    manifest: Manifest
    gate: GateResult | None
    limit: int | None
    history: list[RunRecord]
    """A run of each version that can stand beside this one, the oldest first. Empty if its run left no record."""
    speeds: dict[str, float]
    costs: list[CandidateCost]
    notices: list[str]
    overall: list[OverallResult]
    """Its recoveries are from the gate's baseline."""
    baseline: Side | None = None
    scores: list[MetricWithInterval] = field(default_factory=list)
    differences: list[DifferenceResult] = field(default_factory=list)
    group_changes: dict[MetricKey, GroupChange | None] = field(default_factory=dict)
    tags: dict[tuple[str, str], dict[str, np.ndarray]] = field(default_factory=dict)
    """By benchmark and candidate, which samples are wrong, broken, fixed, cut off, unusable or met an error."""

    @property
    def baseline_label(self) -> str:
        is_own = self.baseline and self.baseline.manifest is self.manifest
        return self.baseline.candidate if self.baseline and is_own else str(self.baseline)

    @property
    def gated_differences(self) -> list[MarginResult]:
        """The gate's, if they are from the report's baseline."""
        return self.gate["comparisons"] if self.gate and self.gate["baseline"] == str(self.baseline) else []


def gather(
    reader: VersionReader, manifest: Manifest, runs: Sequence[RunRecord], baseline: str | None = None
) -> Content:
    """`runs` start with this version's, and go back in time."""
    content = Content(
        manifest=manifest,
        gate=runs[0]["gate"] if runs else None,
        limit=runs[0]["limit"] if runs else None,
        history=_history(runs),
        speeds=speeds_of(runs) if runs else {},
        costs=runs[0].get("cost", []) if runs else [],
        notices=notices(manifest),
        overall=(runs[0] if runs else manifest).get("overall", []),
    )
    content.baseline = _named(reader, manifest, baseline) if baseline else _usual_baseline(reader, content)
    for counts in manifest["rows"]:
        _add(reader, content, Side(manifest, counts["candidate"]), counts["benchmark"])
    if content.baseline:
        for benchmark in dict.fromkeys(benchmark for benchmark, _ in content.tags):
            content.notices += rescoring_notices(content.gate, content.baseline, benchmark)
    by_metric = {metric_key(found): found for found in (*content.differences, *content.gated_differences)}
    content.differences = list(by_metric.values())
    for check in content.gated_differences:
        if "group" in check and metric_key(check) in map(metric_key, manifest["groups"]):
            repeats = Side(manifest, check["candidate"]).counts(check["benchmark"])["repeats"]
            content.group_changes[metric_key(check)] = change_in(check, repeats)
    if content.gate and content.gate["baseline"] not in (None, str(content.baseline)):
        content.notices.append(f"The verdict is against {content.gate['baseline']}, and the differences below are not.")
    return content


def _history(runs: Sequence[RunRecord]) -> list[RunRecord]:
    latest: dict[str, RunRecord] = {}
    for run in runs:
        if run is runs[0] or (run["complete"] and run["limit"] == runs[0]["limit"]):
            latest.setdefault(run["version"], run)
    for run in latest.values():
        erase_false_numbers(run["metrics"])
    return list(reversed(latest.values()))


def speeds_of(runs: Sequence[RunRecord]) -> dict[str, float]:
    """For the first run's candidates, the tokens a second in one lane of the latest run in which each generated."""
    # Candidates that differ only in their prompts or settings share a fingerprint.
    by_candidate: dict[tuple[str, str], float] = {}
    by_fingerprint: dict[str, float] = {}
    for run in reversed(runs):
        for lane in run["timing"]:
            if lane["tokens_per_second"] and "second_pass" not in lane and "generators" in run:
                own = lane.get("speeds") or dict.fromkeys(lane["candidates"], lane["tokens_per_second"])
                by_candidate |= {(name, run["generators"][name]): speed for name, speed in own.items()}
                by_fingerprint |= {run["generators"][name]: speed for name, speed in own.items()}
    fingerprints = runs[0].get("generators", {})
    known = [(name, key) for name, key in fingerprints.items() if key in by_fingerprint]
    return {name: by_candidate.get((name, key), by_fingerprint[key]) for name, key in known}


def metric_key(metric: MetricId | MetricResult) -> MetricKey:
    return metric["benchmark"], metric["candidate"], metric["metric"], metric.get("group")


def _named(reader: VersionReader, manifest: Manifest, name: str) -> Side:
    name = name.removeprefix(f"{manifest['name']}@{manifest['version']}:")
    if name in candidates_in(manifest):
        return Side(manifest, name)
    if not ("@" in name or ":" in name or has_runs(reader.store, name)):
        raise InputError(f"There is no candidate {name!r}. {suggest(name, candidates_in(manifest))}")
    return find_side(reader.store, name)


def _usual_baseline(reader: VersionReader, content: Content) -> Side | None:
    manifest = content.manifest
    names = candidates_in(manifest)
    if gated := content.gate and content.gate["baseline"]:
        with contextlib.suppress(InputError):
            return _named(reader, manifest, gated)
        content.notices.append(f"The gate's baseline, {gated}, can no longer be read.")
    reference = manifest["resolved"].get("drift", {}).get("reference", names[0])
    return Side(manifest, reference) if len(names) > 1 else None


def _add(reader: VersionReader, content: Content, side: Side, benchmark: str) -> None:
    samples = reader.samples(side, benchmark)
    tags = {"broken": np.zeros(len(samples), bool), "fixed": np.zeros(len(samples), bool), **samples.health}
    content.tags[benchmark, side.candidate] = tags
    tags["wrong"] = np.zeros(len(samples), bool)
    if deciding := deciding_metric(side, benchmark):
        tags["wrong"] = falls_short(deciding, samples.scores(deciding["metric"])) & ~samples.health["failed"]
    tags["unusable"] = samples.unusable()
    tags["failed"] = samples.health["failed"] & ~tags["unusable"]
    for metric in side.metrics(benchmark).values():
        low = high = None
        with contextlib.suppress(NotComparable):
            if metric["value"] is not None:
                low, high = MetricValues(side, metric, samples).by_cluster().value.interval()
        content.scores.append({**metric, **id_of(metric), "low": low, "high": high})
    if not content.baseline or content.baseline == side or benchmark not in content.baseline.benchmarks:
        return
    pairing = Pairing(reader, content.baseline, side, benchmark)
    differences = [difference(pairing, name) for name in side.metrics(benchmark)]
    content.differences += [found.result() for found in differences]
    # Where the gate scored the baseline again, its difference is the one that is shown.
    rescored = {metric_key(check) for check in content.gated_differences if check.get("rescored")}
    shown = [found for found in differences if not (found.problem and metric_key(found.metric) in rescored)]
    content.notices += [f"{side.candidate} on {line}" for line in notices_of(pairing, shown)]
    for found in differences:
        tags["broken"][found.broken] = True
        tags["fixed"][found.fixed] = True
        for group, change in group_changes(pairing, found):
            content.group_changes[benchmark, side.candidate, found.metric["metric"], group] = change
