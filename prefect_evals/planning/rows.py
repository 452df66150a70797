"""Turn one benchmark's samples into one candidate's rows."""

import json
import math
from collections.abc import Iterable
from typing import Any

from prefect_evals.dataset.prompts.continuations import Continuations
from prefect_evals.dataset.prompts.messages import Conversation
from prefect_evals.dataset.prompts.renderer import ContextAndContinuation, PromptRenderer
from prefect_evals.dataset.prompts.samples import Sample
from prefect_evals.dataset.prompts.targets import Expectations
from prefect_evals.dataset.readers import Fields
from prefect_evals.dataset.sources import Record
from prefect_evals.engines.tensorrt_llm.prebuilt import require_context_logits
from prefect_evals.engines.worker.protocol import Request
from prefect_evals.errors import InputError, RowError, within
from prefect_evals.planning.requests import make_request, scoring_request
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.run_db import PlannedRow
from prefect_evals.planning.sampling_params import reasoning_fields, request_fields, resolve_settings, with_held_stops
from prefect_evals.scoring.base import BenchmarkKind, Expected
from prefect_evals.spec import Benchmark, Candidate
from prefect_evals.utils.json_text import as_text, storable
from prefect_evals.utils.templates import field_hint

Planned = list[tuple[PlannedRow, Request | None]]


class RowPlanner:
    """Works without a model until `bind` gives it one, so that a wrong template is found before any download."""

    def __init__(
        self, benchmark: Benchmark, candidate: Candidate, seed: int, kind: BenchmarkKind | None = None
    ) -> None:
        self._benchmark = benchmark
        self._candidate = candidate
        self._seed = seed
        self._kind = kind or benchmark.kind
        self._expectations = Expectations(benchmark)
        self._conversation = Conversation(benchmark, candidate)
        if candidate.column and self._kind != "generation":
            raise InputError("a `column` has no log-likelihoods. Leave it out of the benchmark's `candidates`")
        self._settings = (
            {} if candidate.column or self._kind != "generation" else resolve_settings(benchmark, candidate)
        )
        self._fields: dict[str, Any] = {}
        self._generator: ResolvedModel | None = None
        for scorer in benchmark.all_scorers:
            with within(f"scorer {scorer.name!r}"):
                scorer.prepare(self._settings.get("repeats", 1))

    def bind(self, generator: ResolvedModel) -> dict[str, Any]:
        """Return what was resolved, for the manifest."""
        self._generator, model = generator, generator.model
        if self._kind != "generation":
            generator.engine.require_likelihoods()
            require_context_logits(model)
        elif model.context and (max_tokens := self._settings["max_tokens"] or 1) >= model.context:
            raise InputError(
                f"`max_tokens` of {max_tokens} leaves no prompt in a context of {model.context}. Lower it."
            )
        self._renderer = PromptRenderer(self._benchmark, self._candidate, model)
        if self._kind == "generation":
            self._fields = request_fields(self._settings, generator)
            self._fields |= reasoning_fields(self._candidate.reasoning, generator)
        else:
            window = max(1, (model.context or 0) - generator.engine.options.unscorable_tokens)
            manner = {"is_chat": bool(self._renderer.apply_chat), "truncate": bool(self._benchmark.truncate)}
            self._continuations = Continuations(model, window, **manner)
        return {"generation": self._settings, "chat_template": self._renderer.chat_template}

    def refuse_if_none_works(self, records: Iterable[Record]) -> None:
        """A fault that every record has is the spec's, not a row's."""
        first_fault = None
        for position, record in enumerate(records):
            try:
                return self._try(Sample("", record, [], position))
            except RowError as error:
                first_fault = first_fault or f"no record can be used. {record.place}: {error}"
        raise InputError(first_fault)

    def plan(self, sample: Sample) -> Planned:
        """A row for each repeat."""
        row = PlannedRow()
        try:
            expected = self._expected(sample)
            is_plain = len(expected.targets) < 2 and not (expected.choices or expected.calls) and expected.text is None
            row = row._replace(target=expected.target, expected=None if is_plain else _as_json(expected))
            self._check_targets(expected)
            if not self._generator:
                return [(row._replace(output=self._stored_answer(sample.record.fields)), None)]
            if self._kind == "generation":
                row = row._replace(prompt=self._prompt(sample))
                return self._to_generate(row, sample, self._generator)
            pairs = [] if self._kind == "document" else self._pairs(sample, expected)
            row = row._replace(prompt=pairs[0][0] if pairs else expected.text)
            return self._to_score(row, pairs, self._generator)
        except RowError as error:
            return [(row._replace(error=f"{sample.record.place}: {error}"), None)] * self._settings.get("repeats", 1)

    def _to_generate(self, row: PlannedRow, sample: Sample, generator: ResolvedModel) -> Planned:
        encoded = self._renderer.encode(row.prompt or "", self._settings["max_tokens"])
        row = row._replace(prompt_tokens=len(encoded.token_ids) or None, truncated=encoded.truncated)
        fields = with_held_stops(self._fields, self._candidate.reasoning, row.prompt)
        repeats = range(self._settings.get("repeats", 1))
        requests = [make_request(generator, encoded, fields, (self._seed, sample.id, each)) for each in repeats]
        return [(row._replace(key=request.key), request) for request in requests]

    def _to_score(self, row: PlannedRow, pairs: list[ContextAndContinuation], generator: ResolvedModel) -> Planned:
        texts = [*map(self._continuations.of_pair, pairs)] or self._continuations.of_document(row.prompt or "")
        request, truncated = scoring_request(generator, texts), any(text.truncated for text in texts)
        tokens = len(texts[0].ids) - texts[0].scored
        return [(row._replace(key=request.key, prompt_tokens=tokens, truncated=truncated), request)]

    def _try(self, sample: Sample) -> None:
        self._check_targets(self._expected(sample))
        if self._candidate.column:
            self._stored_answer(sample.record.fields)
        elif self._kind == "document":
            return
        elif self._generator:
            self._prompt(sample)
        else:
            self._conversation.of(sample.record.fields)

    def _expected(self, sample: Sample) -> Expected:
        return self._expectations.of(sample.record.fields)

    def _prompt(self, sample: Sample) -> str:
        return self._renderer.render(sample)

    def _pairs(self, sample: Sample, expected: Expected) -> list[ContextAndContinuation]:
        return self._renderer.pairs(sample, expected)

    def _check_targets(self, expected: Expected) -> None:
        for scorer in self._benchmark.all_scorers:
            scorer.check_expected(expected)

    def _stored_answer(self, fields: Fields) -> str:
        column = str(self._candidate.column)
        if column not in fields:
            raise RowError(f"`column`: the record has no field {column!r}. {field_hint(column, fields)}")
        # NaN is how pandas and NumPy write a missing value.
        if (answer := fields[column]) is None or (isinstance(answer, float) and not math.isfinite(answer)):
            raise RowError(f"the answer in {column!r} is {as_text(answer)}. Fill it in, or remove the record")
        return as_text(fields[column])


def _as_json(expected: Expected) -> str:
    targets, choices = ([*map(storable, texts)] for texts in (expected.targets, expected.choices))
    return json.dumps(expected._replace(targets=targets, choices=choices))
