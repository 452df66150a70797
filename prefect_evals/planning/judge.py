"""A judge's calls, which are planned once the outputs that it reads are there."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from prefect_evals.dataset.headers import Named
from prefect_evals.dataset.prompts.messages import Conversation
from prefect_evals.dataset.prompts.samples import Sample
from prefect_evals.dataset.readers import Fields
from prefect_evals.dataset.sources import Record, read_records
from prefect_evals.errors import InputError, RowError, suggest, within
from prefect_evals.planning.cases import AnsweredRow, judge_row_id, samples_of
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.rows import Planned, PromptSetup, RowPlanner
from prefect_evals.planning.run_db import RunDB
from prefect_evals.planning.run_records import Pair, PlannedRow
from prefect_evals.planning.sight import blindness
from prefect_evals.scoring.base import Case, Expected
from prefect_evals.scoring.judge import Judge
from prefect_evals.spec import Benchmark, Candidate, Spec
from prefect_evals.utils.json_text import as_text, dumps
from prefect_evals.utils.templates import field_hint

logger = logging.getLogger(__name__)

_FIELD = "judge's question"


class JudgeTemplate:
    """How one judge is asked about one benchmark's rows. Making one checks it on the first record."""

    def __init__(self, spec: Spec, benchmark: str, judge: Judge, first: Record) -> None:
        definition = spec.benchmarks[benchmark]
        if judge.candidate not in spec.candidates:
            raise InputError(f"the judge {judge.candidate!r} is a glob of adapters. Name one model")
        judged = spec.candidates_of(definition)
        if judge.against and (judge.against not in judged or len(judged) < 2):
            hint = suggest(judge.against, judged)
            raise InputError(f"`against` must be one of two or more of its candidates. {hint}")
        self.judge = judge
        self.benchmark = benchmark
        self._is_lm_eval_task = bool(definition.lm_eval_task)
        self._conversation = Conversation(definition, Candidate(column="-"))
        _, question = self._own_wording(first.fields)
        # Only the run will have the texts of an lm-eval task, and the targets.
        asked = question or ("?" if self._is_lm_eval_task else "")
        expected = Expected(["?"] if definition.has_answer or self._is_lm_eval_task else [])
        joined = (next(_joined_records(definition, spec.candidates[name]), first) for name in judged)
        fields = {name: value for record in (*joined, first) for name, value in record.fields.items()}
        try:
            judge.questions(Case("?", expected, dumps(fields)), "", asked, None)
        except RowError as error:
            # Only its answers will show which fields a function adds.
            if not (any(spec.candidates[name].function for name in judged) and judge.field_names - fields.keys()):
                raise InputError(f"{first.place}: {error}") from None
        if not (question.strip() or judge.reads_record or self._is_lm_eval_task):
            advice = 'Give it a `prompt`, such as "{{ question }}".'
            logger.warning("Benchmark %r: the judge will see no question. %s", benchmark, advice)
        own = spec.candidates[judge.candidate]
        generation = own.generation.overridden_by(judge.generation).model_copy(update={"repeats": None})
        self._candidate = own.model_copy(update={"prompt": None, "generation": generation})
        self._seed = spec.seed
        self._has_images = definition.has_images
        if judge.images and not self._has_images:
            raise InputError("its judge has `images`, but its records have none. Remove that")

    def bind(self, model: ResolvedModel) -> PromptSetup:
        shows_images = self._has_images and self.judge.images is not False
        if shows_images and not self.judge.images and blindness(model, self._candidate.generation):
            advice = "Name a judge that can see, or set its `images: false`."
            logger.warning("Benchmark %r: the judge will grade without the images. %s", self.benchmark, advice)
            shows_images = False
        asking = Benchmark(data="-", prompt=f"{{{{ record[{_FIELD!r}] }}}}", images=[] if shows_images else None)
        self._planner = RowPlanner(asking, self._candidate, self._seed)
        return self._planner.bind(model)

    def plan(self, answered: AnsweredRow, rival_answer: str | None) -> Planned:
        """A call for each order in which the answers are shown."""
        system, question = self._own_wording(answered.case.fields)
        if self._is_lm_eval_task:
            system, question = "", question or answered.row.prompt or ""
        try:
            prompts = self.judge.questions(answered.case, system, question, rival_answer)
        except RowError as error:
            return [(PlannedRow(error=str(error)), None)]
        records = (Record("its question", answered.case.fields | {_FIELD: prompt}) for prompt in prompts)
        return [self._planner.plan(Sample(answered.row.sample_id, record, []))[0] for record in records]

    def _own_wording(self, fields: Fields) -> tuple[str, str]:
        """The benchmark's own system message and question, so that a judge cannot tell the candidates apart."""
        try:
            system, turns = self._conversation.of(fields)
        except RowError:  # A column needs no prompt, and lm-eval's tasks have their own.
            return "", ""
        lines = (f"{turn['role']}: {turn['content']}" if turns[1:] else turn["content"] for turn in turns)
        return "".join(message["content"] for message in system), "\n\n".join(lines)


def check_labels(spec: Spec, benchmark: Benchmark, judge: Judge, candidate: str, records: Iterable[Record]) -> None:
    """Of one of the candidates in the judge's `labels`."""
    judged, field = spec.candidates_of(benchmark), (judge.labels or {})[candidate]
    if candidate not in judged:
        raise InputError(f"`labels`: {candidate!r} is not one of its candidates. {suggest(candidate, judged)}")
    own = spec.candidates[candidate]
    if not own.column and (benchmark.generation.overridden_by(own.generation).repeats or 1) > 1:
        raise InputError(f"`labels` grade one answer of each sample, but {candidate!r} has `repeats`. Remove those")
    known: Fields = {}
    by_id: dict[str, str | None] = {}
    for record in itertools.chain(records, _joined_records(benchmark, own)):
        known |= record.fields
        try:
            label = judge.label_in(record.fields.get(field))
        except RowError as error:
            raise InputError(f"{record.place}: `labels`: in the field {field!r}, {error}") from None
        # The benchmark's field would hide the one that belongs to these answers.
        is_joined = own.data and field in record.fields and benchmark.id in record.fields
        if is_joined and by_id.setdefault(as_text(record.fields[str(benchmark.id)]), label) != label:
            raise InputError(f"{record.place}: `labels`: the benchmark's data has another {field!r}. Rename one")
    if field not in known:
        raise InputError(f"`labels`: no record has the field {field!r}. {field_hint(field, known)}")


def _joined_records(benchmark: Benchmark, candidate: Candidate) -> Iterator[Record]:
    if candidate.data:
        yield from read_records(candidate.data, named=Named(frozenset(filter(None, [benchmark.id, candidate.column]))))


@dataclass(frozen=True)
class JudgeRequests:
    """One judge's calls on all the candidates that a spec has on its benchmark."""

    spec: Spec
    template: JudgeTemplate
    setup: PromptSetup
    fingerprint: str

    @classmethod
    def of(cls, spec: Spec, template: JudgeTemplate, models: Mapping[str, ResolvedModel]) -> Self:
        model = models[template.judge.candidate]
        with within(f"benchmark {template.benchmark!r}, judge {template.judge.candidate!r}"):
            return cls(spec, template, template.bind(model), model.fingerprint)

    def add_to(self, run_db: RunDB, positions: Mapping[Pair, list[int]] | None) -> None:
        judge = self.template.judge
        candidates = self.spec.candidates_of(self.spec.benchmarks[self.template.benchmark])
        for candidate in (name for name in candidates if name != judge.against):
            own = None if positions is None else positions.get((self.template.benchmark, candidate), [])
            for answered, rival_answer in self._to_judge(run_db, candidate, own):
                for order, (row, request) in enumerate(self.template.plan(answered, rival_answer)):
                    run_db.add_row(judge_row_id(answered.id, judge, order), row)
                    if request:
                        run_db.add_request(self.fingerprint, request)

    def _to_judge(
        self, run_db: RunDB, candidate: str, positions: list[int] | None
    ) -> Iterator[tuple[AnsweredRow, str | None]]:
        """Each row that has an answer, with the answer that it is compared with."""
        benchmark, against = self.template.benchmark, self.template.judge.against
        samples = samples_of(self.spec, run_db, benchmark, candidate, positions)
        if not against:
            yield from ((answered, None) for repeats in samples for answered in repeats if answered.case.answer.strip())
            return
        for repeats, rivals in zip(samples, samples_of(self.spec, run_db, benchmark, against, positions), strict=True):
            for answered, rival in zip(repeats, itertools.cycle(rivals)):
                if answered.case.answer.strip() and rival.row.output is not None:
                    yield answered, rival.case.answer
