"""Versions: Parquet rows, a dataset card, and a manifest whose presence says that the rest is whole."""

import contextlib
import hashlib
import itertools
import json
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from prefect_evals.errors import DamagedVersion, InputError
from prefect_evals.scoring.results import MetricResult
from prefect_evals.scoring.row import Row
from prefect_evals.store.documents import Manifest, VersionSummary
from prefect_evals.store.store import Store, slug
from prefect_evals.utils.json_text import digest
from prefect_evals.utils.parquet import ParquetReader

ArrowRecord = dict[str, Any]
"""A row as Arrow takes and gives it, by column."""

REPUBLISH = "Restore it, or run its spec again."
RUN_IN_FULL = "Run its spec without `early_stop` and `select`, which generates only the rest"
REQUEST_FILE = "requests.parquet"
_ROWS_PER_GROUP = 2_000
_GROUPS_PER_FILE = 100
_TRIES_TO_PUBLISH = 3


def version_folder(name: str, version: str) -> str:
    return f"versions/{slug(name)}/{version}"


def row_schema(metrics: Sequence[str]) -> pa.Schema:
    def by_metric(kind: pa.DataType) -> pa.DataType:
        # Parquet cannot hold a struct with no fields.
        return pa.struct(dict.fromkeys(metrics, kind)) if metrics else pa.null()

    return pa.schema(
        {
            **dict.fromkeys(("benchmark", "candidate", "sample_id"), pa.string()),
            "repeat": pa.int32(),
            **dict.fromkeys(("input", "prompt", "output", "target", "finish_reason", "stop", "error"), pa.string()),
            **dict.fromkeys(("prompt_tokens", "output_tokens"), pa.int32()),
            "truncated": pa.bool_(),
            "scores": by_metric(pa.float64()),
            "extracted": by_metric(pa.string()),
            "token_ids": pa.list_(pa.int32()),
            "logprobs": pa.list_(pa.float64()),
            "loglikelihoods": pa.list_(pa.float64()),
            "counts": by_metric(pa.string()),
            "drift": pa.struct(
                {"diverges_at": pa.int32(), "logprob": pa.float64(), "tokens": pa.int32(), "top_tokens": pa.int32()}
                | {"kl": pa.float64()}
            ),
            **dict.fromkeys(("transcript", "reasoning", "served_model", "extras"), pa.string()),
            "seconds": pa.float64(),
            "media": pa.list_(pa.string()),
        }
    )


def row_groups(rows: Iterable[ArrowRecord], schema: pa.Schema) -> Iterator[pa.Table]:
    remaining = iter(rows)
    while group := list(itertools.islice(remaining, _ROWS_PER_GROUP)):
        yield pa.Table.from_pylist(group, schema)


def write_row_files(rows: Iterable[Row], schema: pa.Schema, folder: Path) -> list[Path]:
    files = []
    numbered = enumerate(row_groups(map(vars, rows), schema))
    for part, groups in itertools.groupby(numbered, key=lambda item: item[0] // _GROUPS_PER_FILE):
        files.append(folder / f"part-{part:05}.parquet")
        with pq.ParquetWriter(files[-1], schema, compression="zstd", write_page_checksum=True) as writer:
            for _, group in groups:
                writer.write_table(group)
    return files


def write_request_file(requests: Iterable[tuple[str, str]], folder: Path) -> Path:
    """The model fingerprint and the key of each completion that a version was made from, for `verify`."""
    schema = pa.schema({"generator": pa.string(), "key": pa.string()})
    file = folder / REQUEST_FILE
    with pq.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer:
        remaining = iter(requests)
        while group := list(itertools.islice(remaining, 100_000)):
            writer.write_table(pa.table(list(zip(*group, strict=True)), schema))
    return file


def read_requests(store: Store, folder: str) -> pa.Table | None:
    """`None` if the file is missing or damaged."""
    try:
        content = store.read_bytes(f"{folder}/{REQUEST_FILE}")
    except FileNotFoundError:
        return None
    try:
        return ParquetReader(pa.BufferReader(content), page_checksum_verification=True).read(["generator", "key"])
    except (OSError, ValueError, pa.ArrowException):
        return None


def store_version(store: Store, manifest: Manifest, card: str, row_files: list[Path], request_file: Path) -> bool:
    """Publish a version, or repair it, unless it is there and whole. Return whether it was written."""
    folder = version_folder(manifest["name"], manifest["version"])
    # Two runs may publish one version at once, with other `seconds` in its rows. Whoever mixes their files mends them.
    for attempt in range(_TRIES_TO_PUBLISH):
        with contextlib.suppress(DamagedVersion):
            require_intact(store, manifest_in(store, folder))
            return attempt > 0
        _write_version(store, manifest, card, row_files, request_file)
    return True


def _write_version(store: Store, manifest: Manifest, card: str, row_files: list[Path], request_file: Path) -> None:
    folder = version_folder(manifest["name"], manifest["version"])
    digests = {}
    files = {f"rows/{file.name}": file for file in row_files} | {REQUEST_FILE: request_file}
    for path, file in files.items():
        with store.writing(f"{folder}/{path}") as scratch, file.open("rb") as content:
            shutil.copyfile(file, scratch)
            digests[path] = hashlib.file_digest(content, "sha256").hexdigest()
    # Two runs that publish one version at once may list other requests, so that file has only Parquet's checksums.
    del digests[REQUEST_FILE]
    with store.writing(f"{folder}/README.md") as scratch:
        scratch.write_text(card, encoding="utf-8")
    sealed: Manifest = {**manifest, "files": digests, "lists_requests": True}
    sealed["seal"] = seal_of(sealed)
    store.write_json(f"{folder}/manifest.json", sealed)


def require_intact(store: Store, manifest: Manifest) -> None:
    """Its rows, and its list of requests."""
    require_whole(store, manifest)
    folder = version_folder(manifest["name"], manifest["version"])
    if manifest.get("lists_requests") and read_requests(store, folder) is None:
        raise DamagedVersion(f"{store}/{folder}/{REQUEST_FILE} is missing or damaged. {REPUBLISH}")


def require_whole(store: Store, manifest: Manifest) -> None:
    for path, sha256 in manifest["files"].items():
        stored = f"{version_folder(manifest['name'], manifest['version'])}/{path}"
        if not store.has(stored) or store.sha256(stored) != sha256:
            raise DamagedVersion(f"{store}/{stored} is missing or damaged. {REPUBLISH}")


def seal_of(manifest: Manifest) -> str:
    """A digest of the rest of the manifest, as it reads back from JSON."""
    return digest(json.loads(json.dumps({key: value for key, value in manifest.items() if key != "seal"})))


def has_version(store: Store, name: str, version: str) -> bool:
    return store.has(f"{version_folder(name, version)}/manifest.json")


def version_ids(store: Store, name: str) -> set[str]:
    paths = (path.split("/") for path in store.sizes_under(f"versions/{slug(name)}"))
    return {parts[2] for parts in paths if parts[3:] == ["manifest.json"]}


def read_manifest(store: Store, name: str, version: str) -> Manifest:
    manifest = manifest_in(store, version_folder(name, version))
    manifest.setdefault("groups", [])
    erase_false_numbers(manifest["metrics"] + manifest["groups"])
    for group in manifest["groups"]:
        if _missed_false_positives(manifest, group):
            group["value"] = group["stderr"] = None
    return manifest


def erase_false_numbers(results: list[MetricResult]) -> None:
    """Earlier releases gave 0 to a candidate whose rows had all failed."""
    for result in results:
        if result["failed"] == result["n"]:
            result["value"] = result["stderr"] = None


def _missed_false_positives(manifest: Manifest, group: MetricResult) -> bool:
    """Earlier releases took the F1 of a label's own rows for the label's."""
    if group.get("summed_by") != "macro_f1" or "labels" in group:
        return False
    benchmark = manifest["resolved"]["benchmarks"][group["benchmark"]]
    target = f"{benchmark.get('target')} {benchmark.get('target_index')}"
    return bool(re.search(rf"(?<!\w){re.escape(benchmark['group_by'])}(?!\w)", target))


def manifest_in(store: Store, folder: str) -> Manifest:
    """As it was published."""
    path = f"{folder}/manifest.json"
    try:
        manifest: Manifest = store.read_json(path)
    except (FileNotFoundError, InputError):
        raise DamagedVersion(f"{store}/{path} is missing or damaged. {REPUBLISH}") from None
    if not isinstance(manifest, dict) or manifest.get("seal") != seal_of(manifest):
        raise DamagedVersion(f"{store}/{path} has changed since it was published. {REPUBLISH}")
    return manifest


def summarise(store: Store, manifest: Manifest) -> VersionSummary:
    summary = VersionSummary(
        name=manifest["name"],
        version=manifest["version"],
        uri=store.shown(version_folder(manifest["name"], manifest["version"])),
        complete=manifest["complete"],
        metrics=manifest["metrics"],
        rows=manifest["rows"],
        adapters=manifest["adapters"],
        groups=manifest.get("groups", []),
        drift=manifest.get("drift", []),
    )
    if "stopped" in manifest:
        summary["stopped"] = manifest["stopped"]
    if "left_out" in manifest:
        summary["left_out"] = manifest["left_out"]
    if "best" in manifest:
        summary["best"] = manifest["best"]
    if "judges" in manifest:
        summary["judges"] = manifest["judges"]
    return summary


def read_rows(store: Store, manifest: Manifest, columns: Sequence[str] | None = None) -> Iterator[ArrowRecord]:
    for path in manifest["files"]:
        with tempfile.NamedTemporaryFile() as copy:
            download_row_file(store, manifest, path, Path(copy.name))
            with open(copy.name, "rb") as file:
                for batch in ParquetReader(file).batches(_ROWS_PER_GROUP, columns):
                    yield from batch.to_pylist()


def download_row_file(store: Store, manifest: Manifest, path: str, copy: Path) -> None:
    stored = f"{version_folder(manifest['name'], manifest['version'])}/{path}"
    if store.has(stored):
        store.download(stored, copy)
        with copy.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == manifest["files"][path]:
                return
    raise DamagedVersion(f"{store}/{stored} is missing or damaged. {REPUBLISH}")
