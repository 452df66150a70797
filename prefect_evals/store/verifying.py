"""Check everything in a store against its digest."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from prefect_evals.errors import InputError
from prefect_evals.store.builds import build_files, has_build
from prefect_evals.store.generations import is_named_for
from prefect_evals.store.store import Store
from prefect_evals.store.versions import REPUBLISH, seal_of

_REGENERATED = "Runs pass over it and generate its rows again. Remove it to end their warnings."
_REBUILT = "A host that needs this build, and has no copy, makes it again."
_RESTORE = "Restore or remove it."


class Finding(NamedTuple):
    path: str
    problem: str | None
    remedy: str


def verify_store(store: Store) -> dict[str, Any]:
    """What was never finished is no damage: no command reads it."""
    findings = (each for check in (_generations, _builds, _versions, _records) for each in check(store))
    checked, damaged = 0, []
    for finding in findings:
        checked += 1
        if finding.problem:
            damaged.append(finding._asdict())
    return {"store": str(store), "checked": checked, "damaged": damaged}


def _generations(store: Store) -> Iterator[Finding]:
    for path in _files_in_folders(store, "generations"):
        yield Finding(path, None if is_named_for(path, store.sha256(path)) else "has changed", _REGENERATED)


def _builds(store: Store) -> Iterator[Finding]:
    for key in store.names_in("builds"):
        if has_build(store, key):
            yield (listing := _parsed(store, f"builds/{key}/build.json", _REBUILT, "files"))
            if not listing.problem:
                yield from (_hashed(store, path, sha256, _REBUILT) for path, sha256 in build_files(store, key).items())


def _versions(store: Store) -> Iterator[Finding]:
    for path in store.sizes_under("versions"):
        folder, _, name = path.rpartition("/")
        if name != "manifest.json":
            continue
        finding = _parsed(store, path, REPUBLISH, "seal")
        if not finding.problem and (manifest := store.read_json(path))["seal"] != seal_of(manifest):
            finding = finding._replace(problem="has changed")
        yield finding
        if not finding.problem:
            for name, sha256 in manifest["files"].items():
                yield _hashed(store, f"{folder}/{name}", sha256, REPUBLISH)


def _records(store: Store) -> Iterator[Finding]:
    for path in _files_in_folders(store, "runs"):
        yield _parsed(store, path, _RESTORE, "version")
    for name in store.names_in("probes"):
        yield _parsed(store, f"probes/{name}", _RESTORE, "acts")


def _files_in_folders(store: Store, top: str) -> Iterator[str]:
    return (path for path in store.sizes_under(top) if path.count("/") == 2 and "/." not in path)


def _hashed(store: Store, path: str, sha256: str, remedy: str) -> Finding:
    if not store.has(path):
        return Finding(path, "is missing", remedy)
    return Finding(path, None if store.sha256(path) == sha256 else "has changed", remedy)


def _parsed(store: Store, path: str, remedy: str, key: str) -> Finding:
    try:
        store.read_json(path)[key]
    except (InputError, KeyError, TypeError):
        return Finding(path, "cannot be read", remedy)
    return Finding(path, None, remedy)
