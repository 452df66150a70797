"""What an evaluation's run records tell: its versions, and one metric over time."""

import logging
from collections.abc import Iterator
from typing import NamedTuple, NotRequired, cast

from prefect_evals.errors import InputError, suggest
from prefect_evals.scoring.results import MetricResult, RowCounts
from prefect_evals.store.aliases import aliases_of
from prefect_evals.store.documents import OverallResult, RunLabels, RunRecord, VersionResults
from prefect_evals.store.gate_results import Verdict, verdict_on
from prefect_evals.store.runs import default_run, is_full, parse_reference, read_runs
from prefect_evals.store.store import Store
from prefect_evals.store.versions import erase_false_numbers

logger = logging.getLogger(__name__)


class ListedVersion(RunLabels):
    """Each label is from the latest run that gave it one."""

    version: str
    finished: str
    complete: bool
    rows: list[RowCounts]
    metrics: list[MetricResult]
    overall: NotRequired[list[OverallResult]]
    runs: int
    limited: bool
    """Whether it has only run under `--limit`."""
    stopped: NotRequired[bool]
    """Set if it stopped early."""
    verdict: Verdict | None
    aliases: list[str]


class Point(RunLabels):
    """One candidate's value in one run."""

    finished: str
    version: str
    candidate: str
    metric: str
    value: float | None
    stderr: float | None
    rows: int | None
    verdict: Verdict | None


class Value(NamedTuple):
    metric: str
    """`overall`, or BENCHMARK.METRIC."""
    candidate: str
    value: float | None
    stderr: float | None
    rows: int | None


def labels_of(run: RunRecord) -> RunLabels:
    labels = cast(RunLabels, run)
    return RunLabels(note=labels.get("note"), tags=labels.get("tags") or {}, git_commit=labels.get("git_commit"))


def values_in(results: VersionResults | ListedVersion) -> Iterator[Value]:
    """The one that sums a version up comes first."""
    for suite in results.get("overall", []):
        yield Value("overall", suite["candidate"], suite["value"], suite["stderr"], None)
    for found in results["metrics"]:
        name = f"{found['benchmark']}.{found['metric']}"
        yield Value(name, found["candidate"], found["value"], found["stderr"], found["n"])


def list_versions(store: Store, name: str) -> list[ListedVersion]:
    """The most recently run first."""
    by_version: dict[str, list[RunRecord]] = {}
    aliases = aliases_of(store, name)
    for run in read_runs(store, name):
        by_version.setdefault(run["version"], []).append(run)
    return [_listed(runs, aliases) for runs in by_version.values()]


def _listed(runs: list[RunRecord], aliases: dict[str, str]) -> ListedVersion:
    latest = runs[0]
    erase_false_numbers(latest["metrics"])
    gate = default_run(runs)["gate"]
    labels = [labels_of(run) for run in runs]
    listed = ListedVersion(
        version=latest["version"],
        finished=latest["finished"],
        complete=latest["complete"],
        rows=latest["rows"],
        metrics=latest["metrics"],
        runs=len(runs),
        limited=all(run["limit"] is not None for run in runs),
        verdict=gate["verdict"] if gate else None,
        aliases=[alias for alias, version in aliases.items() if version == latest["version"]],
        note=next((own["note"] for own in labels if own["note"]), None),
        tags={key: value for own in reversed(labels) for key, value in own["tags"].items()},
        git_commit=next((own["git_commit"] for own in labels if own["git_commit"]), None),
    )
    if "overall" in latest:
        listed["overall"] = latest["overall"]
    if "stopped" in latest:
        listed["stopped"] = True
    return listed


def metric_history(store: Store, reference: str, metric: str | None) -> list[Point]:
    """The oldest first. A run on only some of the samples cannot stand beside the others, and is left out."""
    name, version, candidate = parse_reference(store, reference)
    if version is not None:
        raise InputError(f"A history spans all versions. Write {name} or {name}:CANDIDATE.")
    runs = read_runs(store, name)
    full = [run for run in runs if is_full(run)]
    if not full:
        raise InputError(f"Each run of {name!r} was limited, incomplete or stopped early. Run its spec in full.")
    if len(full) < len(runs):
        logger.info("Left out %d of %d runs, as limited, incomplete or stopped.", len(runs) - len(full), len(runs))
    for run in full:
        erase_false_numbers(run["metrics"])
    values = [(run, value) for run in full for value in values_in(run)]
    candidates = list(dict.fromkeys(value.candidate for _, value in values))
    if candidate and candidate not in candidates:
        raise InputError(f"{name} has no candidate {candidate!r} with a score. {suggest(candidate, candidates)}")
    values = [(run, value) for run, value in values if candidate in ("", value.candidate)]
    chosen = _named(metric, list(dict.fromkeys(value.metric for _, value in values)))
    points = [_point(run, value) for run, value in values if value.metric == chosen]
    return sorted(points, key=lambda point: point["finished"])


def _named(wanted: str | None, metrics: list[str]) -> str:
    if not metrics:
        raise InputError("No run has a score. Add `scorers` to the spec, and run it again.")
    if wanted is None or wanted in metrics:
        return wanted or metrics[0]
    matches = [metric for metric in metrics if metric.endswith(f".{wanted}")]
    if len(matches) > 1:
        raise InputError(f"Several benchmarks have {wanted!r}. Name one, as in {matches[0]}.")
    if not matches:
        raise InputError(f"There is no metric {wanted!r}. {suggest(wanted, metrics)}")
    return matches[0]


def _point(run: RunRecord, value: Value) -> Point:
    return Point(
        finished=run["finished"],
        version=run["version"],
        candidate=value.candidate,
        metric=value.metric,
        value=value.value,
        stderr=value.stderr,
        rows=value.rows,
        verdict=verdict_on(run["gate"], value.candidate) if run["gate"] else None,
        **labels_of(run),
    )
