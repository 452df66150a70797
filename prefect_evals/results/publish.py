"""End a run: publish its rows as a version, apply the gate, store the report, record the run, and promote."""

import copy
import datetime
import socket
from contextlib import ExitStack
from typing import NamedTuple, cast

from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.results.compare.overall import overall_of
from prefect_evals.results.compare.reader import VersionReader, open_reader
from prefect_evals.results.compare.sides import Side, candidates_in
from prefect_evals.results.compare.suite import suite_in
from prefect_evals.results.costs import accounts_of, as_reused
from prefect_evals.results.draft import Extent, drafted
from prefect_evals.results.gate.budgets import check_budgets
from prefect_evals.results.gate.recoveries import add_recoveries
from prefect_evals.results.gate.rules import GateRules
from prefect_evals.results.gate.verdict import apply_gate
from prefect_evals.results.gate.version_scores import Curtailed, VersionScores
from prefect_evals.results.manifest import keys_used, manifest_of, with_this_runs_spec
from prefect_evals.results.promote import promote_if_passed
from prefect_evals.results.report.stored import store_report
from prefect_evals.results.rescore import Rescoring
from prefect_evals.results.stopping.select import best_in, race_of
from prefect_evals.results.stopping.table import RaceTable, SharesDone
from prefect_evals.results.text.scores import dataset_card
from prefect_evals.results.unchanged import Unchanged, inputs_digest
from prefect_evals.store.documents import Manifest, RequestTotals, RunLabels, RunRecord, Summary
from prefect_evals.store.runs import record_run
from prefect_evals.store.store import Store
from prefect_evals.store.timing import PHASES, LaneTiming
from prefect_evals.store.versions import read_manifest, store_version, summarise, write_request_file


class RunFacts(NamedTuple):
    started: datetime.datetime
    flow_run_id: str | None
    timing: list[LaneTiming]
    labels: RunLabels


class Scored(NamedTuple):
    """What a run has in its database, once that has been scored."""

    rescoring: Rescoring | None
    extent: Extent
    curtailed: Curtailed | None = None
    generated_ahead: int = 0
    """Requests of rows that a stop then left out. The store keeps them."""


class _Version(NamedTuple):
    manifest: Manifest
    is_new: bool
    requests: RequestTotals
    disputed: int
    inputs: str | None


def publish(plan: Plan, rules: GateRules | None, rows: Scored | Unchanged, run: RunFacts) -> Summary:
    """The promotion comes last, so that a run that fails or is killed has either moved no alias or left its record."""
    store = Store(plan.store)
    with ExitStack() as stack:
        reader = stack.enter_context(open_reader(store))
        rescored = curtailed = None
        if isinstance(rows, Unchanged):
            version, costs = _as_it_was(plan, rows), as_reused(rows.record["cost"])
        else:
            costs, timing = accounts_of(plan, run.timing)
            run = run._replace(timing=timing)
            version, curtailed = _publish_version(plan, rows, reader, stack), rows.curtailed
            if rows.rescoring:
                rescored = stack.enter_context(rows.rescoring.scored(reader, version.manifest, rows.extent))
        manifest, summary = version.manifest, _summary(plan, version, run)
        summary["cost"] = costs
        if rules:
            scores = VersionScores(reader, manifest, rules, rescored, plan.limit, curtailed)
            summary["gate"] = apply_gate(scores, check_budgets(plan.spec, costs))
            add_recoveries(summary.get("overall", []), scores)
        try:
            record_so_far = _end_run_now(summary, plan, version, run)
            summary["report"], summary["speeds"] = store_report(reader, manifest, record_so_far)
        finally:  # The verdict is kept even if the report cannot be written.
            record = _end_run_now(summary, plan, version, run)
            record_path = record_run(store, record)
    plan.finish(is_complete=summary["complete"])
    if rules and rules.gate.promote:
        promote_if_passed(store, record, record_path, rules.gate.promote, replaces=rules.replaces)
    return summary


def _publish_version(plan: Plan, rows: Scored, reader: VersionReader, stack: ExitStack) -> _Version:
    """The reader is lent the draft's files, which last as long as the stack."""
    store, draft = reader.store, stack.enter_context(drafted(plan, rows.extent))
    own = manifest_of(plan, draft, rows.extent, keys_used(plan))
    sides = [Side(own, candidate) for candidate in candidates_in(own)]
    draft.lend_to(reader, sides[0])
    if suite := suite_in(own):
        own["overall"] = [overall_of(reader, side, suite) for side in sides]
    if race := race_of(plan):
        own["best"] = best_in(RaceTable(reader, own, rows.extent, SharesDone(plan)), race)
    with open_run_db(plan.run_db) as run_db:
        completed = run_db.completed_requests(has_removed_rows=bool(rows.extent))
        request_file = write_request_file(completed, plan.run_db.parent)
        counts, disputed = run_db.request_counts(), run_db.count_disputed()
    is_new = store_version(store, own, dataset_card(own), draft.row_files, request_file)
    # An earlier run may have stored this version. The files are then that run's, and the rest is this one's.
    manifest: Manifest = {**read_manifest(store, own["name"], own["version"]), **own}
    draft.lend_to(reader, Side(manifest, ""))
    # A scorer can fail a row too.
    failed = sum(pair["failed"] for pair in manifest["rows"])
    requests = RequestTotals(
        generated=counts["generated"] + rows.generated_ahead, reused=counts["reused"], failed=failed
    )
    return _Version(manifest, is_new, requests, disputed, None if failed or counts["failed"] else inputs_digest(plan))


def _as_it_was(plan: Plan, unchanged: Unchanged) -> _Version:
    manifest, record = unchanged
    reused = record["requests"]["generated"] + record["requests"]["reused"]
    requests = RequestTotals(generated=0, reused=reused, failed=0)
    return _Version(with_this_runs_spec(plan, manifest), False, requests, record["disputed"], record["inputs"])


def _summary(plan: Plan, version: _Version, run: RunFacts) -> Summary:
    """With no gate, report or duration yet."""
    summary = Summary(
        **summarise(Store(plan.store), version.manifest),
        new_version=version.is_new,
        requests=version.requests,
        disputed=version.disputed,
        limit=plan.limit,
        timing=run.timing,
        gate=None,
        speeds={},
        report=None,
        seconds={},
    )
    if "overall" in version.manifest:
        summary["overall"] = copy.deepcopy(version.manifest["overall"])
    return summary


def _end_run_now(summary: Summary, plan: Plan, version: _Version, run: RunFacts) -> RunRecord:
    """Set the summary's `seconds`, and return the record. The two share one `gate`, which a promotion updates."""
    finished = datetime.datetime.now(datetime.UTC)
    seconds = {phase: sum((lane["seconds"][phase] for lane in run.timing), 0.0) for phase in PHASES}
    seconds["total"] = (finished - run.started).total_seconds()
    summary["seconds"] = {phase: round(value, 3) for phase, value in seconds.items()}
    record = RunRecord(
        **summary,
        started=run.started.isoformat(timespec="microseconds"),
        host=socket.gethostname(),
        flow_run_id=run.flow_run_id,
        generators={name: resolved.fingerprint for name, resolved in plan.models.items()},
        spec=version.manifest["spec"],
        commits=version.manifest["commits"],
        finished=finished.isoformat(timespec="microseconds"),
    )
    if version.inputs:
        record["inputs"] = version.inputs
    return cast(RunRecord, {**record, **run.labels})
