"""Generate and score in rounds, and stop each candidate once the referee has seen enough of it."""

import bisect
import logging
from typing import NamedTuple

import numpy as np

from prefect_evals.execution.generate import Dispatcher
from prefect_evals.pipeline.stages import Run, dispatching
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.planning.run_records import Pair
from prefect_evals.results.draft import Extent
from prefect_evals.results.rescore import Rescoring
from prefect_evals.results.score import ScoringStage
from prefect_evals.results.stopping.referee import Referee
from prefect_evals.results.stopping.schedule import LOOKS
from prefect_evals.store.timing import LaneTiming
from prefect_evals.utils.batches import Executor

logger = logging.getLogger(__name__)

_LAST = len(LOOKS) - 1
# Work beyond a look is wasted only if the run stops there, which it mostly does not.
_LOADS_AT_STAKE = 2


class RoundsResult(NamedTuple):
    extent: Extent
    timing: list[LaneTiming]
    generated_ahead: int


def run_in_rounds(
    run: Run, plan: Plan, referee: Referee, rescoring: Rescoring | None, executor: Executor
) -> RoundsResult:
    """Leave in the run database only the rows that count."""
    plans = [plan, rescoring.plan] if rescoring else [plan]
    with dispatching(run, plan, may_stop=True) as dispatcher:
        dispatcher.orders.expects_more = True
        dispatcher.orders.is_planned = not plan.judges
        rounds = _Rounds(plans, referee, dispatcher, executor)
        work, number, is_finishing = set(plan.spec.pairs()), 0, False
        while work:
            rounds.advance(referee.with_their_references(work), _LAST if is_finishing else number)
            if not (extent := rounds.extent()):
                referee.curtailed = None
                break
            # While some finish, the others keep their place, in case they are in doubt again.
            if not is_finishing:
                number = rounds.after(number)
            in_doubt = referee.in_doubt(extent)
            work, is_finishing = in_doubt or referee.must_finish(extent), not in_doubt
        # A lane that has judged says little of its model's speed at the benchmarks.
        timing: list[LaneTiming] = [
            {**lane, "second_pass": True} if plan.spec.judges.intersection(lane["candidates"]) else lane
            for lane in dispatcher.finish()
        ]
    if extent:
        run.hooks.report_progress(100, "Stopped early")
    with open_run_db(plan.run_db) as run_db:
        generated = run_db.request_counts()["generated"]
        for pair, has_run in extent.items():
            run_db.remove_rows(pair, np.flatnonzero(~has_run).tolist())
        return RoundsResult(extent, timing, generated - run_db.request_counts()["generated"])


class _Rounds:
    def __init__(self, plans: list[Plan], referee: Referee, dispatcher: Dispatcher, executor: Executor) -> None:
        """A second plan is a stored baseline's."""
        self._plans = plans
        self._dispatcher = dispatcher
        self._rounds = {name: referee.rounds(name) for name in plans[0].benchmarks}
        self._stages = [ScoringStage(plan, executor) for plan in plans]
        self._stage_of = {
            pair: stage for plan, stage in zip(plans, self._stages, strict=True) for pair in plan.spec.pairs()
        }
        self._scored = dict.fromkeys(self._stage_of, -1)
        self._counted = dict(self._scored)
        """By pair, the last round that the referee may see."""
        self._share_ahead = 0.0
        """Of the samples. Where each round costs a load, engines run ahead by this, and the looks stay as they are."""

    def extent(self) -> Extent:
        masks = {pair: self._rounds[pair[0]] <= last for pair, last in self._counted.items()}
        return {pair: has_run for pair, has_run in masks.items() if not has_run.all()}

    def after(self, number: int) -> int:
        """The next round that has any samples."""
        later = (rounds[rounds > number].min(initial=_LAST) for rounds in self._rounds.values())
        return int(min(later))

    def advance(self, pairs: set[Pair], number: int) -> None:
        """A candidate that was stopped, and is in doubt again, catches up."""
        ahead = self._share_ahead if self._dispatcher.reloads else 0
        last = bisect.bisect_right(LOOKS, LOOKS[number] + ahead) - 1
        positions = {}
        for pair, scored in self._scored.items():
            rounds = self._rounds[pair[0]]
            if pair in pairs and scored < number:
                positions[pair] = np.flatnonzero((rounds > scored) & (rounds <= last)).tolist()
                self._scored[pair] = last
        self._counted |= {pair: max(number, self._counted[pair]) for pair in pairs}
        self._dispatcher.keep_only({candidate for _, candidate in pairs} | self._plans[0].spec.judges)
        logger.debug("Round %d: %s.", number + 1, ", ".join(sorted({candidate for _, candidate in pairs})))
        before = self._dispatcher.progress.engine_time
        self._generate_and_score(positions)
        # A round that generates nothing measures nothing, so a rerun never runs ahead.
        if (spent := self._dispatcher.progress.engine_time.since(before)).generating > 0 and positions:
            share = sum(map(len, positions.values())) / sum(len(self._rounds[name]) for name, _ in positions)
            self._share_ahead = _LOADS_AT_STAKE * spent.loading * share / spent.generating

    def _generate_and_score(self, positions: dict[Pair, list[int]]) -> None:
        plan, dispatcher = self._plans[0], self._dispatcher
        with open_run_db(plan.run_db) as run_db:
            for pair, own in positions.items():
                run_db.queue.enqueue_samples(pair, own)
                self._stage_of[pair].add(pair, own)
        dispatcher.wait(lambda: any(stage.step() for stage in self._stages))
        self._settle()
        if plan.judges:
            with open_run_db(plan.run_db) as run_db:
                last_row = run_db.last_row()
            for judged in self._plans:
                judged.add_judges_requests(positions)
            dispatcher.enqueue_second_pass(last_row)
            dispatcher.wait()
            self._settle()
        for stage in self._stages:
            stage.finish()

    def _settle(self) -> None:
        with open_run_db(self._plans[0].run_db) as run_db:
            run_db.settle_outcomes()
