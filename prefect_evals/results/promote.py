"""Move an alias, by hand or when a gate passes, and list its history."""

import logging

from prefect_evals.errors import InputError
from prefect_evals.store.aliases import Promotion, PromotionRecord, aliases_of, move_alias, promotions
from prefect_evals.store.documents import RunRecord
from prefect_evals.store.runs import find_version, read_runs
from prefect_evals.store.store import Store
from prefect_evals.store.versions import RUN_IN_FULL, require_whole
from prefect_evals.utils.references import require_alias

logger = logging.getLogger(__name__)


class ListedPromotion(PromotionRecord):
    current: bool


def promote_if_passed(store: Store, record: RunRecord, record_path: str, alias: str, replaces: str | None) -> None:
    """The last step of a run. The record's `gate` then says what came of it."""
    gate, name = record["gate"], record["name"]
    if not gate or gate["verdict"] != "pass" or record["limit"] is not None or "stopped" in record:
        return
    if move_alias(store, name, record["version"], alias, by="gate", verdict="pass", expected=replaces):
        gate["promoted"] = alias
    else:
        winner = f"{name}@{aliases_of(store, name).get(alias)}"
        gate["reason"] += f" It lost the promotion, since {alias} moved during the run, to {winner}. Run it again."
    try:
        store.write_json(record_path, record)
    except OSError as error:  # A run that has promoted must not fail.
        logger.warning("The run's record does not say what came of its promotion: %s", error)


def promote_version(store: Store, reference: str, alias: str, *, force: bool = False) -> Promotion:
    try:
        require_alias(alias)
    except ValueError as error:
        raise InputError(f"Cannot promote to {alias!r}: {error}.") from None
    manifest = find_version(store, reference, passes_over_damage=False)
    require_whole(store, manifest)
    name, version = manifest["name"], manifest["version"]
    if "stopped" in manifest:
        raise InputError(
            f"{name}@{version} stopped early, so it cannot be promoted. {RUN_IN_FULL}, and promote that version."
        )
    runs = [run for run in read_runs(store, name) if run["version"] == version]
    if not runs:
        raise InputError(f"{name}@{version} has no run's record, since its run did not end. Run its spec again.")
    full = [run for run in runs if run["limit"] is None]
    if not force and not (manifest["complete"] and full):
        kind = "has only run under --limit" if manifest["complete"] else "is incomplete"
        raise InputError(f"{name}@{version} {kind}, so it would be a poor baseline. Run it in full, or add --force.")
    verdict = next((run["gate"]["verdict"] for run in full or runs if run["gate"]), None)
    if verdict not in (None, "pass"):
        logger.warning("The gate's last verdict on %s@%s was %s.", name, version, verdict)
    while True:
        current = aliases_of(store, name).get(alias)
        if promotion := move_alias(store, name, version, alias, by="hand", verdict=verdict, expected=current):
            return promotion
        logger.info("Another promotion to %s came first, and this one replaces it.", alias)


def alias_history(store: Store, name: str) -> list[ListedPromotion]:
    read_runs(store, name)  # Refuses a name that the store does not have.
    return [
        ListedPromotion(**promotion, current=index == 0)
        for alias in aliases_of(store, name)
        for index, promotion in enumerate(promotions(store, name, alias))
    ]
