"""`promote`, and the history that it leaves."""

import logging
from typing import Any

from prefect_evals.errors import InputError
from prefect_evals.store.aliases import Promotion, aliases_of, move_alias, promotions
from prefect_evals.store.runs import find_version, read_runs
from prefect_evals.store.store import Store
from prefect_evals.store.versions import require_whole
from prefect_evals.utils.references import require_alias

logger = logging.getLogger(__name__)


def promote_version(store: Store, reference: str, alias: str, *, force: bool = False) -> Promotion:
    try:
        require_alias(alias)
    except ValueError as error:
        raise InputError(f"Cannot promote to {alias!r}: {error}.") from None
    manifest = find_version(store, reference, passes_over_damage=False)
    require_whole(store, manifest)
    name, version = manifest["name"], manifest["version"]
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
    facts = {"by": "hand", "verdict": verdict}
    while not (done := move_alias(store, name, version, alias, facts, expected=aliases_of(store, name).get(alias))):
        logger.info("Another promotion to %s came first, and this one replaces it.", alias)
    return done


def alias_history(store: Store, name: str) -> list[dict[str, Any]]:
    read_runs(store, name)  # Refuses a name that the store does not have.
    return [
        promotion | {"current": index == 0}
        for alias in aliases_of(store, name)
        for index, promotion in enumerate(promotions(store, name, alias))
    ]
