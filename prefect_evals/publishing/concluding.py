"""What follows a version's publication: the gate, a promotion, and the report."""

import logging
from typing import Any

from prefect_evals.comparing.gate import apply_gate
from prefect_evals.comparing.rules import Rules
from prefect_evals.comparing.samples import open_reader
from prefect_evals.errors import InputError
from prefect_evals.jsontext import digest
from prefect_evals.reporting.content import HISTORY_RUNS, gather, speeds_of
from prefect_evals.reporting.page import as_html
from prefect_evals.store.aliases import aliases_of, record_promotion
from prefect_evals.store.runs import RunRecord, latest_runs
from prefect_evals.store.store import Store, slug
from prefect_evals.store.versions import Manifest

logger = logging.getLogger(__name__)


def conclude(
    store: Store, manifest: Manifest, rules: Rules | None, limit: int | None, run: RunRecord
) -> dict[str, Any]:
    """Return the summary's `gate`, `speeds` and `report`. `run` holds this run's `timing` and `generators`."""
    with open_reader(store) as reader:
        gate = apply_gate(reader, rules, manifest, limit) if rules else None
        if rules and gate and gate["verdict"] == "pass" and limit is None:
            _promote(store, manifest, rules, gate)
        run = run | manifest | {"gate": gate, "limit": limit}
        path = f"reports/{slug(manifest['name'])}/{manifest['version']}/{digest(gate, limit)[:12]}.html"
        conclusion = {"gate": gate, "speeds": speeds_of(run, [run]), "report": None}
        try:
            runs = [run, *latest_runs(store, manifest["name"], HISTORY_RUNS)]
            if not _is_as_last_time(store, path, runs):
                with store.writing(path) as scratch:
                    scratch.write_text(as_html(reader, gather(reader, manifest, runs)), encoding="utf-8")
        except InputError as error:  # Damage elsewhere in the store must not cost this run its record.
            logger.warning("There is no report: %s", error)
            return conclusion
    return conclusion | {"speeds": speeds_of(run, runs), "report": store.shown(path)}


def _is_as_last_time(store: Store, path: str, runs: list[RunRecord]) -> bool:
    """The run before this one left the same report, and this one has no speed to add to it."""
    has_same_report = bool(runs[1:]) and runs[1].get("report") == store.shown(path)
    return has_same_report and not runs[0]["timing"] and store.has(path)


def _promote(store: Store, manifest: Manifest, rules: Rules, gate: dict[str, Any]) -> None:
    if not (alias := rules.gate.promote):
        return
    name, version = manifest["name"], manifest["version"]
    if aliases_of(store, name).get(alias) in (rules.replaces, version):
        record_promotion(store, name, version, alias, {"by": "gate", "verdict": "pass"})
        gate["promoted"] = alias
    else:
        gate["reason"] += f" It was not promoted, since {alias} moved during the run. Run it again."
