"""Send a version to a tracker. A tracker that is down costs a warning, and never a run."""

import logging
import shlex
from collections.abc import Sequence

from prefect_evals.errors import InputError
from prefect_evals.results.trackers.base import Exporter
from prefect_evals.results.trackers.runs import tracked_runs
from prefect_evals.spec.export import Export
from prefect_evals.store.documents import Manifest, RunRecord, Summary
from prefect_evals.store.gate_results import checks_in
from prefect_evals.store.runs import latest_runs
from prefect_evals.store.store import Store
from prefect_evals.store.versions import read_manifest
from prefect_evals.utils.escapes import visible_line
from prefect_evals.utils.paths import redact
from prefect_evals.utils.processes import turn_off_usage_reports

logger = logging.getLogger(__name__)

_LONGEST_CAUSE = 300
_RUNS_SEARCHED = 30


def send_run(store: Store, summary: Summary, exports: Sequence[Export]) -> None:
    """Of a run that has just ended, whose verdict may not be the one that its version goes by."""
    try:
        manifest = read_manifest(store, summary["name"], summary["version"])
        runs = latest_runs(store, summary["name"], _RUNS_SEARCHED)
    except (InputError, OSError) as error:  # A run that has promoted must not fail.
        logger.warning("Could not export: %s", redact(str(error)))
        return
    own = (run for run in runs if (run["version"], run["seconds"]) == (summary["version"], summary["seconds"]))
    run = next(own, None)
    for export in exports:
        send_version(store, manifest, run, export)


def send_version(store: Store, manifest: Manifest, run: RunRecord | None, export: Export) -> bool:
    """Return whether the tracker took it."""
    version = f"{manifest['name']}@{manifest['version']}"
    try:
        runs = {tracked.candidate: tracked for tracked in tracked_runs(store, manifest, run)}
        exporter = _exporter_of(export)
        changed = sum(exporter.send(tracked) for tracked in runs.values())
        logger.info("Exported %s to %s: %d of its %d runs were new or changed.", version, export.to, changed, len(runs))
        if export.alias and (candidate := _candidate_for_alias(manifest, run, export.alias)):
            exporter.move_alias(runs[candidate])
            logger.info("%s is %s:%s.", export.alias, version, candidate)
    except Exception as error:  # Each library raises its own.
        cause = visible_line(redact(" ".join(str(error).split()) or type(error).__name__)[:_LONGEST_CAUSE])
        flags = ["--to", export.to, *(["--rows"] if export.rows else [])]
        flags += ["--alias", export.alias] if export.alias else []
        command = shlex.join(["prefect-evals", "export", version, *flags, "--store", str(store)])
        logger.warning("Could not export to %s (%s). To try again: %s", export.to, cause, command)
        return False
    return True


def _exporter_of(export: Export) -> Exporter:
    turn_off_usage_reports()
    if export.tracker == "mlflow":
        from prefect_evals.results.trackers.mlflow import MlflowExporter

        return MlflowExporter(export)
    from prefect_evals.results.trackers.wandb import WandbExporter

    return WandbExporter(export)


def _candidate_for_alias(manifest: Manifest, run: RunRecord | None, alias: str) -> str | None:
    """The one that passed, on the terms on which a gate would promote."""
    gate = run and run["gate"]
    if not (run and gate and gate["verdict"] == "pass"):
        logger.info("%s stays where it is, since no gate has passed.", alias)
        return None
    passed = list(dict.fromkeys(check["candidate"] for check in checks_in(gate)))
    winner = manifest["best"]["candidate"] if "best" in manifest else None
    if not manifest["complete"] or run["limit"] is not None or "stopped" in manifest:
        reason = "the run was limited, incomplete or stopped early"
    elif run["spec"].get("gate", {}).get("promote") and not gate["promoted"]:
        reason = "the run did not promote its version"
    elif winner in passed:
        return winner
    elif len(passed) > 1:
        reason = f"{len(passed)} candidates passed. List one in the gate's `candidates`"
    else:
        return passed[0]
    logger.warning("%s stays where it is, since %s.", alias, reason)
    return None
