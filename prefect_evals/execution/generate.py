"""Decide which groups' engines are loaded and at work, as a run queues its requests."""

import functools
import os
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Self

from prefect_evals.execution.group_run import GroupRun, Orders
from prefect_evals.execution.launchers import Launchers
from prefect_evals.execution.progress import RunProgress
from prefect_evals.models.files import weight_files
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.store.timing import LaneTiming
from prefect_evals.utils.threads import Background, pause
from prefect_evals.utils.timeouts import current_timeouts

RunStage = Callable[[Callable[[], list[LaneTiming]], str], list[LaneTiming]]
"""Does a group's work as a stage of the run, under its first candidate's name."""

_LOOK_EVERY_SECONDS = 0.2
_ENGINE_BYTES = 2**30


class Dispatcher:
    """Groups that run elsewhere start at once. Those on this host take turns meanwhile.

    While more requests may come, an idle engine stays loaded, unless another needs its device or its memory.
    """

    def __init__(self, plan: Plan, launchers: Launchers, progress: RunProgress, run_stage: RunStage) -> None:
        self.orders = Orders()
        self._plan = plan
        self._launchers = launchers
        self.progress = progress
        self._run_stage = run_stage
        self._groups = _groups_of(plan)
        self._live: dict[int, tuple[GroupRun, Background[list[LaneTiming]]]] = {}
        self._timing: list[tuple[int, LaneTiming]] = []
        self._has_made_room = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for _, thread in self._live.values():
            thread.ask_to_stop()
        for _, thread in self._live.values():
            thread.stop()

    @property
    def reloads(self) -> bool:
        """Whether each round costs a load: of an engine that had to make room, or of each of several adapters."""
        models = [[self._plan.models[name] for name in group] for group in self._groups]
        return self._has_made_room or any(
            group[0].engine.capabilities.reloads_for_adapters and len({model.fingerprint for model in group}) > 1
            for group in models
        )

    def enqueue(self, last_row: int, fingerprints: Collection[str]) -> int:
        """The missing requests of the rows after this one. Return how many there are."""
        with open_run_db(self._plan.run_db) as run_db:
            return run_db.queue.enqueue_after(last_row, fingerprints)

    def enqueue_second_pass(self, last_row: int) -> None:
        """Judges' requests, beside a first pass that may go on."""
        judges = {self._plan.models[name].fingerprint for name in self._plan.spec.judges}
        self.progress.expect_more(self.enqueue(last_row, judges))

    def start(self) -> None:
        """Set groups to work on what is queued, and return at once. The turn stays with the group that has it."""
        self._dispatch(passes_the_turn=False)

    def wait(self, meanwhile: Callable[[], bool] = lambda: False) -> None:
        """Until the queue is empty. `meanwhile` does a little other work, and says whether it has more."""
        while True:
            self.orders.news.clear()
            if not self._dispatch(passes_the_turn=True):
                return
            if not meanwhile():
                self.orders.news.wait(_LOOK_EVERY_SECONDS)
            pause()

    def keep_only(self, candidates: Collection[str]) -> None:
        """Unload the engines that none of them uses."""
        used = {self._plan.models[name].fingerprint for name in candidates if name in self._plan.models}
        for run, _ in self._live.values():
            run.must_close |= used.isdisjoint(run.fingerprints)

    def finish(self, meanwhile: Callable[[], bool] = lambda: False) -> list[LaneTiming]:
        """Empty the queue, unload the engines, and return each lane's timing."""
        self.orders.expects_more = False
        self.wait(meanwhile)
        return [lane for _, lane in sorted(self._timing, key=lambda entry: entry[0])]

    def _dispatch(self, *, passes_the_turn: bool) -> bool:
        """Return whether there is anything to wait for."""
        for index, (run, thread) in list(self._live.items()):
            if thread.has_ended():
                del self._live[index]
                # The first error is raised at once, and does not wait for another group's work.
                self._timing += [(index, lane) for lane in thread.result()]
                if self.orders.turn is run:
                    self.orders.turn = None
        busy = self._busy_groups()
        here = [index for index in busy if not self._plan.spec.candidates[self._groups[index][0]].place]
        for index in busy:
            if index not in here and index not in self._live:
                self._start(index, self._new_run(index))
        holder = next((index for index, (run, _) in self._live.items() if run is self.orders.turn), None)
        if here and (holder is None or (passes_the_turn and holder not in here)):
            self._give_the_turn(min(here, key=lambda index: index not in self._live))
        self._make_room_for_unplaced(busy)
        return bool(busy or (self._live and not self.orders.expects_more))

    def _busy_groups(self) -> list[int]:
        with open_run_db(self._plan.run_db) as run_db:
            return [
                index
                for index, group in enumerate(self._groups)
                if any(run_db.queue.is_queued(self._plan.models[name].fingerprint) for name in group)
            ]

    def _new_run(self, index: int) -> GroupRun:
        return GroupRun(self._plan, self._groups[index], self._launchers, self.progress, self.orders)

    def _start(self, index: int, run: GroupRun) -> None:
        thread = Background(functools.partial(self._run_stage, run.run, run.group[0]))
        thread.future.add_done_callback(lambda _: self.orders.news.set())
        self._live[index] = run, thread

    def _give_the_turn(self, index: int) -> None:
        if index in self._live:
            self.orders.turn = self._live[index][0]
            return
        run = self._new_run(index)
        loaded = [other for other, _ in self._live.values() if not other.place]
        if loaded and not (self.orders.expects_more and self._fit_together([*loaded, run])):
            if not any(other.must_close for other in loaded):
                loaded[0].must_close = True
                self._has_made_room |= self.orders.expects_more
            return
        self.orders.turn = run
        self._start(index, run)

    def _fit_together(self, runs: list[GroupRun]) -> bool:
        """On this host. An engine on a CPU is taken to need twice the size of its weights."""
        memory = 0
        slots_taken, slots = 0, []
        for run in runs:
            resolved = self._plan.models[run.group[0]]
            if resolved.engine.description.slots:
                slots_taken += run.lanes
                slots.append(len(resolved.engine.description.slots))
            elif resolved.model.folder:
                weights = sum(file.stat().st_size for file in weight_files(resolved.model.folder))
                memory += run.lanes * (2 * weights + _ENGINE_BYTES)
        return slots_taken <= min(slots, default=0) and memory <= _memory_bytes() / 2

    def _make_room_for_unplaced(self, busy: list[int]) -> None:
        """An idle lane may hold the very worker or device for which another group waits."""
        patience = 0 if self._has_made_room else current_timeouts().takeover
        waits = (run.unplaced_since for index, (run, _) in self._live.items() if index in busy)
        if any(since and time.monotonic() - since >= patience for since in waits):
            for index, (run, _) in self._live.items():
                if index not in busy and not run.must_close and (run.place or run.needs_a_device):
                    run.must_close = self._has_made_room = True


def _groups_of(plan: Plan) -> list[list[str]]:
    """Each fingerprint is in one group."""
    groups = []
    dealt: set[str] = set()
    for candidates in plan.groups():
        if own := [name for name in candidates if plan.models[name].fingerprint not in dealt]:
            groups.append(own)
            dealt.update(plan.models[name].fingerprint for name in own)
    return groups


def _memory_bytes() -> int:
    """This host's, or its container's."""
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        return min(whole, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return whole
