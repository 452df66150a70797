"""What a benchmark makes of a record: its id and its few-shot examples."""

from dataclasses import dataclass
from typing import Any

from prefect_evals.dataset.images import ImageReader
from prefect_evals.dataset.prompts.fewshot import ShotPicker
from prefect_evals.dataset.prompts.fields import fields_of_shots
from prefect_evals.dataset.prompts.messages import own_messages
from prefect_evals.dataset.prompts.targets import Expectations
from prefect_evals.dataset.readers import Fields
from prefect_evals.dataset.sources import Record, source_of, source_of_shots
from prefect_evals.errors import InputError, RowError
from prefect_evals.media.references import FIELD as MEDIA
from prefect_evals.spec import Benchmark
from prefect_evals.utils.json_text import as_text, digest, dumps, storable
from prefect_evals.utils.templates import Template, field_hint


@dataclass(frozen=True)
class Sample:
    id: str
    record: Record
    shots: list[Record]
    position: int = 0


class Sampler:
    def __init__(self, benchmark: Benchmark, seed: int, images: ImageReader | None = None) -> None:
        self.images = images
        self._benchmark = benchmark
        self._prompt = None if benchmark.prompt is None else Template("prompt", benchmark.prompt)
        self._prefill = Template("prefill", benchmark.prefill) if benchmark.prefill else None
        self._expectations = Expectations(benchmark)
        self._picker = None
        shots = benchmark.shots
        if shots and shots.count and not benchmark.lm_eval_task:
            own, source = source_of(benchmark), source_of_shots(benchmark)
            is_own = (source.data, source.sheet) == (own.data, own.sheet)
            self._picker = ShotPicker(
                shots, source, fields_of_shots(benchmark), seed, images, id_column=benchmark.id, from_own_data=is_own
            )

    @property
    def has_shots(self) -> bool:
        return self._picker is not None

    @property
    def shots_digest(self) -> str | None:
        return self._picker.digest if self._picker else None

    def identity(self, record: Record, position: int) -> str:
        """The record's own id, or else what it asks, which equal samples share."""
        column = self._benchmark.id
        if column is None:
            asked = self.asked(record.fields)
            return digest(dumps(asked))[:16] if asked else str(position)
        if column not in record.fields:
            raise InputError(f"{record.place}: `id`: there is no field {column!r}. {field_hint(column, record.fields)}")
        if record.fields[column] in (None, ""):
            raise InputError(f"{record.place}: the id {column!r} is blank. Fill it in, or remove `id` from the spec.")
        return storable(as_text(record.fields[column]))

    def sample(self, record: Record, sample_id: str, position: int) -> Sample:
        if not self._picker:
            return Sample(sample_id, record, [], position)
        asked = self.asked(record.fields) or record.fields
        shots = self._picker.pick(record, sample_id, lambda shot: (self.asked(shot.fields) or shot.fields) == asked)
        return Sample(sample_id, record, shots, position)

    def asked(self, fields: Fields) -> Any:
        in_words = self.asked_in_words(fields)
        return [in_words, fields[MEDIA]] if MEDIA in fields else in_words

    def asked_in_words(self, fields: Fields) -> Any:
        if self._benchmark.lm_eval_task:
            return fields
        scored = self._expectations.fields_read(fields)
        tools = self._benchmark.tools
        if tools and tools.column:
            scored |= {tools.column: fields.get(tools.column)}
        if turns := self._benchmark.turns:
            return {turns: fields.get(turns)}
        if self._prefill:
            scored |= self._prefill.fields_read(fields)
        if self._prompt:
            return self._prompt.fields_read(fields) | scored
        try:
            return [own_messages(fields), scored] if scored else own_messages(fields)
        except RowError:
            return scored
