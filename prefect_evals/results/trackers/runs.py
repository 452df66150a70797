"""From a version, and the run that gave its verdict, to a tracker's run for each candidate."""

import functools
import logging
import re
from collections.abc import Iterator

from prefect_evals.results.compare.sides import Side, candidates_in
from prefect_evals.results.history import labels_of
from prefect_evals.results.rows.query import RowQuery, find_rows
from prefect_evals.results.rows.records import score_columns
from prefect_evals.results.text.groups import listed_groups
from prefect_evals.results.text.verdicts import is_overall
from prefect_evals.results.trackers.base import MOST_ROWS, ROW_COLUMNS, TrackedRun
from prefect_evals.scoring.results import MetricResult
from prefect_evals.store.documents import Manifest, RunRecord, SpecDump
from prefect_evals.store.gate_results import GateResult, MetricId, checks_in, verdict_on
from prefect_evals.store.store import Store
from prefect_evals.store.versions import summarise
from prefect_evals.utils.json_text import JsonObject, as_text, digest, storable

logger = logging.getLogger(__name__)

_CHECKPOINT = re.compile(r"(?<![a-z])(?:checkpoint|ckpt|step|iter|epoch)s?[-_=]?(\d{1,15})(?!\d)", re.IGNORECASE)
_LONGEST_NAME = 60
_LONGEST_VALUE = 5000


def tracked_runs(store: Store, manifest: Manifest, run: RunRecord | None) -> list[TrackedRun]:
    return [_tracked(store, Side(manifest, candidate), run) for candidate in candidates_in(manifest)]


def _tracked(store: Store, side: Side, run: RunRecord | None) -> TrackedRun:
    manifest = side.manifest
    uri = summarise(store, manifest)["uri"]
    lineage = _lineage(side)
    return TrackedRun(
        id=digest(manifest["name"], manifest["version"], side.candidate),
        evaluation=manifest["name"],
        version=manifest["version"],
        uri=uri,
        candidate=side.candidate,
        step=step_of(side.candidate, manifest["spec"]["candidates"][side.candidate]),
        metrics=_metrics(side),
        lineage=_as_texts(lineage),
        labels=_as_texts({"uri": uri} | _labels(side, run)),
        read_rows=functools.partial(_rows, store, side),
    )


def step_of(name: str, candidate: SpecDump) -> int:
    """A checkpoint's number, from the candidate's name or from where its weights lie. Otherwise 0."""
    adapter = candidate.get("adapter", {})
    path = adapter.get("path") or candidate.get("model") or ""
    # Folders further up, and a base model's name, say nothing of this checkpoint.
    folder, _, last = path.rstrip("/").rpartition("/")
    places = [last, folder.rpartition("/")[2]] if adapter else [last]
    for text in (name, (adapter or candidate).get("revision", ""), *places):
        if numbers := _CHECKPOINT.findall(text):
            return int(numbers[-1])
    # A glob's match is named after the part of its path that varies.
    numbers = re.findall(r"(?<!\d)\d{1,15}(?!\d)", name.partition("/")[2]) if adapter else []
    return int(numbers[-1]) if numbers else 0


def safe_name(name: str) -> str:
    """Distinct names stay distinct, and none can pass for a path or a nested key."""
    if re.fullmatch(r"[\w-]+(@\d+)?", name, re.ASCII) and len(name) <= _LONGEST_NAME:
        return name.replace("@", " at ")
    return f"{re.sub(r'[^A-Za-z0-9-]+', '_', name)[:_LONGEST_NAME]} {digest(name)[:6]}"


def _key(metric: MetricId | MetricResult) -> str:
    if is_overall(metric):
        return "overall"
    key = f"{safe_name(metric['benchmark'])}/{safe_name(metric['metric'])}"
    return f"{key}/by group/{safe_name(metric['group'])}" if "group" in metric else key


def _metrics(side: Side) -> dict[str, float]:
    """A value that is unknown is left out."""
    manifest, name = side.manifest, side.candidate
    values: dict[str, float | None] = {}
    for metric in (*manifest["metrics"], *listed_groups(manifest["groups"])):
        if metric["candidate"] == name:
            key = _key(metric)
            values[key] = metric["value"]
            if "group" not in metric:
                values |= {f"{key}/stderr": metric["stderr"], f"{key}/rows": metric["n"]}
    for result in manifest.get("overall", []):
        if result["candidate"] == name:
            values |= {"overall": result["value"], "overall/stderr": result["stderr"]}
    return {key: float(value) for key, value in values.items() if value is not None}


def _lineage(side: Side) -> JsonObject:
    manifest, name = side.manifest, side.candidate
    written = manifest["spec"]["candidates"][name]
    adapter = next((adapter for adapter in manifest["adapters"] if adapter["candidate"] == name), None)
    lineage: JsonObject = {
        "evaluation": manifest["name"],
        "version": manifest["version"],
        "candidate": name,
        "model": written.get("model"),
        "model_commit": manifest["commits"].get(name),
        "column": written.get("column"),
        "adapter": written.get("adapter", {}).get("path"),
        "adapter_digest": adapter and adapter["digest"],
        "engine": manifest["resolved"]["candidates"][name].get("engine"),
        "prefect_evals": manifest["prefect_evals"],
    }
    for benchmark in side.benchmarks:
        source = manifest["spec"]["benchmarks"][benchmark]
        lineage[f"data/{safe_name(benchmark)}"] = source.get("data") or source.get("use")
    return lineage


def _labels(side: Side, run: RunRecord | None) -> JsonObject:
    manifest = side.manifest
    labels: JsonObject = {"complete": manifest["complete"], "stopped_early": "stopped" in manifest}
    labels["limit"] = run and run["limit"]
    labels |= _verdict(run["gate"] if run else None, side.candidate)
    if not run:
        return labels
    own = labels_of(run)
    labels |= {"note": own["note"], "git_commit": own["git_commit"], "flow_run_id": run["flow_run_id"]}
    return labels | {f"tag/{safe_name(key)}": value for key, value in own["tags"].items()}


def _verdict(gate: GateResult | None, candidate: str) -> JsonObject:
    verdict = gate and verdict_on(gate, candidate)
    if not (gate and verdict):
        return {"verdict": "not gated"}
    own = (check for check in checks_in(gate) if check["candidate"] == candidate and check["verdict"] == verdict)
    reason = next((f"{_key(check)}: {check['reason']}" for check in own), None)
    return {"verdict": verdict, "reason": reason, "baseline": gate["baseline"]}


def _as_texts(values: JsonObject) -> dict[str, str]:
    return {key: storable(as_text(value))[:_LONGEST_VALUE] for key, value in values.items() if value is not None}


def _rows(store: Store, side: Side) -> Iterator[JsonObject]:
    found = find_rows(store, str(side), RowQuery())
    if len(found) > MOST_ROWS:
        logger.warning("Only the first %d of the %d rows of %s go to the tracker.", MOST_ROWS, len(found), side)
    metrics = list(dict.fromkeys(metric for benchmark in side.benchmarks for metric in side.metrics(benchmark)))
    for row in found.read(MOST_ROWS):
        scores = zip(score_columns(metrics), map(row["scores"].get, metrics), strict=True)
        yield {column: row[column] for column in ROW_COLUMNS} | {"question": storable(row["question"])} | dict(scores)
