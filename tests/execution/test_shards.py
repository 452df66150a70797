"""How requests are cut into shards, and which of them a lane takes."""

import itertools
import json
import random
from collections import Counter

import pytest

from prefect_evals.engines.worker.environment import gpu_slots
from prefect_evals.engines.worker.protocol import Completion, Request
from prefect_evals.execution.job import Claim, Job, LaneReport, ShardProgress
from prefect_evals.execution.job_dir import JobDir
from prefect_evals.execution.shards import post_shards, read_shard
from prefect_evals.execution.work_queue import WorkQueue
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.planning.run_records import PlannedRow, RowId, StoredSample


def post(folder, prompts, lanes):
    """`prompts` are by generator."""
    job_dir = JobDir(str(folder / "board"), tick=0.01)
    with open_run_db(folder / "ledger") as run_db:
        for generator, own in prompts.items():
            for index, tokens in enumerate(own):
                run_db.add_row(RowId("quiz", generator, index, 0), PlannedRow(key=f"{generator}{index}"))
                run_db.add_request(generator, Request(f"{generator}{index}", tokens, 10))
        run_db.queue.enqueue_after(0, prompts)
        shards = post_shards(job_dir, run_db, list(prompts), lanes, most=10_000)
    return job_dir, Job(kind="generate", store=str(folder / "store"), lanes=lanes, candidates={}, shards=shards)


def numbered(count):
    return [[index] for index in range(count)]


def test_lanes_get_equal_tokens_and_every_request_once(tmp_path):
    draw = random.Random(0)
    # The long ones sort together, so equal counts would be far from equal tokens.
    prompts = [[index] * draw.randint(1, 20 if index < 3000 else 400) for index in range(4000)]
    job_dir, job = post(tmp_path, {"g": prompts}, lanes=4)
    weights, keys = Counter(), []
    for index, shard in enumerate(job.shards):
        requests = read_shard(job_dir, index)
        keys += [request.key for request in requests]
        weights[shard.owner] += sum(len(request.unpack().token_ids) + 10 for request in requests)
    assert keys == [f"g{index}" for index in range(4000)]
    assert len(weights) == 4
    assert max(weights.values()) / min(weights.values()) < 1.15


def test_no_cut_parts_a_shared_prefix(tmp_path):
    prompts = [[subject] * 64 + [row] for row in range(7) for subject in range(100)]
    job_dir, job = post(tmp_path, {"g": prompts}, lanes=3)
    subjects = [
        {request.unpack().token_ids[0] for request in read_shard(job_dir, index)} for index in range(len(job.shards))
    ]
    assert len(subjects) > 12
    assert sum(map(len, subjects)) == 100


@pytest.mark.parametrize(("count", "lanes"), [(2, 2), (3, 3), (9, 4), (65, 2)])
def test_a_small_job_still_reaches_every_lane(tmp_path, count, lanes):
    _, job = post(tmp_path, {"g": numbered(count)}, lanes)
    assert {shard.owner for shard in job.shards} == set(range(lanes))


def work_through(job_dir, job, lane, *, reloads=False):
    """Answer all that the lane is handed. Return the handouts, and how many came before it first had to wait."""
    queue = WorkQueue(job_dir, job, lane, LaneReport(tokens=1, seconds=100), reloads_adapters=reloads)
    fingerprints, handed, waits = {shard.fingerprint for shard in job.shards}, [], []
    batches = queue.claim_own(fingerprints)
    while batches is not None:
        for batch in batches:
            handed.append(batch)
            queue.complete([Completion(request.key, "ok", "eos", None, [1]) for request in batch.requests], {})
        batches = queue.steal(fingerprints, lambda: waits.append(len(handed)))
    return handed, min(waits, default=len(handed))


def keys_in(handouts):
    return sorted(request.key for handout in handouts for request in handout.requests)


def test_the_shards_of_lanes_that_never_come_are_taken_at_once(tmp_path):
    job_dir, job = post(tmp_path, {"g": numbered(500)}, lanes=3)
    handed, before_waiting = work_through(job_dir, job, 1)
    assert keys_in(handed) == sorted(f"g{index}" for index in range(500))
    assert before_waiting == len(handed)


@pytest.mark.parametrize("state", [{}, {"ended": True}, {"tokens": 10, "seconds": 3600}])
def test_only_the_unsaved_rest_of_another_lanes_shard_is_done_again(tmp_path, monkeypatch, state):
    # Were the patience of an hour to apply to a lane that has ended or lags, this would hang.
    monkeypatch.setenv("PREFECT_EVALS_TIMEOUTS", json.dumps({"takeover": 3600 if state else 0.05}))
    job_dir, job = post(tmp_path, {"g": numbered(8)}, lanes=2)
    job_dir.write_claim(0, Claim(0, 0))
    job_dir.write_report(0, LaneReport(saved=ShardProgress(positions={0: {0, 2}}), **state))
    handed, before_waiting = work_through(job_dir, job, 1)
    assert keys_in(handed[:before_waiting]) == ["g4", "g5", "g6", "g7"]
    assert keys_in(handed[before_waiting:]) == ["g1", "g3"]


def test_of_two_lanes_that_take_a_shard_at_once_the_lower_has_it(tmp_path):
    job_dir = JobDir(str(tmp_path))
    for shard, mark in [(0, Claim(0, 10)), (0, Claim(0, 2)), (1, Claim(0, 0)), (1, Claim(1, 3))]:
        job_dir.write_claim(shard, mark)
    assert job_dir.claims() == {0: Claim(0, 2), 1: Claim(1, 3)}


def test_an_engine_that_reloads_goes_back_to_an_adapter_only_after_waiting(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_EVALS_TIMEOUTS", json.dumps({"takeover": 0.05}))
    job_dir, job = post(tmp_path, dict.fromkeys("abc", numbered(128)), lanes=2)
    handed, before_waiting = work_through(job_dir, job, 1, reloads=True)
    loads = [name for name, _ in itertools.groupby(batch.fingerprint for batch in handed[:before_waiting])]
    assert loads == ["b", "c", "a"]
    assert len(keys_in(handed)) == 3 * 128


@pytest.mark.parametrize(
    ("visible", "names", "options", "expected"),
    [
        ("", "A A", {}, ["0", "1"]),
        ("3, GPU-f0", "A A", {}, ["3", "GPU-f0"]),
        ("", "A B A", {}, ["0", "2"]),
        ("", "A A A A A", {"per_lane": 2}, ["0,1", "2,3"]),
        ("4,5", "A A", {"only": 1}, [None]),
    ],
)
def test_gpus_are_shared_out(monkeypatch, visible, names, options, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [slot.environment.get("CUDA_VISIBLE_DEVICES") for slot in gpu_slots(names.split(), **options)] == expected


def test_rows_that_were_half_read_do_not_lock_the_ledger(tmp_path):
    with open_run_db(path := tmp_path / "ledger.sqlite") as run_db:
        run_db.add_samples("quiz", [StoredSample(position, str(position), "", "{}") for position in range(5)])
        half_read = run_db.samples("quiz")
        next(half_read)
    with open_run_db(path) as run_db:
        run_db.mark_read("batch")
    with open_run_db(path) as run_db:
        assert run_db.batches_read() == {"batch"}
