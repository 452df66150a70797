"""End a run: publish its rows as a version, apply the gate, leave the report and the record, and promote."""

import datetime
import hashlib
import json
import socket
from typing import Any

from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.results.compare.gate import apply_gate
from prefect_evals.results.compare.gate_checks import GateRules
from prefect_evals.results.compare.reader import open_reader
from prefect_evals.results.manifest import manifest_of
from prefect_evals.results.promote_on_pass import promote_if_passed
from prefect_evals.results.report.stored import store_report
from prefect_evals.results.rescore import Rescoring
from prefect_evals.results.score import CandidateScorer
from prefect_evals.results.text.scores import dataset_card
from prefect_evals.scoring.row import Row
from prefect_evals.store.runs import record_run
from prefect_evals.store.store import Store
from prefect_evals.store.timing import PHASES, LaneTiming
from prefect_evals.store.versions import (
    Manifest,
    read_manifest,
    row_schema,
    store_version,
    summarise,
    write_request_file,
    write_row_files,
)

Summary = dict[str, Any]


def publish(
    plan: Plan,
    rules: GateRules | None,
    rescoring: Rescoring | None,
    started: datetime.datetime,
    timing: list[LaneTiming],
    flow_run_id: str | None,
) -> Summary:
    """The promotion comes last, so that a run that fails or is killed has either moved no alias or left its record."""
    store = Store(plan.store)
    with open_reader(store) as reader:
        manifest, summary = _publish_version(store, plan)
        rescored = rescoring.finish(reader, manifest) if rescoring else None
        gate = apply_gate(reader, rules, manifest, plan.limit, rescored) if rules else None
        summary |= {"limit": plan.limit, "timing": timing, "gate": gate, "speeds": {}, "report": None}
        circumstances = {
            "started": started.isoformat(timespec="microseconds"),
            "host": socket.gethostname(),
            "flow_run_id": flow_run_id,
            "generators": {name: generator.fingerprint for name, generator in plan.models.items()},
            **{key: manifest[key] for key in ("spec", "commits")},
        }
        try:
            summary |= store_report(reader, manifest, summary | circumstances)._asdict()
        finally:  # The verdict is kept even if the report cannot be written.
            finished = datetime.datetime.now(datetime.UTC)
            seconds = {phase: sum((lane["seconds"][phase] for lane in timing), 0.0) for phase in PHASES}
            seconds["total"] = (finished - started).total_seconds()
            summary["seconds"] = {phase: round(value, 3) for phase, value in seconds.items()}
            record = summary | circumstances | {"finished": finished.isoformat(timespec="microseconds")}
            record_path = record_run(store, record)
    plan.finish(is_complete=summary["complete"])
    if rules:
        promote_if_passed(store, rules, record, record_path)
    return summary


def _publish_version(store: Store, plan: Plan) -> tuple[Manifest, Summary]:
    candidate_scorers = [CandidateScorer(plan, *pair) for pair in plan.spec.pairs()]
    metrics = dict.fromkeys(scorer.metric_name for loaded in plan.benchmarks.values() for scorer in loaded.scorers)
    rows_hash = hashlib.sha256()

    def hashed(row: Row) -> Row:
        # Nulls stay out, so that a new column changes no version's id.
        rows_hash.update(
            json.dumps(
                {column: value for column, value in row.to_record().items() if value is not None}, sort_keys=True
            ).encode()
        )
        return row

    with open_run_db(plan.run_db) as run_db:
        rows = (hashed(row) for candidate_scorer in candidate_scorers for row in candidate_scorer.rows(run_db))
        row_files = write_row_files(rows, row_schema(list(metrics)), plan.run_db.parent)
        request_file = write_request_file(run_db.completed_requests(), plan.run_db.parent)
        counts, disputed = run_db.request_counts(), run_db.count_disputed()
    manifest = manifest_of(plan, candidate_scorers, rows_hash.hexdigest())
    is_new = store_version(store, manifest, dataset_card(manifest), row_files, request_file)
    manifest = read_manifest(store, manifest["name"], manifest["version"]) | manifest
    # A scorer can fail a row too.
    failed = sum(pair["failed"] for pair in manifest["rows"])
    requests = {"generated": counts["generated"], "reused": counts["reused"], "failed": failed}
    return manifest, summarise(store, manifest) | {"new_version": is_new, "requests": requests, "disputed": disputed}
