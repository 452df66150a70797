"""Copy a version's rows to one file, or the whole version to the Hub or a tracker."""

import logging
import posixpath
import shutil
from collections.abc import Iterator

import pyarrow.parquet as pq

from prefect_evals.dataset.writers import TEXT_SUFFIXES, check_output, suffix_of, write_records
from prefect_evals.errors import InputError
from prefect_evals.results.rows.records import metrics_in, score_columns, with_objects, with_score_columns
from prefect_evals.results.trackers.send import send_version
from prefect_evals.spec.export import Export, export_to
from prefect_evals.store.documents import Manifest
from prefect_evals.store.hub import push_version
from prefect_evals.store.media import media_used, whole_copies
from prefect_evals.store.runs import find_version, run_of
from prefect_evals.store.store import Store, open_store
from prefect_evals.store.versions import read_rows, row_groups, row_schema
from prefect_evals.utils.paths import absolute, is_url, matching_files, whole_file

logger = logging.getLogger(__name__)


def export_version(
    store: str | None,
    reference: str,
    output: str | None,
    hub: str | None,
    *,
    to: str | None = None,
    rows: bool = False,
    alias: str | None = None,
) -> bool:
    """Return false if the tracker did not take it, which has been logged as a warning."""
    if not (output or hub or to):
        raise InputError(
            "Say where the version goes: to a file with --output, to a dataset with --hub, or to a tracker with --to."
        )
    if (rows or alias) and not to:
        raise InputError("--rows and --alias belong to a tracker. Name it with --to.")
    tracker: Export | None = export_to(to, rows=rows, alias=alias) if to else None
    opened = open_store(store)
    manifest = find_version(opened, reference)
    if "stopped" in manifest:
        logger.warning("%s@%s stopped early, so its rows are partial.", manifest["name"], manifest["version"])
    if output:
        _export_rows(opened, manifest, absolute(output))
    if hub:
        push_version(opened, manifest, hub)
    return send_version(opened, manifest, run_of(opened, manifest), tracker) if tracker else True


def _export_rows(store: Store, manifest: Manifest, location: str) -> None:
    check_output(location, (*TEXT_SUFFIXES, ".parquet"))
    if location in _inputs(manifest):
        raise InputError("--output is this evaluation's data, which it would replace. Name another file.")
    # Beside the file, so that the rows' references are paths from its folder.
    for reference, copy in whole_copies(store, media_used(store, manifest)):
        with whole_file(posixpath.join(posixpath.dirname(location), reference)) as scratch:
            shutil.copyfile(copy, scratch)
    metrics = metrics_in(manifest)
    schema = row_schema(metrics)
    rows = read_rows(store, manifest)
    if suffix_of(location) == ".parquet":
        with whole_file(location) as scratch, pq.ParquetWriter(scratch, schema, compression="zstd") as writer:
            for group in row_groups(rows, schema):
                writer.write_table(group)
    elif suffix_of(location) in (".csv", ".tsv"):
        flat = (with_score_columns(with_objects(row)) for row in rows)
        write_records(location, flat, [*schema.names, *score_columns(metrics)])
    else:
        write_records(location, map(with_objects, rows), schema.names)


def _inputs(manifest: Manifest) -> Iterator[str]:
    """The files that the version's spec reads."""
    for benchmark in manifest["spec"]["benchmarks"].values():
        for source in (benchmark.get("data"), benchmark.get("shots", {}).get("data")):
            if isinstance(source, str):
                yield from [source] if is_url(source) else matching_files(source)
