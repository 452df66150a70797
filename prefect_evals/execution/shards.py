"""Cut requests into shards that weigh alike and keep shared prefixes together, and deal those out to lanes."""

import bisect
import itertools
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from prefect_evals.execution.job import Shard
from prefect_evals.execution.job_dir import JobDir
from prefect_evals.planning.run_db import RunDB
from prefect_evals.planning.run_records import PackedRequest
from prefect_evals.utils.parquet import ParquetReader

# Enough that the last one is a small part of a lane's work.
_SHARDS_A_LANE = 32
# An engine with fixed batches makes none larger than a shard.
_FEWEST_REQUESTS = 32
# A lane holds a whole shard in memory.
_MOST_REQUESTS = 2048
_MOST_TOKENS = 2_000_000
# How far from its ideal place a cut may move, to fall between two prefixes.
_LEEWAY = 0.25
# Prefix caches hold blocks of 16 tokens or more, so fewer are not worth an uneven shard.
_BLOCK_BYTES = 16 * 4


def post_shards(
    job_dir: JobDir, run_db: RunDB, fingerprints: list[str], lanes: int, most: int, *, first: int = 0
) -> list[Shard]:
    """Of at most this many queued requests of each model. `first` is the number of the first shard.

    A lane owns one stretch of them, so it meets few prefixes and few adapters.
    """
    sizes = [run_db.queue.size_to_post(fingerprint, most) for fingerprint in fingerprints]
    count, total = sum(count for count, _ in sizes), sum(weight for _, weight in sizes)
    lanes = min(lanes, count)
    target = float(_MOST_TOKENS)
    if lanes > 1:
        smallest = total / max(lanes, count // _FEWEST_REQUESTS)
        target = min(target, max(smallest, total / lanes / _SHARDS_A_LANE))
    shards: list[Shard] = []
    before = 0
    for fingerprint in fingerprints:
        for requests in cut(run_db.queue.take_to_post(fingerprint, most), target):
            with job_dir.files.writing(f"shards/{first + len(shards)}") as scratch:
                table = pa.table(list(zip(*requests, strict=True)), PackedRequest._fields)
                pq.write_table(table, scratch, compression="zstd")
            weight = sum(request.weight for request in requests)
            shards.append(Shard(fingerprint, len(requests), int((before + weight / 2) * lanes / total)))
            before += weight
    return shards


def read_shard(job_dir: JobDir, index: int) -> list[PackedRequest]:
    table = ParquetReader(pa.BufferReader(job_dir.files.read_bytes(f"shards/{index}"))).read()
    return list(map(PackedRequest, *(table[name].to_pylist() for name in PackedRequest._fields)))


def cut(requests: Iterable[PackedRequest], target: float) -> Iterator[list[PackedRequest]]:
    """`requests` come sorted by their tokens."""
    held: list[PackedRequest] = []
    weight = 0
    for request in requests:
        held.append(request)
        weight += request.weight
        if len(held) > 1 and (weight > target * (1 + _LEEWAY) or len(held) > _MOST_REQUESTS):
            size = _best_size(held, min(target, weight))
            yield held[:size]
            held = held[size:]
            weight = sum(request.weight for request in held)
    if held:
        yield held


def _best_size(requests: list[PackedRequest], target: float) -> int:
    weights = list(itertools.accumulate((request.weight for request in requests), initial=0))
    sizes = sorted(range(1, len(requests)), key=lambda size: abs(weights[size] - target))
    near = [size for size in sizes if abs(weights[size] - target) <= target * _LEEWAY] or sizes[:1]

    def shared_blocks(size: int) -> int:
        before, after = requests[size - 1].tokens, requests[size].tokens
        ends = range(_BLOCK_BYTES, len(before) + 1, _BLOCK_BYTES)
        return bisect.bisect(ends, False, key=lambda end: before[:end] != after[:end])

    return min(near, key=shared_blocks)
