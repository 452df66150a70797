"""What a lane does next: its own shards, then those that others have not begun, then those that they do not finish."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from prefect_evals.engines.worker.protocol import Completion, Request
from prefect_evals.execution.job_dir import ALL, Claim, Job, JobDir, LaneReport
from prefect_evals.execution.shards import read_shard
from prefect_evals.store.generations import store_completions
from prefect_evals.store.store import Store
from prefect_evals.utils.threads import pause

_HANDED_OUT_AT_ONCE = 512
# A shard in another lane's hands is done twice only after the `takeover` wait, which grows with the job.
_PATIENCE_SHARE = 0.1
# Or at once, if over that long it has made tokens this many times slower.
_LAGGARD_FACTOR = 3


class Handout(NamedTuple):
    generator: str
    requests: list[Request]


class _Taken(NamedTuple):
    shard: int
    position: int
    request: Request
    is_stored: bool


class WorkQueue:
    def __init__(self, job_dir: JobDir, job: Job, lane: int, report: LaneReport, *, reloads_adapters: bool) -> None:
        self._job_dir = job_dir
        self._job = job
        self._lane = lane
        self._report = report
        self._store = Store(job.store)
        self._reloads_adapters = reloads_adapters
        self._unsaved: dict[str, _Taken] = {}
        self._taken: dict[int, str] = {}  # generators, in the order of taking
        self._first_seen: dict[tuple[int, Claim | None], float] = {}
        self._started = 0.0

    def generators_with_work(self) -> set[str]:
        return {self._job.shards[index].generator for index in self._job.missing(self._reports())}

    def handouts(self, generators: Collection[str], idle: Callable[[], None]) -> Iterator[Handout | None]:
        """For a newly loaded engine. On `None`, finish and save all before asking on. `idle` comes before a wait."""
        self._started = self._started or time.monotonic()
        yield from self._split(each for each in self._unsaved.values() if self._generator(each) in generators)
        usable = [index for index, shard in enumerate(self._job.shards) if shard.generator in generators]
        yield from self._take({index: 0 for index in usable if self._job.shards[index].owner == self._lane})
        while self._job.lanes > 1:
            # An engine may accept far more than it can soon finish, so it must prove idle before it takes from others.
            yield None
            if not (turns := self._not_begun(usable) or self._overdue(usable, idle)):
                return
            yield from self._take(turns)

    def save(self, completions: list[Completion], failures: dict[str, str]) -> None:
        batches: dict[tuple[str, bool], list[Completion]] = defaultdict(list)
        for completion in completions:
            taken = self._unsaved[completion.key]
            batches[self._generator(taken), taken.is_stored].append(completion)
        for (generator, is_stored), batch in batches.items():
            # A fresh run must not give the store a second answer.
            store_completions(self._job_dir.files if is_stored else self._store, generator, batch)
        if failures:
            self._job_dir.add_failures(failures)
        finished = dict(self._report.finished)
        for key in (*(completion.key for completion in completions), *failures):
            shard, position, *_ = self._unsaved.pop(key)
            mask = finished.get(shard, 0) | 1 << position
            finished[shard] = ALL if mask.bit_count() == self._job.shards[shard].size else mask
        self._report.finished = finished

    def _take(self, turns: dict[int, int]) -> Iterator[Handout]:
        """Each is claimed only when the engine asks for it."""
        for index, turn in turns.items():
            if index not in self._taken and self._claim(index, Claim(turn, self._lane)):
                missing = self._job.missing(self._reports()).get(index, 0) if turn else ALL
                taken = [
                    _Taken(index, position, packed.unpack(), packed.is_stored)
                    for position, packed in enumerate(read_shard(self._job_dir, index))
                    if missing >> position & 1
                ]
                self._taken[index] = self._job.shards[index].generator
                self._unsaved |= {each.request.key: each for each in taken}
                yield from self._split(taken)

    def _claim(self, index: int, mark: Claim) -> bool:
        if self._job.lanes == 1:
            return True
        if (holder := self._job_dir.holders().get(index)) and holder.turn >= mark.turn:
            return False
        self._job_dir.mark(index, mark)
        return self._job_dir.holders().get(index) == mark

    def _not_begun(self, usable: list[int]) -> dict[int, int]:
        """The far half of the longest stretch that no lane has taken, from its end."""
        holders, met = self._job_dir.holders(), list(self._taken.values())
        left_behind = set(met) - set(met[-1:]) if self._reloads_adapters else set()
        free = [
            index for index in usable if index not in holders and self._job.shards[index].generator not in left_behind
        ]
        runs = itertools.groupby(enumerate(free), key=lambda item: item[1] - item[0])
        longest = max(([index for _, index in run] for _, run in runs), key=len, default=[])
        return dict.fromkeys(reversed(longest[len(longest) // 2 :]), 0)

    def _overdue(self, usable: list[int], idle: Callable[[], None]) -> dict[int, int]:
        """Wait until the others have finished, or have had their time."""
        patience = max(self._job.timeouts.takeover, (time.monotonic() - self._started) * _PATIENCE_SHARE)
        while awaited := (self._job.missing(reports := self._reports()).keys() & usable) - self._taken.keys():
            idle()
            holders, now, turns = self._job_dir.holders(), time.monotonic(), {}
            for index in sorted(awaited, reverse=True):
                holder = holders.get(index)
                theirs = reports.get(holder.lane) if holder else None
                if (theirs and self._is_not_worth_a_wait(theirs)) or now - self._first_seen.setdefault(
                    (index, holder), now
                ) >= patience:
                    turns[index] = holder.turn + 1 if holder else 0
            if turns:
                return turns
            pause(self._job_dir.tick)
        return {}

    def _is_not_worth_a_wait(self, theirs: LaneReport) -> bool:
        own = self._report
        is_slower = theirs.tokens * own.seconds * _LAGGARD_FACTOR < own.tokens * theirs.seconds
        return theirs.ended or (is_slower and theirs.seconds >= self._job.timeouts.takeover)

    def _reports(self) -> dict[int, LaneReport]:
        return (self._job_dir.reports() if self._job.lanes > 1 else {}) | {self._lane: self._report}

    def _generator(self, taken: _Taken) -> str:
        return self._job.shards[taken.shard].generator

    def _split(self, taken: Iterable[_Taken]) -> list[Handout]:
        handouts = []
        for generator, group in itertools.groupby(taken, self._generator):
            requests = [each.request for each in group]
            starts = range(0, len(requests), _HANDED_OUT_AT_ONCE)
            handouts += [Handout(generator, requests[start : start + _HANDED_OUT_AT_ONCE]) for start in starts]
        return handouts
