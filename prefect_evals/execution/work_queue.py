"""Which requests a lane does next. A shard goes through these states:

    unclaimed --claim--> claimed --complete--> finished
                           |  ^
                           +--+ steal: its lane has ended or is too slow

A lane first claims the shards that it owns. Then it steals: unclaimed shards at once, and claimed ones after a wait.
Of a stolen shard, only the requests that no lane has saved are done again. An open job gets more shards as it goes.
"""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from prefect_evals.engines.worker.protocol import Completion, Request
from prefect_evals.execution.job import Claim, Job, LaneReport
from prefect_evals.execution.job_dir import JobDir
from prefect_evals.execution.shards import read_shard
from prefect_evals.store.generations import store_completions
from prefect_evals.store.store import Store
from prefect_evals.utils.threads import pause

_BATCH_SIZE = 512
# A claimed shard is stolen only after the `takeover` time-out, or this share of the lane's time if that is longer.
_WAIT_SHARE = 0.1
# Or at once, if over `takeover` its lane has made tokens this many times slower.
_LAGGARD_FACTOR = 3

Attempts = Mapping[int, int]
"""Shards to claim, in order, each with the number of claims that it has had."""


class Batch(NamedTuple):
    fingerprint: str
    requests: list[Request]


class _Pending(NamedTuple):
    shard: int
    position: int
    request: Request
    is_stored: bool


class WorkQueue:
    """One lane's view of a job's shards. `fingerprints` are those of the models that the lane can run."""

    def __init__(self, job_dir: JobDir, job: Job, lane: int, report: LaneReport, *, reloads_adapters: bool) -> None:
        self._job_dir = job_dir
        self._job = job
        self._lane = lane
        self._report = report
        self._store = Store(job.store)
        self._reloads_adapters = reloads_adapters
        self._pending: dict[str, _Pending] = {}  # by key, those that are claimed and not yet saved
        self._claimed: dict[int, str] = {}  # by shard, its fingerprint, in the order of claiming
        self._first_seen: dict[tuple[int, Claim | None], float] = {}
        self._started = 0.0
        self._postings = 0
        self._next_own = 0  # the first shard that `claim_own` and `claim_new` have not looked at

    def fingerprints_with_work(self) -> set[str]:
        return {self._job.shards[shard].fingerprint for shard in self._job.unfinished_shards(self._reports().values())}

    def has_new_shards(self) -> bool:
        while self._job.is_open and (posting := self._job_dir.posting(self._postings)):
            self._job.extend(posting)
            self._postings += 1
        return self._next_own < len(self._job.shards)

    def wait_for_new_shards(self) -> bool:
        """`False` once the job has closed without any."""
        while not self.has_new_shards():
            if not self._job.is_open:
                return False
            pause(self._job_dir.tick / 2)
        return True

    def claim_own(self, fingerprints: Collection[str]) -> Iterator[Batch]:
        """For a newly loaded engine: what an earlier one left unsaved, and then the shards that this lane owns."""
        self._started = self._started or time.monotonic()
        left_over = [pending for pending in self._pending.values() if self._fingerprint(pending) in fingerprints]
        yield from self._batches(left_over)
        self._next_own = 0
        yield from self.claim_new(fingerprints)

    def claim_new(self, fingerprints: Collection[str]) -> Iterator[Batch]:
        """Of the shards that were posted since it last looked, those that this lane owns."""
        new = [shard for shard in self._usable(fingerprints) if shard >= self._next_own]
        self._next_own = len(self._job.shards)
        return self._claim({shard: 0 for shard in new if self._job.shards[shard].owner == self._lane})

    def steal(self, fingerprints: Collection[str], on_wait: Callable[[], None]) -> Iterator[Batch] | None:
        """Other lanes' shards, or `None` once all are finished or more are posted. Complete earlier batches first."""
        usable = self._usable(fingerprints)
        attempts = self._unclaimed(usable) or self._wait_for_overdue(usable, on_wait)
        return self._claim(attempts) if attempts else None

    def complete(self, completions: list[Completion], failures: Mapping[str, str]) -> None:
        """Save these, and only then report them."""
        by_destination: dict[tuple[str, bool], list[Completion]] = defaultdict(list)
        for completion in completions:
            pending = self._pending[completion.key]
            by_destination[self._fingerprint(pending), pending.is_stored].append(completion)
        for (fingerprint, is_stored), batch in by_destination.items():
            # A fresh run must not give the store a second completion.
            store_completions(self._job_dir.files if is_stored else self._store, fingerprint, batch)
        if failures:
            self._job_dir.add_failures(failures)
        positions = defaultdict(list)
        for key in [*(completion.key for completion in completions), *failures]:
            pending = self._pending.pop(key)
            positions[pending.shard].append(pending.position)
        self._report.saved = self._report.saved.adding(positions, self._job.shards)
        self._report.saves += bool(positions)

    def _claim(self, attempts: Attempts) -> Iterator[Batch]:
        """Each shard is claimed only when the engine has room for it."""
        for shard, attempt in attempts.items():
            if shard in self._claimed or not self._wins(shard, Claim(attempt, self._lane)):
                continue
            missing = self._job.missing_positions(shard, self._reports().values() if attempt else ())
            claimed = [
                _Pending(shard, position, packed.unpack(), packed.is_stored)
                for position, packed in enumerate(read_shard(self._job_dir, shard))
                if position in missing
            ]
            self._claimed[shard] = self._job.shards[shard].fingerprint
            self._pending |= {pending.request.key: pending for pending in claimed}
            yield from self._batches(claimed)

    def _wins(self, shard: int, claim: Claim) -> bool:
        if self._job.lanes == 1:
            return True
        holding = self._job_dir.claims().get(shard)
        if holding and holding.attempt >= claim.attempt:
            return False
        self._job_dir.write_claim(shard, claim)
        return self._job_dir.claims().get(shard) == claim

    def _unclaimed(self, usable: list[int]) -> Attempts:
        """The far half of the longest stretch of unclaimed shards, from its end, so that its owner is met last."""
        claims, loaded = self._job_dir.claims(), list(self._claimed.values())
        # Going back to an adapter would cost such an engine another load.
        unloaded = set(loaded) - set(loaded[-1:]) if self._reloads_adapters else set()
        stretches: list[list[int]] = []
        for shard in usable:
            if shard in claims or self._job.shards[shard].fingerprint in unloaded:
                continue
            if not stretches or stretches[-1][-1] != shard - 1:
                stretches.append([])
            stretches[-1].append(shard)
        longest = max(stretches, key=len, default=[])
        return dict.fromkeys(reversed(longest[len(longest) // 2 :]), 0)

    def _wait_for_overdue(self, usable: list[int], on_wait: Callable[[], None]) -> Attempts:
        """Wait until the other lanes have finished, some have had their time, or there are new shards."""
        longest_wait = max(self._job.timeouts.takeover, (time.monotonic() - self._started) * _WAIT_SHARE)
        while True:
            reports = self._reports()
            awaited = self._job.unfinished_shards(reports.values()).intersection(usable) - self._claimed.keys()
            if not awaited or self.has_new_shards():
                return {}
            on_wait()
            claims, overdue = self._job_dir.claims(), {}
            for shard in sorted(awaited, reverse=True):
                claim = claims.get(shard)
                holder = reports.get(claim.lane) if claim else None
                if self._seconds_waited(shard, claim) >= longest_wait or (holder and self._is_hopeless(holder)):
                    overdue[shard] = claim.attempt + 1 if claim else 0
            if overdue:
                return overdue
            pause(self._job_dir.tick)

    def _seconds_waited(self, shard: int, claim: Claim | None) -> float:
        """A new claim starts the wait again."""
        now = time.monotonic()
        first_seen = self._first_seen.setdefault((shard, claim), now)
        return now - first_seen

    def _is_hopeless(self, holder: LaneReport) -> bool:
        own = self._report
        is_slower = holder.tokens * own.seconds * _LAGGARD_FACTOR < own.tokens * holder.seconds
        return holder.ended or (is_slower and holder.seconds >= self._job.timeouts.takeover)

    def _usable(self, fingerprints: Collection[str]) -> list[int]:
        return [index for index, shard in enumerate(self._job.shards) if shard.fingerprint in fingerprints]

    def _reports(self) -> dict[int, LaneReport]:
        others = self._job_dir.reports() if self._job.lanes > 1 else {}
        return others | {self._lane: self._report}

    def _fingerprint(self, pending: _Pending) -> str:
        return self._job.shards[pending.shard].fingerprint

    def _batches(self, claimed: Iterable[_Pending]) -> Iterator[Batch]:
        for fingerprint, group in itertools.groupby(claimed, self._fingerprint):
            requests = [pending.request for pending in group]
            for start in range(0, len(requests), _BATCH_SIZE):
                yield Batch(fingerprint, requests[start : start + _BATCH_SIZE])
