"""Generations, in Parquet batches under the key of the model and engine that made them."""

import contextlib
import datetime
import hashlib
import io
import logging
import posixpath
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from prefect_evals.engines.worker.protocol import AdapterCheck, Completion
from prefect_evals.errors import InputError
from prefect_evals.store.store import Store
from prefect_evals.utils.json_text import digest
from prefect_evals.utils.parquet import ParquetReader

logger = logging.getLogger(__name__)

_SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "text": pa.string(),
        "finish_reason": pa.string(),
        "stop": pa.string(),
        "token_ids": pa.list_(pa.int32()),
        "logprobs": pa.list_(pa.float64()),
        "counted_prompt": pa.int64(),
        "counted_output": pa.int64(),
        "loglikelihoods": pa.list_(pa.float64()),
        "greedy": pa.list_(pa.bool_()),
        "top_tokens": pa.int64(),
        "calls": pa.string(),
        "transcript": pa.string(),
        "only_reasoned": pa.bool_(),
        "reasoning": pa.string(),
        "reasoning_fields": pa.string(),
        "gave_reason": pa.bool_(),
        "prompt_cut": pa.bool_(),
        "served_model": pa.string(),
        "kl": pa.float64(),
        "kl_is_exact": pa.bool_(),
        "distributions": pa.string(),
        "seconds": pa.float64(),
        "extras": pa.string(),
        "total_prompt": pa.int64(),
    }
)


class Contents(NamedTuple):
    keys: list[str]
    written: str
    """In UTC, and blank in a batch of a release that did not say."""


def store_completions(store: Store, fingerprint: str, completions: list[Completion]) -> None:
    written = datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")
    table = pa.Table.from_pylist(
        [completion._asdict() for completion in completions], _SCHEMA.with_metadata({"written": written})
    )
    content = io.BytesIO()
    pq.write_table(table, content, compression="zstd", write_page_checksum=True)
    name = _batch_name(hashlib.sha256(content.getvalue()).hexdigest())
    with store.writing(f"generations/{fingerprint}/{name}") as scratch:
        scratch.write_bytes(content.getvalue())


def steps_key(fingerprint: str) -> str:
    """Under which its conversations' steps and tool results lie, so that only a lane with a loop reads them."""
    return digest(fingerprint, "steps")


def store_adapter_check(store: Store, fingerprint: str, outcome: AdapterCheck) -> None:
    """Kept beside the completions, so that a run that reuses them all can still report their adapter's check."""
    store.write_json(f"probes/{fingerprint}.json", outcome)


def stored_adapter_check(store: Store, fingerprint: str) -> AdapterCheck | None:
    try:
        return store.read_json(f"probes/{fingerprint}.json")
    except (FileNotFoundError, InputError):
        return None


def remove_damaged(store: Store, batches: list[str], with_adapter: list[str]) -> None:
    """Of these batches and these fingerprints' adapter checks, those that are still damaged."""
    for path in batches:
        with contextlib.suppress(FileNotFoundError):
            if not is_named_for(path, store.sha256(path)):
                store.remove(path)
                logger.warning("Removed the damaged %s. This run's answers are stored again.", path)
    for fingerprint in with_adapter:
        if stored_adapter_check(store, fingerprint) is None:
            store.remove(f"probes/{fingerprint}.json")


def batches_of(store: Store, fingerprint: str) -> list[str]:
    return [f"generations/{fingerprint}/{name}" for name in store.names_in(f"generations/{fingerprint}")]


def read_contents(store: Store, path: str) -> Contents | None:
    """`None` if it cannot be read."""
    try:
        return store.read(path, _contents_of)
    except FileNotFoundError:  # Pruned since it was listed.
        return None


def read_batch(store: Store, path: str) -> list[Completion] | None:
    """`None` if it is damaged or gone. Token ids are bulky, and are only counted unless a row shows them."""
    try:
        content = store.read_bytes(path)
    except FileNotFoundError:
        return None
    if not is_named_for(path, hashlib.sha256(content).hexdigest()):
        logger.warning("Passed over %s, which is damaged.", path)
        return None
    # A later release that shares the store may write more columns.
    table = ParquetReader(pa.BufferReader(content)).read(_SCHEMA.names)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if table["logprobs"].null_count == len(table):
        unset = pa.nulls(len(table))
        counts = pc.list_value_length(table["token_ids"]), columns.get("counted_output", unset)
        columns |= {"token_ids": unset, "counted_output": pc.coalesce(*counts)}
    return [Completion(**row) for row in pa.table(columns).to_pylist()]


def is_named_for(path: str, sha256: str) -> bool:
    return posixpath.basename(path) == _batch_name(sha256)


def _batch_name(sha256: str) -> str:
    return f"{sha256[:32]}.parquet"


def _contents_of(file: IO[bytes]) -> Contents | None:
    """Arrow reports damage and an outage alike. Reading the whole batch then tells them apart."""
    try:
        batch = ParquetReader(file, page_checksum_verification=True)
        written = (batch.schema.metadata or {}).get(b"written", b"").decode()
        return Contents(batch.read(["key"])["key"].to_pylist(), written)
    except (OSError, KeyError, ValueError, pa.ArrowException):
        return None
