"""The scoring stage: score each sample once its answers are there, while others are still being generated."""

import functools
from collections import deque
from collections.abc import Sequence

from prefect_evals.planning.cases import judge_replies
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import RunDB, open_run_db
from prefect_evals.planning.run_records import FoundRow, Pair, RowId
from prefect_evals.results.programs import ProgramCache
from prefect_evals.results.score_batch import BatchScorer, ScoredBatch, UnscoredBatch
from prefect_evals.store.store import Store
from prefect_evals.utils.batches import BatchRunner, Executor

_SAMPLES_A_BLOCK = 5000
# Requests run about in the order of the data, so there is no use in looking far ahead.
_BLOCKS_WATCHED = 4


class _Backlog:
    """One candidate's samples on one benchmark that have yet to be scored."""

    def __init__(self) -> None:
        self.blocks: deque[Sequence[int]] = deque()
        self.answered: deque[int] = deque()
        self.looked_at = -1
        """The last outcome that there was when the first blocks were last searched."""


class ScoringStage:
    def __init__(self, plan: Plan, executor: Executor | None) -> None:
        self._plan = plan
        self._backlogs = {pair: _Backlog() for pair in plan.spec.pairs()}
        scorers = [scorer for loaded in plan.benchmarks.values() for scorer in loaded.scorers]
        self._programs = ProgramCache(Store(plan.store), scorers, is_fresh=plan.is_fresh)
        self._runners = {name: self._runner(name, executor) for name in plan.spec.benchmarks}
        self._left = dict.fromkeys(plan.spec.benchmarks, 0)

    def add(self, pair: Pair, positions: Sequence[int]) -> None:
        backlog = self._backlogs[pair]
        starts = range(0, len(positions), _SAMPLES_A_BLOCK)
        backlog.blocks += (positions[start : start + _SAMPLES_A_BLOCK] for start in starts)
        backlog.looked_at = -1
        self._left[pair[0]] += len(positions)

    def add_all(self) -> None:
        for pair in self._backlogs:
            self.add(pair, range(self._plan.benchmarks[pair[0]].samples))

    def step(self) -> bool:
        """Start on a batch of each candidate that has answers. Return whether any had."""
        has_worked = False
        for pair, backlog in self._backlogs.items():
            # A judge is asked only once all the answers are there.
            if self._plan.spec.benchmarks[pair[0]].judges:
                continue
            self._runners[pair[0]].take_finished()
            if not backlog.answered:
                self._find_answered(pair, backlog)
            if backlog.answered:
                self._submit(pair, backlog)
                has_worked = True
        return has_worked

    def finish(self) -> None:
        """Call it once every request of the added samples has an outcome."""
        self._score_the_rest()
        with open_run_db(self._plan.run_db) as run_db:
            outdated = run_db.outdated_scores(self._backlogs)
        for benchmark, candidate, position in outdated:
            self.add((benchmark, candidate), [position])
        self._score_the_rest()
        self._programs.save()

    def _score_the_rest(self) -> None:
        for pair, backlog in self._backlogs.items():
            while backlog.answered or backlog.blocks:
                if backlog.blocks and len(backlog.answered) < _SAMPLES_A_BLOCK:
                    backlog.answered += backlog.blocks.popleft()
                else:
                    self._submit(pair, backlog)
        for runner in self._runners.values():
            runner.finish()

    def _find_answered(self, pair: Pair, backlog: _Backlog) -> None:
        with open_run_db(self._plan.run_db) as run_db:
            if not backlog.blocks or backlog.looked_at == (latest := run_db.last_outcome()):
                return
            watched = [backlog.blocks.popleft() for _ in range(min(_BLOCKS_WATCHED, len(backlog.blocks)))]
            unanswered = [run_db.unanswered(pair, list(block)) for block in watched]
        for block, waiting in zip(watched, unanswered, strict=True):
            backlog.answered += sorted(set(block).difference(waiting))
        backlog.blocks.extendleft(block for block in reversed(unanswered) if block)
        if all(unanswered):
            backlog.looked_at = latest

    def _submit(self, pair: Pair, backlog: _Backlog) -> None:
        benchmark, runner = pair[0], self._runners[pair[0]]
        # A batch that shrank to fit a slow scorer would leave it nothing to do at once.
        size = max([runner.batch_size, *(scorer.rows_at_once for scorer in self._plan.benchmarks[benchmark].scorers)])
        positions = [backlog.answered.popleft() for _ in range(min(size, len(backlog.answered)))]
        with open_run_db(self._plan.run_db) as run_db:
            batch = self._batch(run_db, pair, positions)
        runner.submit(batch, len(positions), self._left[benchmark])
        self._left[benchmark] -= len(positions)

    def _batch(self, run_db: RunDB, pair: Pair, positions: list[int]) -> UnscoredBatch:
        spec, rows = self._plan.spec, list(run_db.found_rows(pair, positions))
        judges = spec.benchmarks[pair[0]].judges
        replies = {}
        for found in map(FoundRow._make, rows) if judges else ():
            judged = RowId(*pair, found.position, found.repeat)
            by_metric = {judge.metric_name: judge_replies(spec, run_db, judged, judge) for judge in judges}
            replies[found.position, found.repeat] = by_metric
        return UnscoredBatch(pair[1], rows, replies)

    def _runner(self, benchmark: str, executor: Executor | None) -> BatchRunner[UnscoredBatch, ScoredBatch]:
        spec, scorers = self._plan.spec, self._plan.benchmarks[benchmark].scorers
        return BatchRunner(
            self._batch_scorer(benchmark),
            functools.partial(self._write, benchmark),
            executor if all(scorer.is_portable for scorer in scorers) else None,
            spec.scorer_timeout,
        )

    def _batch_scorer(self, benchmark: str) -> BatchScorer:
        spec, scorers = self._plan.spec, self._plan.benchmarks[benchmark].scorers
        reasoning = {name: candidate.reasoning for name, candidate in spec.candidates.items()}
        return BatchScorer(scorers, reasoning, spec.benchmarks[benchmark].group_by, self._programs.failures)

    def _write(self, benchmark: str, scored: ScoredBatch) -> None:
        with open_run_db(self._plan.run_db) as run_db:
            # Two workers ran the same program, and it ended in two ways. The next run will know only the first.
            if not self._programs.add(scored.program_failures):
                positions = [position for position, _ in scored.samples]
                scored = self._batch_scorer(benchmark)(self._batch(run_db, (benchmark, scored.candidate), positions))
            run_db.add_scores((benchmark, scored.candidate), scored.samples)
