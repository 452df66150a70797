"""Versions: Parquet rows, a dataset card, and a manifest whose presence says that the rest is whole."""

import hashlib
import itertools
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from prefect_evals.errors import InputError
from prefect_evals.jsontext import digest
from prefect_evals.store.store import Store, slug

Manifest = dict[str, Any]

REPUBLISH = "Restore it, or remove the version's folder and run its spec again."
_ROWS_PER_GROUP = 2_000
_GROUPS_PER_FILE = 100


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
            ),
            "transcript": pa.string(),
        }
    )


def row_groups(rows: Iterable[dict[str, Any]], schema: pa.Schema) -> Iterator[pa.Table]:
    remaining = iter(rows)
    while group := list(itertools.islice(remaining, _ROWS_PER_GROUP)):
        yield pa.Table.from_pylist(group, schema)


def write_row_files(rows: Iterable[dict[str, Any]], schema: pa.Schema, folder: Path) -> list[Path]:
    files = []
    numbered = enumerate(row_groups(rows, schema))
    for part, groups in itertools.groupby(numbered, key=lambda item: item[0] // _GROUPS_PER_FILE):
        files.append(folder / f"part-{part:05}.parquet")
        with pq.ParquetWriter(files[-1], schema, compression="zstd", write_page_checksum=True) as writer:
            for _, group in groups:
                writer.write_table(group)
    return files


def store_version(store: Store, manifest: Manifest, card: str, row_files: list[Path]) -> bool:
    """Publish a version, unless it is there already. Return whether it is new."""
    folder = version_folder(manifest["name"], manifest["version"])
    digests = {}
    if all(store.has(f"{folder}/{path}") for path in ("manifest.json", *(f"rows/{file.name}" for file in row_files))):
        return False
    for file in row_files:
        with store.writing(f"{folder}/rows/{file.name}") as scratch, file.open("rb") as content:
            shutil.copyfile(file, scratch)
            digests[f"rows/{file.name}"] = hashlib.file_digest(content, "sha256").hexdigest()
    with store.writing(f"{folder}/README.md") as scratch:
        scratch.write_text(card, encoding="utf-8")
    manifest = manifest | {"files": digests}
    store.write_json(f"{folder}/manifest.json", manifest | {"seal": seal_of(manifest)})
    return True


def seal_of(manifest: Manifest) -> str:
    """A digest of the rest of the manifest, as it reads back from JSON."""
    return digest(json.loads(json.dumps({key: value for key, value in manifest.items() if key != "seal"})))


def has_version(store: Store, name: str, version: str) -> bool:
    return store.has(f"{version_folder(name, version)}/manifest.json")


def version_ids(store: Store, name: str) -> set[str]:
    paths = (path.split("/") for path in store.sizes_under(f"versions/{slug(name)}"))
    return {parts[2] for parts in paths if parts[3:] == ["manifest.json"]}


def read_manifest(store: Store, name: str, version: str) -> Manifest:
    return manifest_in(store, version_folder(name, version))


def manifest_in(store: Store, folder: str) -> Manifest:
    manifest: Manifest = store.read_json(f"{folder}/manifest.json")
    if manifest.get("seal") != seal_of(manifest):
        raise InputError(f"{store}/{folder}/manifest.json has changed since it was published. {REPUBLISH}")
    return manifest


def summarise(store: Store, manifest: Manifest) -> dict[str, Any]:
    return {
        "name": manifest["name"],
        "version": manifest["version"],
        "uri": store.shown(version_folder(manifest["name"], manifest["version"])),
        **{key: manifest[key] for key in ("complete", "metrics", "rows", "adapters")},
        **{key: manifest.get(key, []) for key in ("groups", "drift")},
    }


def read_rows(store: Store, manifest: Manifest) -> Iterator[dict[str, Any]]:
    for path in manifest["files"]:
        with tempfile.NamedTemporaryFile() as copy:
            download_row_file(store, manifest, path, Path(copy.name))
            with open(copy.name, "rb") as file:
                for batch in pq.ParquetFile(file).iter_batches(_ROWS_PER_GROUP):
                    yield from batch.to_pylist()


def download_row_file(store: Store, manifest: Manifest, path: str, copy: Path) -> None:
    stored = f"{version_folder(manifest['name'], manifest['version'])}/{path}"
    if store.has(stored):
        store.download(stored, copy)
        with copy.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == manifest["files"][path]:
                return
    raise InputError(f"{store}/{stored} is missing or damaged. {REPUBLISH}")
