"""A judge's calls, which are planned once the answers that it reads are there."""

import itertools
import json
from collections.abc import Iterator

from prefect_evals.data.sources import Record
from prefect_evals.errors import InputError, RowError, suggest
from prefect_evals.planning.cases import Seen, samples_of, verdicts_name
from prefect_evals.planning.ledger import Ledger, PlannedRow
from prefect_evals.planning.rows import Planned, RowPlanner
from prefect_evals.prompts.messages import Conversation
from prefect_evals.prompts.samples import Sample
from prefect_evals.scoring.base import Case, Expected
from prefect_evals.scoring.judge import Judge
from prefect_evals.spec import Benchmark, Candidate, Spec

_FIELD = "judge's question"


class Judging:
    def __init__(self, spec: Spec, benchmark: str, judge: Judge, first: Record) -> None:
        if judge.candidate not in spec.candidates:
            raise InputError(f"the judge {judge.candidate!r} is a glob of adapters. Name one model")
        judged = spec.candidates_of(spec.benchmarks[benchmark])
        if judge.against and (judge.against not in judged or len(judged) < 2):
            raise InputError(
                f"`against` must be one of two or more of its candidates. {suggest(judge.against, judged)}"
            )
        try:
            judge.questions(Case("", Expected(), json.dumps(first.fields)), "", None)
        except RowError as error:
            raise InputError(f"{first.place}: {error}") from None
        self.judge, self._spec, self._benchmark = judge, spec, benchmark
        self._judged = [name for name in judged if name != judge.against]
        self._conversation = Conversation(spec.benchmarks[benchmark], Candidate(column="-"))
        own = spec.candidates[judge.candidate]
        generation = own.generation.overridden_by(judge.generation).model_copy(update={"repeats": None})
        asking = Benchmark(data="-", prompt=f"{{{{ record[{_FIELD!r}] }}}}")
        self.planner = RowPlanner(asking, own.model_copy(update={"prompt": None, "generation": generation}), spec.seed)

    def add_calls(self, ledger: Ledger, generator: str) -> None:
        for candidate in self._judged:
            for seen, rival in self._answered(ledger, candidate):
                for order, (row, request) in enumerate(self._calls(seen, rival)):
                    name = verdicts_name(self._benchmark, candidate, self.judge, order)
                    ledger.add_row(name, self.judge.candidate, seen.case.position, seen.row["repeat"], row)
                    if request:
                        ledger.add_request(generator, request)

    def _answered(self, ledger: Ledger, candidate: str) -> Iterator[tuple[Seen, str | None]]:
        """Each row that has an answer, with the answer that it is compared with."""
        samples = samples_of(self._spec, ledger, self._benchmark, candidate)
        if not self.judge.against:
            yield from ((seen, None) for sample in samples for seen in sample if seen.case.answer.strip())
            return
        rivals = samples_of(self._spec, ledger, self._benchmark, self.judge.against)
        for own, theirs in zip(samples, rivals, strict=True):
            for seen, rival in zip(own, itertools.cycle(theirs)):
                if seen.case.answer.strip() and rival.row["output"] is not None:
                    yield seen, rival.case.answer

    def _calls(self, seen: Seen, rival: str | None) -> Planned:
        try:
            questions = self.judge.questions(seen.case, self._asked(seen), rival)
        except RowError as error:
            return [(PlannedRow(error=str(error)), None)]
        records = (Record("its question", seen.case.fields | {_FIELD: question}) for question in questions)
        return [self.planner.plan(Sample(seen.row["sample_id"], record, []))[0] for record in records]

    def _asked(self, seen: Seen) -> str:
        """The benchmark's own wording, so that a judge cannot tell candidates apart by their templates."""
        try:
            turns = self._conversation.turns(seen.case.fields)
        except RowError:  # A column needs no prompt, and lm-eval's tasks have their own.
            return str(seen.row["prompt"] or "") if self._spec.benchmarks[self._benchmark].lm_eval_task else ""
        return "\n\n".join(f"{each['role']}: {each['content']}" if turns[1:] else each["content"] for each in turns)
