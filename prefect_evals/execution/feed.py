"""Move one job's requests out of the run database's queue, and their outcomes into the database."""

import time
from collections.abc import Mapping

from prefect_evals.engines.worker.protocol import WorkloadSize
from prefect_evals.execution.job import Job, LaneReport, Posting, Shard
from prefect_evals.execution.job_dir import JobDir
from prefect_evals.execution.shards import post_shards
from prefect_evals.planning.cache_lookup import load_generated
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.store.store import Store

POSTED_A_LANE = 20_000
"""At once, for each model. So requests run about in the order of the data, and early samples can be scored early."""
_SIZES = [name for name in WorkloadSize._fields if name not in ("rank", "modules")]


class Feed:
    def __init__(self, plan: Plan, job: Job, job_dir: JobDir, fingerprints: list[str]) -> None:
        self.posted = self.missing = 0
        self._plan, self._job, self._job_dir = plan, job, job_dir
        loaded = {plan.models[name].fingerprint for name in job.candidates}
        self._fingerprints = [key for key in fingerprints if key in loaded]
        self._postings = 0
        self._failures_read: set[str] = set()
        self._saved_when_collected = 0
        self._next_collection = 0.0
        self._is_collected = False
        """Whether the last collection came after the lanes had saved all that is posted."""

    def cut_shards(self) -> list[Shard]:
        job = self._job
        with open_run_db(self._plan.run_db) as run_db:
            most = job.lanes * POSTED_A_LANE
            shards = post_shards(self._job_dir, run_db, self._fingerprints, job.lanes, most, first=len(job.shards))
        self.posted += sum(shard.size for shard in shards)
        self._is_collected = False
        return shards

    def post(self, *, is_last: bool) -> None:
        posting = Posting(shards=[] if is_last else self.cut_shards(), is_last=is_last)
        self._job_dir.add_posting(self._postings, posting)
        self._job.extend(posting)
        self._postings += 1

    def suits(self, fingerprints: list[str]) -> bool:
        """Whether the engine, as it was loaded, can take their requests."""
        needed = self._plan.workload(next(iter(self._job.candidates)))
        loaded = self._job.workload
        is_large_enough = all(getattr(loaded, size) >= getattr(needed, size) for size in _SIZES)
        return is_large_enough and set(fingerprints) <= set(self._fingerprints)

    def is_running_low(self, reports: Mapping[int, LaneReport]) -> bool:
        unfinished = self._job.unfinished_shards(reports.values())
        return sum(self._job.shards[shard].size for shard in unfinished) <= self._job.lanes * POSTED_A_LANE / 2

    @property
    def has_lost_answers(self) -> bool:
        return self._is_collected and self.missing > 0

    def collect_if_due(self, reports: Mapping[int, LaneReport]) -> bool:
        saved = sum(report.saves for report in reports.values())
        is_all_saved = not self._job.unfinished_shards(reports.values())
        is_due = saved > self._saved_when_collected and time.monotonic() >= self._next_collection
        if self._is_collected or not (is_due or is_all_saved):
            return False
        started = time.monotonic()
        self.collect()
        self._saved_when_collected, self._is_collected = saved, is_all_saved
        # A crowded store is slow to list.
        self._next_collection = time.monotonic() + 2 * (time.monotonic() - started)
        return True

    def collect(self) -> None:
        """From the store, and not from the lanes, so that this run and the next pick the same of two outputs."""
        posted = list(dict.fromkeys(shard.fingerprint for shard in self._job.shards))
        with open_run_db(self._plan.run_db) as run_db:
            for fingerprint in posted:
                load_generated(self._job_dir.files, fingerprint, run_db, comes_first=True)
                load_generated(Store(self._plan.store), fingerprint, run_db)
            for name in self._job_dir.failure_files() - self._failures_read:
                run_db.add_failures(self._job_dir.failures(name))
                self._failures_read.add(name)
            self.missing = sum(map(run_db.queue.dequeue_answered, posted))
