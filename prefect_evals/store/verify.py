"""Check everything in a store against its digest, and follow what refers to what."""

import functools
import itertools
import posixpath
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from prefect_evals.errors import InputError
from prefect_evals.store.builds import build_files, has_build
from prefect_evals.store.generations import batches_of, is_named_for, read_contents
from prefect_evals.store.runs import RunRecord
from prefect_evals.store.store import Store, slug
from prefect_evals.store.versions import (
    REPUBLISH,
    REQUEST_FILE,
    Manifest,
    has_version,
    read_requests,
    seal_of,
    version_folder,
)

_REGENERATED = "A run that needs it generates its answers again, and removes it."
_ASKED_AGAIN = "The version is whole. Restore the batches, or its spec's next run generates them again."
_PROMOTE = "Run that version's spec again, or promote another."
_REBUILT = "A host that needs this build, and has no copy, makes it again."
_STRAY = "Remove it, since other programs would read it as rows."
_RESTORE = "Restore or remove it."
_UNREADABLE = "cannot be read"


class Finding(NamedTuple):
    path: str
    problem: str | None
    remedy: str


def verify_store(store: Store) -> dict[str, Any]:
    """What was never finished is no damage: no command reads it."""
    findings = (each for check in (_generations, _builds, _versions, _runs, _aliases, _probes) for each in check(store))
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
    @functools.lru_cache(maxsize=8)
    def stored_keys(generator: str) -> pa.Array:
        batches = filter(None, (read_contents(store, path) for path in batches_of(store, generator)))
        return pa.chunked_array([batch.keys for batch in batches], pa.string()).combine_chunks()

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
            for name in store.names_in(f"{folder}/rows"):
                if f"rows/{name}" not in manifest["files"]:
                    yield Finding(f"{folder}/rows/{name}", "is no part of its version", _STRAY)
            if manifest.get("lists_requests"):
                yield from _answers_of(store, folder, manifest, stored_keys)


def _answers_of(store: Store, folder: str, manifest: Manifest, stored: Callable[[str], pa.Array]) -> Iterator[Finding]:
    requests = read_requests(store, folder)
    yield Finding(f"{folder}/{REQUEST_FILE}", "is missing or damaged" if requests is None else None, REPUBLISH)
    for generator in () if requests is None else manifest["uses"]["generators"]:
        assert requests is not None
        keys = requests["key"].filter(pc.equal(requests["generator"], generator))
        if len(keys) and (lost := pc.sum(pc.invert(pc.is_in(keys, stored(generator)))).as_py()):
            yield _lost_answers(generator, f"{lost} of the answers", manifest)


def _lost_answers(generator: str, which: str, user: Manifest | RunRecord) -> Finding:
    return Finding(
        f"generations/{generator}", f"lacks {which} that {user['name']}@{user['version']} uses", _ASKED_AGAIN
    )


def _runs(store: Store) -> Iterator[Finding]:
    followed = set()
    for path in _files_in_folders(store, "runs"):
        record = _json_with(store, path, "version")
        yield Finding(path, _UNREADABLE if record is None else None, _RESTORE)
        if record and (record["name"], record["version"]) not in followed:
            followed.add((record["name"], record["version"]))
            yield from _version_of(store, record)


def _version_of(store: Store, record: RunRecord) -> Iterator[Finding]:
    path = f"{version_folder(record['name'], record['version'])}/manifest.json"
    if not store.has(path):
        yield Finding(path, "is missing, though a run published it", REPUBLISH)
    elif (manifest := _json_with(store, path, "uses")) and not manifest.get("lists_requests"):
        # Of such a version, it is only known whose answers it uses.
        answered = {counts["candidate"] for counts in record["rows"] if counts["failed"] < counts["expected"]}
        for generator in {key for name, key in record.get("generators", {}).items() if name in answered}:
            if generator in manifest["uses"]["generators"] and not batches_of(store, generator):
                yield _lost_answers(generator, "all the answers", record)


def _aliases(store: Store) -> Iterator[Finding]:
    paths = [path for path in store.sizes_under("aliases") if "/." not in path]
    for _, files in itertools.groupby(paths, posixpath.dirname):
        *earlier, current = files
        yield from (_parsed(store, path, _RESTORE, "version") for path in earlier)
        yield _current_promotion(store, current)


def _current_promotion(store: Store, path: str) -> Finding:
    if not (promotion := _json_with(store, path, "version")):
        return Finding(path, _UNREADABLE, _RESTORE)
    name, version = promotion["name"], promotion["version"]
    if not has_version(store, name, version):
        return Finding(path, f"names {name}@{version}, which is missing", _PROMOTE)
    records = (_json_with(store, each, "version") for each in reversed(list(store.sizes_under(f"runs/{slug(name)}"))))
    has_record = any(record and record["version"] == version for record in records)
    return Finding(path, None if has_record else f"names {name}@{version}, which has no run's record", _PROMOTE)


def _probes(store: Store) -> Iterator[Finding]:
    return (_parsed(store, f"probes/{name}", _RESTORE, "acts") for name in store.names_in("probes"))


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
