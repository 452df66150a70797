"""The rows of a candidate whose answers lie in a file of their own, under the benchmark's ids."""

from prefect_evals.dataset.headers import Named
from prefect_evals.dataset.prompts.samples import Sample
from prefect_evals.dataset.readers import Fields
from prefect_evals.dataset.sources import Record, describe_source, read_records
from prefect_evals.errors import InputError, RowError
from prefect_evals.planning.rows import Draft, RowPlanner
from prefect_evals.spec import Benchmark, Candidate
from prefect_evals.utils.json_text import as_text, dumps
from prefect_evals.utils.templates import field_hint


class JoinedPlanner(RowPlanner):
    """The file's other fields are the row's extras."""

    def __init__(self, benchmark: Benchmark, candidate: Candidate, seed: int) -> None:
        if benchmark.lm_eval_task or benchmark.tools or benchmark.turns:
            raise InputError("its own `data` suits no `tools`, `turns` or lm-eval task. Leave it out of `candidates`")
        if not benchmark.id:
            raise InputError("its `data` is joined on the benchmark's `id`. Name the field that both files have")
        super().__init__(benchmark, candidate, seed)
        assert candidate.data
        self._id = benchmark.id
        self._source = describe_source(candidate.data).rpartition("/")[2]
        self._answers: dict[str, Record] = {}
        for record in read_records(candidate.data, named=Named(frozenset({self._id, str(candidate.column)}))):
            self._add(record)

    def draft(self, sample: Sample) -> Draft:
        draft, own = super().draft(sample), sample.record.fields
        if draft.row.error:
            return draft
        joined = self._joined(own)
        extras = {name: value for name, value in joined.items() if name not in own and name != self._candidate.column}
        return Draft(draft.row._replace(extras=dumps(extras) if extras else None))

    def _add(self, record: Record) -> None:
        place, fields = record
        if self._id not in fields:
            raise InputError(f"{place}: there is no field {self._id!r} to join on. {field_hint(self._id, fields)}")
        key = as_text(fields[self._id])
        if key in self._answers:
            raise InputError(f"{place}: the id {key!r} is also at {self._answers[key].place}. Make the ids unique.")
        self._answers[key] = record

    def _joined(self, fields: Fields) -> Fields:
        key = as_text(fields[self._id])
        if key not in self._answers:
            raise RowError(f"{self._source} has no answer with the id {key!r}. Add one, or leave it out with `where`")
        return self._answers[key].fields

    def _stored_answer(self, fields: Fields) -> str:
        return super()._stored_answer(self._joined(fields))
