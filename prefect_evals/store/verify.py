"""Check everything in a store against its digest, and follow what refers to what."""

import contextlib
import functools
import itertools
import posixpath
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from prefect_evals.errors import DamagedVersion, InputError
from prefect_evals.media.references import FOLDER as MEDIA
from prefect_evals.media.references import REFERENCE, sha256_in
from prefect_evals.store.aliases import Promotion
from prefect_evals.store.builds import build_files, has_build
from prefect_evals.store.documents import Manifest, RunRecord, VersionResults
from prefect_evals.store.generations import batches_of, is_named_for, read_contents
from prefect_evals.store.media import media_used
from prefect_evals.store.store import Store, slug
from prefect_evals.store.versions import REPUBLISH, REQUEST_FILE, has_version, read_requests, seal_of, version_folder

_REGENERATED = "A run that needs it generates its answers again, and removes it."
_ASKED_AGAIN = "The version is whole. Restore the batches, or its spec's next run generates them again."
_PROMOTE = "Run that version's spec again, or promote another."
_REBUILT = "A host that needs this build, and has no copy, makes it again."
_STORED_AGAIN = "Remove it. A run that uses it then stores it again."
_STRAY = "Remove it, since other programs would read it as rows."
_RESTORE = "Restore or remove it."
_UNREADABLE = "cannot be read"


class _FileCheck(NamedTuple):
    path: str
    problem: str | None
    remedy: str


class Damage(TypedDict):
    path: str
    problem: str
    remedy: str


class VerifyReport(TypedDict):
    store: str
    checked: int
    damaged: list[Damage]


def verify_store(store: Store) -> VerifyReport:
    """What was never finished is no damage: no command reads it."""
    report = VerifyReport(store=str(store), checked=0, damaged=[])
    for check in (_generations, _builds, _images, _versions, _runs, _aliases, _adapter_checks):
        for path, problem, remedy in check(store):
            report["checked"] += 1
            if problem:
                report["damaged"].append(Damage(path=path, problem=problem, remedy=remedy))
    return report


def _generations(store: Store) -> Iterator[_FileCheck]:
    for path in _files_in_folders(store, "generations"):
        yield _FileCheck(path, None if is_named_for(path, store.sha256(path)) else "has changed", _REGENERATED)


def _builds(store: Store) -> Iterator[_FileCheck]:
    for key in store.names_in("builds"):
        if has_build(store, key):
            listing = _parsed(store, f"builds/{key}/build.json", _REBUILT, "files")
            yield listing
            if not listing.problem:
                yield from (_hashed(store, path, sha256, _REBUILT) for path, sha256 in build_files(store, key).items())


def _images(store: Store) -> Iterator[_FileCheck]:
    for path in filter(REFERENCE.fullmatch, store.sizes_under(MEDIA)):
        yield _FileCheck(path, None if store.sha256(path) == sha256_in(path) else "has changed", _STORED_AGAIN)


def _images_of(store: Store, manifest: Manifest) -> Iterator[_FileCheck]:
    stored = set(store.names_in(MEDIA))
    # Damage to its rows has been reported.
    with contextlib.suppress(DamagedVersion):
        for path in media_used(store, manifest):
            if posixpath.basename(path) not in stored:
                yield _FileCheck(
                    path, f"is missing, though {manifest['name']}@{manifest['version']} uses it", REPUBLISH
                )


def _versions(store: Store) -> Iterator[_FileCheck]:
    @functools.lru_cache(maxsize=8)
    def stored_keys(fingerprint: str) -> pa.Array:
        batches = filter(None, (read_contents(store, path) for path in batches_of(store, fingerprint)))
        return pa.chunked_array([batch.keys for batch in batches], pa.string()).combine_chunks()

    for path in store.sizes_under("versions"):
        folder, _, name = path.rpartition("/")
        if name != "manifest.json":
            continue
        manifest: Manifest | None = _json_with(store, path, "seal")
        if manifest is None:
            yield _FileCheck(path, _UNREADABLE, REPUBLISH)
        elif manifest["seal"] != seal_of(manifest):
            yield _FileCheck(path, "has changed", REPUBLISH)
        else:
            yield _FileCheck(path, None, REPUBLISH)
            for name, sha256 in manifest["files"].items():
                yield _hashed(store, f"{folder}/{name}", sha256, REPUBLISH)
            for name in store.names_in(f"{folder}/rows"):
                if f"rows/{name}" not in manifest["files"]:
                    yield _FileCheck(f"{folder}/rows/{name}", "is no part of its version", _STRAY)
            if manifest.get("has_media"):
                yield from _images_of(store, manifest)
            if manifest.get("lists_requests"):
                yield from _answers_of(store, folder, manifest, stored_keys)


def _answers_of(
    store: Store, folder: str, manifest: Manifest, stored: Callable[[str], pa.Array]
) -> Iterator[_FileCheck]:
    requests = read_requests(store, folder)
    yield _FileCheck(f"{folder}/{REQUEST_FILE}", "is missing or damaged" if requests is None else None, REPUBLISH)
    if requests is None:
        return
    for fingerprint in manifest["uses"]["generators"]:
        keys = requests["key"].filter(pc.equal(requests["generator"], fingerprint))
        lost = len(keys) and pc.sum(pc.invert(pc.is_in(keys, stored(fingerprint)))).as_py()
        if lost:
            yield _lost_answers(fingerprint, f"{lost} of the answers", manifest)


def _lost_answers(fingerprint: str, which: str, user: VersionResults) -> _FileCheck:
    return _FileCheck(
        f"generations/{fingerprint}", f"lacks {which} that {user['name']}@{user['version']} uses", _ASKED_AGAIN
    )


def _runs(store: Store) -> Iterator[_FileCheck]:
    followed = set()
    for path in _files_in_folders(store, "runs"):
        record: RunRecord | None = _json_with(store, path, "version")
        yield _FileCheck(path, _UNREADABLE if record is None else None, _RESTORE)
        if record and (record["name"], record["version"]) not in followed:
            followed.add((record["name"], record["version"]))
            yield from _version_of(store, record)


def _version_of(store: Store, record: RunRecord) -> Iterator[_FileCheck]:
    path = f"{version_folder(record['name'], record['version'])}/manifest.json"
    if not store.has(path):
        yield _FileCheck(path, "is missing, though a run published it", REPUBLISH)
        return
    manifest: Manifest | None = _json_with(store, path, "uses")
    if manifest and not manifest.get("lists_requests"):
        # Of such a version, it is only known whose answers it uses.
        answered = {counts["candidate"] for counts in record["rows"] if counts["failed"] < counts["expected"]}
        for fingerprint in {key for name, key in record.get("generators", {}).items() if name in answered}:
            if fingerprint in manifest["uses"]["generators"] and not batches_of(store, fingerprint):
                yield _lost_answers(fingerprint, "all the answers", record)


def _aliases(store: Store) -> Iterator[_FileCheck]:
    paths = [path for path in store.sizes_under("aliases") if "/." not in path]
    for _, files in itertools.groupby(paths, posixpath.dirname):
        *earlier, current = files
        yield from (_parsed(store, path, _RESTORE, "version") for path in earlier)
        yield _current_promotion(store, current)


def _current_promotion(store: Store, path: str) -> _FileCheck:
    promotion: Promotion | None = _json_with(store, path, "version")
    if not promotion:
        return _FileCheck(path, _UNREADABLE, _RESTORE)
    name, version = promotion["name"], promotion["version"]
    if not has_version(store, name, version):
        return _FileCheck(path, f"names {name}@{version}, which is missing", _PROMOTE)
    records = (_json_with(store, file, "version") for file in reversed(store.sizes_under(f"runs/{slug(name)}")))
    has_record = any(record and record["version"] == version for record in records)
    return _FileCheck(path, None if has_record else f"names {name}@{version}, which has no run's record", _PROMOTE)


def _adapter_checks(store: Store) -> Iterator[_FileCheck]:
    return (_parsed(store, f"probes/{name}", _RESTORE, "acts") for name in store.names_in("probes"))


def _files_in_folders(store: Store, top: str) -> Iterator[str]:
    return (path for path in store.sizes_under(top) if path.count("/") == 2 and "/." not in path)


def _hashed(store: Store, path: str, sha256: str, remedy: str) -> _FileCheck:
    if not store.has(path):
        return _FileCheck(path, "is missing", remedy)
    return _FileCheck(path, None if store.sha256(path) == sha256 else "has changed", remedy)


def _parsed(store: Store, path: str, remedy: str, key: str) -> _FileCheck:
    return _FileCheck(path, _UNREADABLE if _json_with(store, path, key) is None else None, remedy)


def _json_with(store: Store, path: str, key: str) -> Any:
    """The stored object, or `None` if it cannot be read or lacks this key."""
    try:
        content = store.read_json(path)
    except InputError:
        return None
    return content if isinstance(content, dict) and key in content else None
