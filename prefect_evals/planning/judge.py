"""A judge's calls, which are planned once the answers that it reads are there."""

import copy
import itertools
import json
import logging
from collections.abc import Iterator

from prefect_evals.dataset.prompts.messages import Conversation
from prefect_evals.dataset.prompts.samples import Sample
from prefect_evals.dataset.readers import Fields
from prefect_evals.dataset.sources import Record
from prefect_evals.errors import InputError, RowError, suggest
from prefect_evals.planning.cases import AnsweredRow, judge_rows_name, samples_of
from prefect_evals.planning.rows import Planned, RowPlanner
from prefect_evals.planning.run_db import PlannedRow, RunDB
from prefect_evals.scoring.base import Case, Expected
from prefect_evals.scoring.judge import Judge
from prefect_evals.spec import Benchmark, Candidate, Spec

logger = logging.getLogger(__name__)

_FIELD = "judge's question"


class JudgeRequests:
    def __init__(self, spec: Spec, benchmark: str, judge: Judge, first: Record) -> None:
        if judge.candidate not in spec.candidates:
            raise InputError(f"the judge {judge.candidate!r} is a glob of adapters. Name one model")
        judged = spec.candidates_of(spec.benchmarks[benchmark])
        if judge.against and (judge.against not in judged or len(judged) < 2):
            raise InputError(
                f"`against` must be one of two or more of its candidates. {suggest(judge.against, judged)}"
            )
        try:
            judge.questions(Case("", Expected(), json.dumps(first.fields)), "", "", None)
        except RowError as error:
            raise InputError(f"{first.place}: {error}") from None
        self.judge, self._spec, self.benchmark = judge, spec, benchmark
        self._judged = [name for name in judged if name != judge.against]
        self._conversation = Conversation(spec.benchmarks[benchmark], Candidate(column="-"))
        if not (self._worded(first.fields)[1].strip() or judge.reads_record or spec.benchmarks[benchmark].lm_eval_task):
            logger.warning(
                'Benchmark %r: the judge will see no question. Give it a `prompt`, such as "{{ question }}".',
                benchmark,
            )
        own = spec.candidates[judge.candidate]
        generation = own.generation.overridden_by(judge.generation).model_copy(update={"repeats": None})
        asking = Benchmark(data="-", prompt=f"{{{{ record[{_FIELD!r}] }}}}")
        self.planner = RowPlanner(asking, own.model_copy(update={"prompt": None, "generation": generation}), spec.seed)

    def of(self, spec: Spec, candidate: str) -> "JudgeRequests":
        """The same judge on another candidate, which that spec has."""
        other = copy.copy(self)
        other._spec, other._judged = spec, [candidate]
        return other

    def add_calls(self, run_db: RunDB, generator: str) -> None:
        for candidate in self._judged:
            for seen, rival in self._answered(run_db, candidate):
                for order, (row, request) in enumerate(self._calls(seen, rival)):
                    name = judge_rows_name(self.benchmark, candidate, self.judge, order)
                    run_db.add_row(name, self.judge.candidate, seen.case.position, seen.row["repeat"], row)
                    if request:
                        run_db.add_request(generator, request)

    def _answered(self, run_db: RunDB, candidate: str) -> Iterator[tuple[AnsweredRow, str | None]]:
        """Each row that has an answer, with the answer that it is compared with."""
        samples = samples_of(self._spec, run_db, self.benchmark, candidate)
        if not self.judge.against:
            yield from ((seen, None) for sample in samples for seen in sample if seen.case.answer.strip())
            return
        rivals = samples_of(self._spec, run_db, self.benchmark, self.judge.against)
        for own, theirs in zip(samples, rivals, strict=True):
            for seen, rival in zip(own, itertools.cycle(theirs)):
                if seen.case.answer.strip() and rival.row["output"] is not None:
                    yield seen, rival.case.answer

    def _calls(self, seen: AnsweredRow, rival: str | None) -> Planned:
        try:
            questions = self.judge.questions(seen.case, *self._asked(seen), rival)
        except RowError as error:
            return [(PlannedRow(error=str(error)), None)]
        records = (Record("its question", seen.case.fields | {_FIELD: question}) for question in questions)
        return [self.planner.plan(Sample(seen.row["sample_id"], record, []))[0] for record in records]

    def _asked(self, seen: AnsweredRow) -> tuple[str, str]:
        if self._spec.benchmarks[self.benchmark].lm_eval_task:
            return "", self._worded(seen.case.fields)[1] or str(seen.row["prompt"] or "")
        return self._worded(seen.case.fields)

    def _worded(self, fields: Fields) -> tuple[str, str]:
        """The benchmark's own system message and question, so that a judge cannot tell the candidates apart."""
        try:
            system, turns = self._conversation.of(fields)
        except RowError:  # A column needs no prompt, and lm-eval's tasks have their own.
            return "", ""
        lines = (f"{turn['role']}: {turn['content']}" if turns[1:] else turn["content"] for turn in turns)
        return "".join(message["content"] for message in system), "\n\n".join(lines)
