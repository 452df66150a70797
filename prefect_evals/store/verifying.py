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
_UNREADABLE = "cannot be read"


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
        if (manifest := _json_with(store, path, "seal")) is None:
            yield Finding(path, _UNREADABLE, REPUBLISH)
        elif manifest["seal"] != seal_of(manifest):
            yield Finding(path, "has changed", REPUBLISH)
        else:
            yield Finding(path, None, REPUBLISH)
            for name, sha256 in manifest["files"].items():
                yield _hashed(store, f"{folder}/{name}", sha256, REPUBLISH)


def _records(store: Store) -> Iterator[Finding]:
    for path in _files_in_folders(store, "runs"):
        yield _parsed(store, path, _RESTORE, "version")
    for path in store.sizes_under("aliases"):
        if "/." not in path:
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
    return Finding(path, _UNREADABLE if _json_with(store, path, key) is None else None, remedy)


def _json_with(store: Store, path: str, key: str) -> dict[str, Any] | None:
    try:
        content = store.read_json(path)
    except InputError:
        return None
    return content if isinstance(content, dict) and key in content else None
