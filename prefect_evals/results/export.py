"""Copy a version's rows to one file, or the whole version to the Hub."""

from collections.abc import Iterator

import pyarrow.parquet as pq

from prefect_evals.dataset.writers import TEXT_SUFFIXES, check_output, suffix_of, write_records
from prefect_evals.errors import InputError
from prefect_evals.store.documents import Manifest
from prefect_evals.store.hub import push_version
from prefect_evals.store.runs import find_version
from prefect_evals.store.store import Store, open_store
from prefect_evals.store.versions import ArrowRecord, read_rows, row_groups, row_schema
from prefect_evals.utils.json_text import loads
from prefect_evals.utils.paths import absolute, is_url, matching_files, whole_file

_BY_METRIC = ("scores", "extracted")


def export_version(store: str | None, reference: str, output: str | None, hub: str | None) -> None:
    if not (output or hub):
        raise InputError("Say where the version goes: to a file with --output, or to a dataset with --hub.")
    opened = open_store(store)
    manifest = find_version(opened, reference)
    if output:
        _export_rows(opened, manifest, absolute(output))
    if hub:
        push_version(opened, manifest, hub)


def _export_rows(store: Store, manifest: Manifest, location: str) -> None:
    check_output(location, (*TEXT_SUFFIXES, ".parquet"))
    if location in _inputs(manifest):
        raise InputError("--output is this evaluation's data, which it would replace. Name another file.")
    metrics = list(dict.fromkeys(result["metric"] for result in manifest["metrics"]))
    schema = row_schema(metrics)
    rows = read_rows(store, manifest)
    if suffix_of(location) == ".parquet":
        with whole_file(location) as scratch, pq.ParquetWriter(scratch, schema, compression="zstd") as writer:
            for group in row_groups(rows, schema):
                writer.write_table(group)
    else:
        write_records(location, map(_with_objects, rows), schema.names)


def _inputs(manifest: Manifest) -> Iterator[str]:
    """The files that the version's spec reads."""
    for benchmark in manifest["spec"]["benchmarks"].values():
        for source in (benchmark.get("data"), benchmark.get("shots", {}).get("data")):
            if isinstance(source, str):
                yield from [source] if is_url(source) else matching_files(source)


def _with_objects(row: ArrowRecord) -> ArrowRecord:
    # What is null in both belongs to another benchmark.
    own = [metric for metric in row["scores"] or () if any(row[column][metric] is not None for column in _BY_METRIC)]
    by_metric = {column: {metric: row[column][metric] for metric in own} for column in _BY_METRIC}
    return row | {column: loads(row.get(column) or "null") for column in ("input", "transcript")} | by_metric
