"""Run records, one new file a run, and the history that they tell."""

import logging
import shlex
import uuid

from prefect_evals.errors import InputError, suggest
from prefect_evals.store.aliases import aliases_of
from prefect_evals.store.documents import Manifest, RunRecord
from prefect_evals.store.store import Store, slug
from prefect_evals.store.versions import (
    REPUBLISH,
    has_version,
    read_manifest,
    version_ids,
)
from prefect_evals.utils.references import Reference, is_version

logger = logging.getLogger(__name__)


def record_run(store: Store, record: RunRecord) -> str:
    """Return its path in the store."""
    moment = "".join(filter(str.isdigit, record["finished"].partition("+")[0]))
    path = f"runs/{slug(record['name'])}/{moment}-{uuid.uuid4().hex[:8]}.json"
    store.write_json(path, record)
    return path


def _newest_first(store: Store, folder: str) -> list[str]:
    return [f"{folder}/{file}" for file in reversed(store.names_in(folder))]


def records_in(store: Store, folder: str) -> dict[str, RunRecord]:
    """By their path in the store, newest first."""
    paths = _newest_first(store, folder)
    return dict(zip(paths, store.read_jsons(paths), strict=True))


def latest_runs(store: Store, name: str, count: int) -> list[RunRecord]:
    """Newest first."""
    return store.read_jsons(_newest_first(store, f"runs/{slug(name)}")[:count])


def read_runs(store: Store, name: str) -> list[RunRecord]:
    """The runs of a name whose versions exist, newest first."""
    versions = version_ids(store, name)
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


def has_runs(store: Store, name: str) -> bool:
    return bool(store.names_in(f"runs/{slug(name)}"))


def parse_reference(store: Store, text: str) -> Reference:
    return Reference.parse(text, is_name=lambda name: has_runs(store, name))


def find_version(store: Store, reference: str, *, passes_over_damage: bool = True) -> Manifest:
    """Resolve NAME, NAME@ALIAS or NAME@VERSION, where the start of a version is enough. No whole history is read."""
    name, wanted, _ = Reference.parse(reference)
    if wanted is None:
        return read_manifest(store, name, _default_version(store, name, passes_over_damage))
    aliases = {} if is_version(wanted) else aliases_of(store, name)
    if wanted in aliases:
        return read_manifest(store, name, aliases[wanted])
    alike = [version for version in store.names_in(f"versions/{slug(name)}") if wanted and version.startswith(wanted)]
    matches = [version for version in alike if has_version(store, name, version)]
    if len(matches) == 1:
        return read_manifest(store, name, matches[0])
    if len(alike) == 1:  # Its manifest is missing, which this explains.
        return read_manifest(store, name, alike[0])
    read_runs(store, name)  # Refuses a name that the store does not have.
    if not is_version(wanted):
        command = shlex.join(["prefect-evals", "promote", f"{name}@VERSION", wanted])
        hint = suggest(wanted, aliases) if aliases else f"Make it with `{command}`."
        raise InputError(f"No versions match {reference}, and it is no alias. {hint}")
    command = shlex.join(["prefect-evals", "versions", name])
    raise InputError(f"{len(matches) or 'No'} versions match {reference}. `{command}` lists them.")


def run_of(store: Store, manifest: Manifest) -> RunRecord | None:
    """The run whose verdict is a version's. One that was killed before its end has left a version with no record."""
    own = []
    for run in map(store.read_json, _newest_first(store, f"runs/{slug(manifest['name'])}")):
        if run["version"] == manifest["version"]:
            own.append(run)
            if is_full(run):
                break
    return default_run(own) if own else None


def _default_version(store: Store, name: str, passes_over_damage: bool) -> str:
    damaged = set()
    for run in filter(is_full, map(store.read_json, _newest_first(store, f"runs/{slug(name)}"))):
        if not passes_over_damage or has_version(store, name, run["version"]):
            return run["version"]
        if run["version"] not in damaged:
            damaged.add(run["version"])
            logger.warning(
                "Passed over %s@%s, which is newer but has lost its manifest. %s", name, run["version"], REPUBLISH
            )
    runs = read_runs(store, name)
    run = next((run for run in runs if "stopped" not in run), None)
    if not run:
        raise InputError(
            f"{name} has only versions that stopped early, which a bare name never means. Name one, as in "
            f"{name}@{runs[0]['version']}, or run its spec without `early_stop` and `select`."
        )
    kind = "limited" if run["complete"] else "incomplete"
    logger.warning("%s has no complete run without --limit. This is its latest version, which is %s.", name, kind)
    return run["version"]


def default_run(runs: list[RunRecord]) -> RunRecord:
    """Of runs that are newest first, the one that a bare name means."""
    return next(filter(is_full, runs), None) or next((run for run in runs if "stopped" not in run), runs[0])


def is_full(run: RunRecord) -> bool:
    return run["complete"] and run["limit"] is None and "stopped" not in run
