"""The last step of a run: move the gate's alias to a version that has passed, and that has its record."""

import logging

from prefect_evals.results.compare.gate_checks import GateRules
from prefect_evals.store.aliases import aliases_of, move_alias
from prefect_evals.store.runs import RunRecord
from prefect_evals.store.store import Store

logger = logging.getLogger(__name__)


def promote_if_passed(store: Store, rules: GateRules, record: RunRecord, record_path: str) -> None:
    """The record's `gate` then says what came of it."""
    gate, alias = record["gate"], rules.gate.promote
    if not alias or gate["verdict"] != "pass" or record["limit"] is not None:
        return
    name, facts = record["name"], {"by": "gate", "verdict": "pass"}
    if move_alias(store, name, record["version"], alias, facts, expected=rules.replaces):
        gate["promoted"] = alias
    else:
        winner = f"{name}@{aliases_of(store, name).get(alias)}"
        gate["reason"] += f" It lost the promotion, since {alias} moved during the run, to {winner}. Run it again."
    try:
        store.write_json(record_path, record)
    except OSError as error:  # A run that has promoted must not fail.
        logger.warning("The run's record does not say what came of its promotion: %s", error)
