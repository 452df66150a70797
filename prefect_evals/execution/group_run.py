"""Give each queued request of one group a completion or an error, retrying what lost lanes leave behind.

A group is the candidates that share an engine. While more requests may come, its job stays open, so that its lanes
keep that engine loaded.
"""

import logging
import math
import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from prefect_evals.engines.worker.protocol import WorkloadSize
from prefect_evals.execution.build import build_keys
from prefect_evals.execution.feed import POSTED_A_LANE, Feed
from prefect_evals.execution.job import Job, JobKind, LaneReport
from prefect_evals.execution.job_dir import new_job_dir
from prefect_evals.execution.launchers import Launcher, Launchers, LocalLauncher
from prefect_evals.execution.progress import JobTotals, RunProgress
from prefect_evals.execution.supervisor import TRIES, JobOutcome, require_current, run_alone, supervise
from prefect_evals.execution.timing import EngineTime
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.resolve import pinned
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.store.builds import has_build
from prefect_evals.store.store import Store
from prefect_evals.store.timing import LaneTiming

logger = logging.getLogger(__name__)

# An engine is sized as it loads, and must load again for a longer prompt.
_ROOM_FOR_LONGER_PROMPTS = 1.5
_LOCAL_TICK = 0.2
# A run in rounds waits for news from its lanes several times in each.
_OPEN_LOCAL_TICK = 0.04


@dataclass
class Orders:
    """What the run tells its groups. They set `news` when it should look again."""

    expects_more: bool = False
    """Whether more requests may be queued."""
    is_planned: bool = True
    """Whether those are in the run database already, so that their sizes are known."""
    turn: "GroupRun | None" = None
    """On this host, groups take turns."""
    errors: dict[str, str] = field(default_factory=dict)
    """By fingerprint, why none of its requests can be generated."""
    news: threading.Event = field(default_factory=threading.Event)


class GroupRun:
    def __init__(
        self, plan: Plan, group: list[str], launchers: Launchers, progress: RunProgress, orders: Orders
    ) -> None:
        self.group = group
        self.place = plan.spec.candidates[group[0]].place
        self.must_close = False
        """Set it to have the engine unloaded."""
        self.unplaced_since: float | None = None
        """From when it has had requests, but no lane with a worker and a device."""
        self._plan = plan
        self._progress = progress
        self._orders = orders
        self._launcher = self._launcher_for(launchers)
        self.lanes = max(plan.spec.candidates[name].lanes or 0 for name in group) or self._launcher.lanes
        # An engine loads the base model first in any case, to check the adapters against it.
        base_first = sorted((plan.models[name] for name in group), key=lambda resolved: resolved.adapter is not None)
        self.fingerprints = list(dict.fromkeys(resolved.fingerprint for resolved in base_first))
        self._engine = base_first[0].engine
        self.needs_a_device = bool(self._engine.description.slots)

    def run(self) -> list[LaneTiming]:
        """Return each lane's timing."""
        timing = self._build_once()
        tries_left = TRIES
        while queued := self._queued_and_possible():
            outcome = self._run_job(self._job_for(queued))
            timing += _timings(outcome.reports)
            if missing := self._settle(outcome, tries_left - 1):
                tries_left -= 1
                logger.warning("Retrying: %d requests are still missing.", missing)
            if not (missing or self._may_post()):
                break
        self._progress.report()
        return timing

    def _launcher_for(self, launchers: Launchers) -> Launcher:
        if self.place:
            return launchers[self.place]
        tick = _OPEN_LOCAL_TICK if self._orders.expects_more else _LOCAL_TICK
        return LocalLauncher({name: self._plan.models[name] for name in self.group}, self._plan.run_db.parent, tick)

    def _build_once(self) -> list[LaneTiming]:
        """Otherwise each lane's host would build it."""
        plan, job = self._plan, job_for(self._plan, self.group, "build")
        builds = build_keys(plan.models[self.group[0]], job.workload)
        if self.lanes == 1 or not builds or not self._queued_and_possible() or has_build(Store(plan.store), builds[-1]):
            return []
        report, error = run_alone(self._launcher, job, is_cached=self._engine.is_cached)
        if error:
            self._orders.errors.update(dict.fromkeys(self.fingerprints, error))
        return _timings({0: report})

    def _queued(self, *, is_posted: bool | None = None) -> list[str]:
        with open_run_db(self._plan.run_db) as run_db:
            return [key for key in self.fingerprints if run_db.queue.is_queued(key, is_posted=is_posted)]

    def _queued_and_possible(self) -> list[str]:
        with open_run_db(self._plan.run_db) as run_db:
            for fingerprint in self.fingerprints:
                if error := self._orders.errors.get(fingerprint):
                    run_db.queue.fail_queued(fingerprint, error)
        return self._queued()

    def _may_post(self) -> bool:
        return not self.must_close and (bool(self.place) or self._orders.turn is self)

    def _job_for(self, queued: list[str]) -> Job:
        plan, orders = self._plan, self._orders
        with open_run_db(plan.run_db) as run_db:
            counts = [run_db.queue.size_to_post(key, self.lanes * POSTED_A_LANE + 1)[0] for key in queued]
            later = [key for key in self.fingerprints if orders.expects_more and key not in orders.errors]
            wanted = {*queued, *(key for key in later if not orders.is_planned or run_db.count_missing(key))}
        job = job_for(plan, [name for name in self.group if plan.models[name].fingerprint in wanted], "generate")
        if not (orders.is_planned or self._engine.capabilities.compiles):
            job.workload = _with_room(job.workload, plan.models[self.group[0]].model.context)
        job.is_open = orders.expects_more or max(counts) > self.lanes * POSTED_A_LANE
        job.lanes = self.lanes if job.is_open else min(self.lanes, sum(counts))
        return job

    def _run_job(self, job: Job) -> JobOutcome:
        with new_job_dir(self._launcher.job_dirs_root, self._launcher.tick) as job_dir:
            feed = Feed(self._plan, job, job_dir, self.fingerprints)
            job.shards = feed.cut_shards()
            if not job.is_open:
                job.lanes = min(job.lanes, len(job.shards))

            def watch(reports: Mapping[int, LaneReport], has_a_place: bool) -> None:
                require_current(reports, is_cached=self._engine.is_cached)
                self.unplaced_since = None if has_a_place else self.unplaced_since or time.monotonic()
                if at_work := [report for report in reports.values() if report.is_generating]:
                    rows, tokens = sum(report.rows for report in at_work), sum(report.tokens for report in at_work)
                    under_way = sum(report.under_way for report in at_work if not report.ended)
                    totals = JobTotals(min(rows, feed.posted), tokens, under_way, _engine_time(at_work))
                    self._progress.note(job_dir, totals)
                if feed.collect_if_due(reports):
                    self._orders.news.set()
                if job.is_open:
                    self._keep_open(feed, reports)

            outcome = supervise(self._launcher, job_dir, job, watch)
            self.unplaced_since = None
            feed.collect()
        tokens = sum(report.tokens for report in outcome.reports.values())
        engine_time = _engine_time(outcome.reports.values())
        self._progress.note(job_dir, JobTotals(feed.posted - feed.missing, tokens, engine_time=engine_time))
        return outcome

    def _keep_open(self, feed: Feed, reports: Mapping[int, LaneReport]) -> None:
        """Post more, or close the job. What a closed job leaves is retried or failed."""
        expects_more = self._orders.expects_more  # Before the queue, to which the run adds first.
        waiting = self._queued(is_posted=False)
        has_trouble = any(report.gave_up for report in reports.values()) or feed.has_lost_answers
        if has_trouble or self.must_close or not (waiting or expects_more) or (waiting and not feed.suits(waiting)):
            feed.post(is_last=True)
        elif waiting and self._may_post() and feed.is_running_low(reports):
            feed.post(is_last=False)

    def _settle(self, outcome: JobOutcome, tries_left: int) -> int:
        """Return how many of the job's requests are missing and get another try."""
        left_behind = self._queued(is_posted=True)
        for name in self.group:
            fingerprint = self._plan.models[name].fingerprint
            if fingerprint in left_behind and (error := _final_error(outcome, name, tries_left)):
                self._orders.errors.setdefault(fingerprint, error)
        self._queued_and_possible()
        with open_run_db(self._plan.run_db) as run_db:
            missing = sum(map(run_db.queue.dequeue_answered, left_behind))
            for fingerprint in left_behind:
                run_db.queue.unpost(fingerprint)
        return missing


def job_for(plan: Plan, group: list[str], kind: JobKind) -> Job:
    return Job(
        kind=kind,
        store=plan.store,
        candidates={name: pinned(plan.spec.candidates[name], plan.models[name]) for name in group},
        identities={name: plan.models[name].identity for name in group},
        cache_scope=plan.cache_scope.name if plan.cache_scope else None,
        workload=plan.workload(group[0]),
        conversation_configs=plan.conversation_configs,
        is_fresh=plan.is_fresh,
        engine_timeout=plan.spec.engine_timeout,
    )


def _with_room(workload: WorkloadSize, context: int | None) -> WorkloadSize:
    def grown(tokens: int) -> int:
        return max(tokens, min(math.ceil(tokens * _ROOM_FOR_LONGER_PROMPTS), context or tokens))

    return workload._replace(prompt_tokens=grown(workload.prompt_tokens), total_tokens=grown(workload.total_tokens))


def _final_error(outcome: JobOutcome, candidate: str, tries_left: int) -> str | None:
    """`None` if the candidate's missing requests deserve another try."""
    if outcome.lost and tries_left and not outcome.unserved:
        return None
    exhausted = None if tries_left else f"missing after {TRIES} tries: {outcome.lost or 'the store lost its answer'}"
    return outcome.gave_up(candidate) or outcome.unserved or exhausted


def _engine_time(reports: Collection[LaneReport]) -> EngineTime:
    return EngineTime(sum(report.loading_seconds for report in reports), sum(report.seconds for report in reports))


def _timings(reports: Mapping[int, LaneReport]) -> list[LaneTiming]:
    return [report.timing for _, report in sorted(reports.items()) if report.timing]
