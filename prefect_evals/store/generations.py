"""Generations, in Parquet batches under the key of the model and engine that made them."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from prefect_evals.jsontext import digest
from prefect_evals.store.store import Store
from prefect_evals.worker.protocol import Answer

logger = logging.getLogger(__name__)

_SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "text": pa.string(),
        "finish_reason": pa.string(),
        "stop": pa.string(),
        "token_ids": pa.list_(pa.int32()),
        "logprobs": pa.list_(pa.float64()),
    }
)


def store_answers(store: Store, generator: str, answers: list[Answer]) -> None:
    table = pa.Table.from_pylist([answer._asdict() for answer in answers], _SCHEMA)
    with store.writing(f"generations/{generator}/{digest(answers)}.parquet") as scratch:
        pq.write_table(table, scratch, compression="zstd", write_page_checksum=True)


def store_probe(store: Store, generator: str, outcome: dict[str, Any]) -> None:
    """Kept beside the answers, so that a run that reuses them all can still say that their adapter acted."""
    store.write_json(f"probes/{generator}.json", outcome)


def stored_probe(store: Store, generator: str) -> dict[str, Any] | None:
    return dict(store.read_json(f"probes/{generator}.json")) if store.has(f"probes/{generator}.json") else None


def stored_answers(store: Store, generator: str, is_wanted: Callable[[list[str]], bool]) -> Iterator[Answer]:
    """Yield the answers of each batch whose keys are wanted. Of the other batches, only the keys are read."""
    for name in store.names_in(f"generations/{generator}"):
        with store.open(f"generations/{generator}/{name}") as file:
            try:
                batch = pq.ParquetFile(file, page_checksum_verification=True)
                rows = batch.read().to_pylist() if is_wanted(batch.read(["key"])["key"].to_pylist()) else []
            except (OSError, pa.ArrowException) as error:
                logger.warning("Skipped generations/%s/%s, which cannot be read: %s", generator, name, error)
                continue
        yield from (Answer(**row) for row in rows)
