"""End a run: publish its rows as a version, apply the gate, store the report, record the run, and promote."""

import datetime
import hashlib
import json
import socket
from collections.abc import Iterator
from typing import NamedTuple

from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.results.clusters import cluster_file
from prefect_evals.results.compare.gate import apply_gate
from prefect_evals.results.compare.gate_checks import GateRules
from prefect_evals.results.compare.reader import open_reader
from prefect_evals.results.compare.sides import Side
from prefect_evals.results.manifest import manifest_of
from prefect_evals.results.promote import promote_if_passed
from prefect_evals.results.report.stored import store_report
from prefect_evals.results.rescore import Rescoring
from prefect_evals.results.score import CandidateScorer
from prefect_evals.results.text.scores import dataset_card
from prefect_evals.scoring.row import Row
from prefect_evals.store.documents import KeysUsed, Manifest, RequestTotals, RunRecord, Summary
from prefect_evals.store.runs import record_run
from prefect_evals.store.store import Store
from prefect_evals.store.timing import PHASES, LaneTiming
from prefect_evals.store.versions import (
    read_manifest,
    row_schema,
    store_version,
    summarise,
    write_request_file,
    write_row_files,
)


class RunFacts(NamedTuple):
    started: datetime.datetime
    timing: list[LaneTiming]
    flow_run_id: str | None
    uses: KeysUsed


def publish(plan: Plan, rules: GateRules | None, rescoring: Rescoring | None, run: RunFacts) -> Summary:
    """The promotion comes last, so that a run that fails or is killed has either moved no alias or left its record."""
    store = Store(plan.store)
    manifest, summary = _publish_version(store, plan, run)
    with open_reader(store) as reader:
        for benchmark, candidate in plan.spec.pairs():
            reader.cluster_files[Side(manifest, candidate), benchmark] = cluster_file(plan, benchmark, candidate)
        if rules:
            rescored = rescoring.finish(reader, manifest) if rescoring else None
            summary["gate"] = apply_gate(reader, rules, manifest, plan.limit, rescored)
        try:
            record_so_far = _end_run_now(summary, plan, manifest, run)
            summary["report"], summary["speeds"] = store_report(reader, manifest, record_so_far)
        finally:  # The verdict is kept even if the report cannot be written.
            record = _end_run_now(summary, plan, manifest, run)
            record_path = record_run(store, record)
    plan.finish(is_complete=summary["complete"])
    if rules and rules.gate.promote:
        promote_if_passed(store, record, record_path, rules.gate.promote, replaces=rules.replaces)
    return summary


def _publish_version(store: Store, plan: Plan, run: RunFacts) -> tuple[Manifest, Summary]:
    """Score the rows and store them. The summary has no gate, report or duration yet."""
    candidate_scorers = [CandidateScorer(plan, *pair) for pair in plan.spec.pairs()]
    metrics = dict.fromkeys(scorer.metric_name for loaded in plan.benchmarks.values() for scorer in loaded.scorers)
    rows_hash = hashlib.sha256()

    def hashed(rows: Iterator[Row]) -> Iterator[Row]:
        for row in rows:
            # Nulls stay out, so that a new column changes no version's id.
            filled = {column: value for column, value in row.to_record().items() if value is not None}
            rows_hash.update(json.dumps(filled, sort_keys=True).encode())
            yield row

    with open_run_db(plan.run_db) as run_db:
        rows = (row for candidate_scorer in candidate_scorers for row in candidate_scorer.rows(run_db))
        row_files = write_row_files(hashed(rows), row_schema(list(metrics)), plan.run_db.parent)
        request_file = write_request_file(run_db.completed_requests(), plan.run_db.parent)
        requests = run_db.request_counts()
        disputed = run_db.count_disputed()
    own = manifest_of(plan, candidate_scorers, rows_hash.hexdigest(), run.uses)
    is_new = store_version(store, own, dataset_card(own), row_files, request_file)
    # An earlier run may have stored this version. The files are then that run's, and the rest is this one's.
    manifest: Manifest = {**read_manifest(store, own["name"], own["version"]), **own}
    # A scorer can fail a row too.
    failed = sum(counts["failed"] for counts in manifest["rows"])
    return manifest, Summary(
        **summarise(store, manifest),
        new_version=is_new,
        requests=RequestTotals(generated=requests["generated"], reused=requests["reused"], failed=failed),
        disputed=disputed,
        limit=plan.limit,
        timing=run.timing,
        gate=None,
        speeds={},
        report=None,
        seconds={},
    )


def _end_run_now(summary: Summary, plan: Plan, manifest: Manifest, run: RunFacts) -> RunRecord:
    """Set the summary's `seconds`, and return the record. The two share one `gate`, which a promotion updates."""
    finished = datetime.datetime.now(datetime.UTC)
    seconds = {phase: sum((lane["seconds"][phase] for lane in run.timing), 0.0) for phase in PHASES}
    seconds["total"] = (finished - run.started).total_seconds()
    summary["seconds"] = {phase: round(value, 3) for phase, value in seconds.items()}
    return RunRecord(
        **summary,
        started=run.started.isoformat(timespec="microseconds"),
        host=socket.gethostname(),
        flow_run_id=run.flow_run_id,
        generators={name: resolved.fingerprint for name, resolved in plan.models.items()},
        spec=manifest["spec"],
        commits=manifest["commits"],
        finished=finished.isoformat(timespec="microseconds"),
    )
