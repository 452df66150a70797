"""Turn one benchmark's samples into one candidate's rows."""

from collections.abc import Iterable
from typing import Any

from prefect_evals.data.formats import Fields
from prefect_evals.data.sources import Record
from prefect_evals.errors import InputError, RowError, suggest
from prefect_evals.jsontext import as_text
from prefect_evals.planning.generators import Generator
from prefect_evals.planning.ledger import PlannedRow
from prefect_evals.planning.requests import make_request
from prefect_evals.planning.settings import request_fields, resolve_settings
from prefect_evals.prompts.messages import Conversation
from prefect_evals.prompts.prompter import MessagePrompter, Prompter, prompter_for
from prefect_evals.prompts.samples import Sample, Target
from prefect_evals.spec import Benchmark, Candidate
from prefect_evals.worker.protocol import Request


class RowPlanner:
    """Works without a model until `bind` gives it one, so that a wrong template is found before any download."""

    def __init__(self, benchmark: Benchmark, candidate: Candidate, seed: int) -> None:
        self._benchmark = benchmark
        self._candidate = candidate
        self._seed = seed
        self._target = Target(benchmark)
        self._conversation = Conversation(benchmark, candidate)
        self._settings = {} if candidate.column else resolve_settings(benchmark, candidate)
        self._fields: dict[str, Any] = {}
        self._bound: tuple[Generator, Prompter | MessagePrompter] | None = None

    def bind(self, generator: Generator) -> dict[str, Any]:
        """Return what was resolved, for the manifest."""
        context, max_tokens = generator.model.context, self._settings["max_tokens"]
        if context and (max_tokens or 1) >= context:
            raise InputError(f"`max_tokens` of {max_tokens or 1} leaves no prompt in a context of {context}. Lower it.")
        prompter = prompter_for(self._benchmark, self._candidate, generator.model)
        self._fields = request_fields(self._settings, generator)
        self._bound = generator, prompter
        return {"generation": self._settings, "chat_template": prompter.chat_template}

    def refuse_if_none_works(self, records: Iterable[Record]) -> None:
        """A fault that every record has is the spec's, not a row's."""
        first_fault = None
        for record in records:
            try:
                self._check_target(self._target.of(record.fields))
                if self._candidate.column:
                    self._stored_answer(record.fields)
                elif self._bound:
                    self._bound[1].render(Sample("", record, []))
                else:
                    self._conversation.of(record.fields)
                return
            except RowError as error:
                first_fault = first_fault or f"no record can be used. {record.place}: {error}"
        raise InputError(first_fault)

    def plan(self, sample: Sample) -> list[tuple[PlannedRow, Request | None]]:
        """A row for each repeat."""
        repeats = range(self._settings.get("repeats", 1))
        row = PlannedRow()
        try:
            row = row._replace(target=self._target.of(sample.record.fields))
            self._check_target(row.target)
            if not self._bound:
                return [(row._replace(output=self._stored_answer(sample.record.fields)), None)]
            generator, prompter = self._bound
            prompt = prompter.render(sample)
            row = row._replace(prompt=prompt)
            encoded = prompter.encode(prompt, self._settings["max_tokens"])
        except RowError as error:
            return [(row._replace(error=f"{sample.record.place}: {error}"), None) for _ in repeats]
        row = row._replace(prompt_tokens=len(encoded.token_ids) or None, truncated=encoded.truncated)
        requests = [make_request(generator, encoded, self._fields, (self._seed, sample.id, each)) for each in repeats]
        return [(row._replace(key=request.key), request) for request in requests]

    def _check_target(self, target: str | None) -> None:
        for scorer in self._benchmark.scorers:
            scorer.check_target(target or "")

    def _stored_answer(self, fields: Fields) -> str:
        column = str(self._candidate.column)
        if column not in fields:
            raise RowError(f"`column`: the record has no field {column!r}. {suggest(column, fields)}")
        if fields[column] is None:
            raise RowError(f"the answer in {column!r} is null. Fill it in, or remove the record")
        return as_text(fields[column])
