"""What a benchmark makes of a record: its id, its target and its shots."""

from dataclasses import dataclass
from typing import Any

from prefect_evals.data.formats import Fields
from prefect_evals.data.sources import Record
from prefect_evals.errors import InputError, RowError, suggest
from prefect_evals.jsontext import as_text, digest, dumps, storable
from prefect_evals.prompts.messages import own_messages
from prefect_evals.prompts.shots import ShotPicker
from prefect_evals.prompts.templates import Template
from prefect_evals.spec import Benchmark


@dataclass(frozen=True)
class Sample:
    id: str
    record: Record
    shots: list[Record]


class Target:
    def __init__(self, benchmark: Benchmark) -> None:
        self._template = None if benchmark.target is None else Template("target", benchmark.target, one_value=True)

    def of(self, fields: Fields) -> str | None:
        if self._template is None:
            return None
        target = self._template.render(fields)
        if not target.strip():
            raise RowError("the target is blank. Fill it in, or remove the record")
        return target


class Sampler:
    def __init__(self, benchmark: Benchmark, seed: int) -> None:
        self._benchmark = benchmark
        self._prompt = None if benchmark.prompt is None else Template("prompt", benchmark.prompt)
        shots = benchmark.shots
        self._picker = shots and ShotPicker(shots, seed, from_own_data=shots.data == benchmark.data)

    def identity(self, record: Record, position: int) -> str:
        """The record's own id, or else what it asks, which equal samples share."""
        if (column := self._benchmark.id) is None:
            asked = self._asked(record.fields)
            return digest(dumps(asked))[:16] if asked else str(position)
        if column not in record.fields:
            raise InputError(f"{record.place}: `id`: there is no field {column!r}. {suggest(column, record.fields)}")
        if record.fields[column] in (None, ""):
            raise InputError(f"{record.place}: the id {column!r} is blank. Fill it in, or remove `id` from the spec.")
        return storable(as_text(record.fields[column]))

    def sample(self, record: Record, sample_id: str) -> Sample:
        if not self._picker:
            return Sample(sample_id, record, [])
        asked = self._asked(record.fields) or record.fields
        shots = self._picker.pick(record, sample_id, lambda shot: (self._asked(shot.fields) or shot.fields) == asked)
        return Sample(sample_id, record, shots)

    def _asked(self, fields: Fields) -> Any:
        if self._prompt:
            return self._prompt.fields_read(fields)
        try:
            return own_messages(fields)
        except RowError:
            return None
