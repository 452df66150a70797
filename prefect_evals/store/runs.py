"""Run records, one new file a run, and the history that they tell."""

import logging
import shlex
import uuid
from typing import Any

from prefect_evals.errors import InputError, suggest
from prefect_evals.names import is_version
from prefect_evals.store.aliases import aliases_of
from prefect_evals.store.store import Store, slug
from prefect_evals.store.versions import Manifest, read_manifest, version_ids

logger = logging.getLogger(__name__)

RunRecord = dict[str, Any]


def record_run(store: Store, record: RunRecord) -> None:
    moment = "".join(filter(str.isdigit, record["finished"].partition("+")[0]))
    store.write_json(f"runs/{slug(record['name'])}/{moment}-{uuid.uuid4().hex[:8]}.json", record)


def records_in(store: Store, folder: str) -> dict[str, RunRecord]:
    """By their path in the store, newest first."""
    paths = (f"{folder}/{file}" for file in reversed(store.names_in(folder)))
    return {path: store.read_json(path) for path in paths}


def latest_runs(store: Store, name: str, count: int) -> list[RunRecord]:
    """Newest first."""
    folder = f"runs/{slug(name)}"
    return [store.read_json(f"{folder}/{file}") for file in store.names_in(folder)[: -count - 1 : -1]]


def read_runs(store: Store, name: str) -> list[RunRecord]:
    """The runs of a name whose versions exist, newest first."""
    versions = set(version_ids(store, name))
    records = records_in(store, f"runs/{slug(name)}")
    if runs := [run for run in records.values() if run["version"] in versions]:
        return runs
    if records:
        raise InputError(f"The versions of {name!r} have been removed from the store {store}. Run its spec again.")
    others = [
        store.read_json(f"runs/{other}/{file}")["name"]
        for other in store.names_in("runs")
        for file in store.names_in(f"runs/{other}")[:1]
    ]
    hint = suggest(name, others) if others else "If the spec sets `store`, name that with --store."
    raise InputError(f"The store {store} has no version of {name!r}. {hint}")


def history(store: Store, name: str) -> list[dict[str, Any]]:
    """One entry a version, the most recently run first."""
    by_version: dict[str, list[RunRecord]] = {}
    aliases = aliases_of(store, name)
    for run in read_runs(store, name):
        by_version.setdefault(run["version"], []).append(run)
    return [
        {key: runs[0][key] for key in ("version", "finished", "complete", "rows", "metrics")}
        | {"runs": len(runs), "limited": all(run["limit"] is not None for run in runs)}
        | {"verdict": (default_run(runs)["gate"] or {}).get("verdict")}
        | {"aliases": [alias for alias in aliases if aliases[alias] == version]}
        for version, runs in by_version.items()
    ]


def find_version(store: Store, reference: str) -> Manifest:
    """Resolve NAME, NAME@ALIAS or NAME@VERSION, where the start of a version is enough."""
    name, at, wanted = reference.partition("@")
    runs = read_runs(store, name)
    if not is_version(wanted):
        aliases = aliases_of(store, name)
        if wanted not in aliases:
            command = shlex.join(["prefect-evals", "promote", f"{name}@VERSION", wanted])
            hint = suggest(wanted, aliases) if aliases else f"Make it with `{command}`."
            raise InputError(f"No versions match {reference}, and it is no alias. {hint}")
        wanted = aliases[wanted]
    if at:
        matches = [version for version in version_ids(store, name) if wanted and version.startswith(wanted)]
        if len(matches) != 1:
            command = shlex.join(["prefect-evals", "versions", name])
            raise InputError(f"{len(matches) or 'No'} versions match {reference}. `{command}` lists them.")
        return read_manifest(store, name, matches[0])
    run = default_run(runs)
    if not _is_full(run):
        kind = "limited" if run["complete"] else "incomplete"
        logger.warning("%s has no complete run without --limit. This is its latest version, which is %s.", name, kind)
    return read_manifest(store, name, run["version"])


def default_run(runs: list[RunRecord]) -> RunRecord:
    """Of runs that are newest first, the one that a bare name means."""
    return next(filter(_is_full, runs), runs[0])


def _is_full(run: RunRecord) -> bool:
    return bool(run["complete"]) and run["limit"] is None
