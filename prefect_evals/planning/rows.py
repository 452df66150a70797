"""Turn one benchmark's samples into one candidate's rows."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NotRequired, TypedDict

from prefect_evals.dataset.prompts.continuations import Continuations, Scorable
from prefect_evals.dataset.prompts.messages import Conversation
from prefect_evals.dataset.prompts.renderer import ContextAndContinuation, PromptRenderer
from prefect_evals.dataset.prompts.samples import Sample
from prefect_evals.dataset.prompts.targets import Expectations
from prefect_evals.dataset.readers import Fields
from prefect_evals.dataset.sources import Record
from prefect_evals.engines.worker.protocol import Request
from prefect_evals.errors import InputError, RowError, within
from prefect_evals.media.processor import ProcessorSettings
from prefect_evals.media.references import media_of, usable_media_of
from prefect_evals.models.model import Model
from prefect_evals.planning.delimiters import refuse_open_reasoning, with_delimiters
from prefect_evals.planning.request_keys import make_request, scoring_request, with_media
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.run_records import PlannedRow
from prefect_evals.planning.sampling_params import (
    RequestFields,
    reasoning_token_ids,
    recorded_settings,
    request_fields,
    resolve_settings,
    with_held_stops,
)
from prefect_evals.planning.sight import require_sight
from prefect_evals.scoring.base import BenchmarkKind, Expected
from prefect_evals.spec import PLACEMENT_KEYS, Benchmark, Candidate, Generation
from prefect_evals.utils.json_text import JsonObject, as_text, digest, storable
from prefect_evals.utils.templates import field_hint

Planned = list[tuple[PlannedRow, Request | None]]

_NO_PART_OF_A_PROMPT = {"model", "revision", "adapter", "merge", "engine", "tokenizer", "generation", *PLACEMENT_KEYS}


class Draft(NamedTuple):
    """A sample's row as far as neither weights nor settings shape it, so that candidates can share it."""

    row: PlannedRow
    texts: Sequence[Scorable] = ()


class RecordedTools(TypedDict):
    protocol: str
    dialect: NotRequired[str]
    constrained: bool
    system: str | None
    code: str | None
    functions: Sequence[object]


@dataclass(frozen=True)
class PromptSetup:
    """How one candidate is prompted on one benchmark."""

    settings: Generation | None
    """Unless texts are scored, and none is generated."""
    chat_template: str | None
    tools: RecordedTools | None = None
    placeholder: str | None = None
    """What stands for an image in its prompts."""
    processor: ProcessorSettings | None = None

    @property
    def has_schemas(self) -> bool:
        return bool((self.tools and self.tools["constrained"]) or (self.settings and self.settings.json_schema))

    def for_the_manifest(self) -> JsonObject:
        generation = recorded_settings(self.settings) if self.settings else {}
        tools = {"tools": self.tools} if self.tools else {}
        processor = {"processor": self.processor} if self.processor else {}
        return {"generation": generation, "chat_template": self.chat_template, **tools, **processor}


def scoring_window(resolved: ResolvedModel) -> int:
    """The most tokens of a text that can be scored at once."""
    return max(1, (resolved.model.context or 0) - resolved.engine.capabilities.unscorable_tokens)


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
        generates = self._kind == "generation" and not candidate.column
        self._settings = resolve_settings(benchmark, candidate) if generates else Generation()
        self._repeats = self._settings.repeats or 1
        self._fields: RequestFields = {}
        self._resolved: ResolvedModel | None = None

    @property
    def recipe(self) -> tuple[Benchmark, Candidate, int, ResolvedModel | None]:
        """All that a worker needs to make this planner again."""
        return self._benchmark, self._candidate, self._seed, self._resolved

    @property
    def fingerprint(self) -> str:
        assert self._resolved
        return self._resolved.fingerprint

    @property
    def prompting(self) -> str:
        """Planners of one benchmark that agree in this make the same drafts."""
        candidate = self._candidate.model_dump(mode="json", exclude=_NO_PART_OF_A_PROMPT)
        if not self._resolved:
            return digest(candidate)
        model, tokenizer = self._resolved.model, self._resolved.model.tokenizer
        spelling = tokenizer and (tokenizer.digest, tokenizer.chat_template, tokenizer.special_tokens, tokenizer.bos_id)
        limits = model.context, model.vocab_size, scoring_window(self._resolved)
        template = model.chat_template(for_images=self._benchmark.has_images)
        has_schema = bool(self._settings.json_schema)
        return digest(candidate, spelling, template, tokenizer and tokenizer.eos_id, limits, has_schema)

    @property
    def may_refuse_later(self) -> bool:
        """Whether a sample past the first could raise an `InputError` that is the spec's."""
        benchmark = self._benchmark
        if benchmark.tools or benchmark.lm_eval_task or (benchmark.shots and benchmark.shots.count):
            return True
        return bool(self._resolved) and not self._renderer.takes_a_system_prompt

    def prepare_scorers(self) -> None:
        for scorer in self._benchmark.all_scorers:
            with within(f"scorer {scorer.name!r}"):
                scorer.prepare(self._repeats)

    def bind(self, resolved: ResolvedModel) -> PromptSetup:
        self._resolved, model = resolved, resolved.model
        self._candidate = with_delimiters(self._candidate, model.tokenizer)
        if self._benchmark.has_images:
            require_sight(resolved, self._settings)
        if self._kind != "generation":
            resolved.engine.require_loglikelihoods(model)
            self._renderer = PromptRenderer(self._benchmark, self._candidate, model)
            is_chat, truncate = bool(self._renderer.apply_chat), bool(self._benchmark.truncate)
            self._continuations = Continuations(model, scoring_window(resolved), is_chat=is_chat, truncate=truncate)
            return self._setup(None, model)
        max_tokens = self._settings.max_tokens or 1
        if model.context and max_tokens >= model.context:
            raise InputError(
                f"`max_tokens` of {max_tokens} leaves no prompt in a context of {model.context}. Lower it."
            )
        self._renderer = PromptRenderer(self._benchmark, self._candidate, model)
        self._fields = request_fields(self._settings, resolved)
        if kept_ids := reasoning_token_ids(self._candidate.reasoning, resolved):
            self._fields["kept_ids"] = kept_ids
        return self._setup(self._settings, model)

    def _setup(self, settings: Generation | None, model: Model) -> PromptSetup:
        placeholder = self._renderer.placeholder
        processor = model.processor.settings if placeholder and model.processor else None
        return PromptSetup(settings, self._renderer.chat_template, placeholder=placeholder, processor=processor)

    def refuse_if_none_works(self, records: Iterable[Record]) -> None:
        """An error that every record has is the spec's, not a row's."""
        first_error = None
        for position, record in enumerate(records):
            try:
                return self._try(Sample("", record, [], position))
            except RowError as error:
                first_error = first_error or f"no record can be used. {record.place}: {error}"
        raise InputError(first_error)

    def plan(self, sample: Sample) -> Planned:
        """A row for each repeat."""
        return self.finish(self.draft(sample), sample)

    def draft(self, sample: Sample) -> Draft:
        row = PlannedRow()
        try:
            expected = self._expected(sample)
            is_plain = len(expected.targets) < 2 and not (expected.choices or expected.calls) and expected.text is None
            row = PlannedRow(target=expected.target, expected=None if is_plain else _as_json(expected))
            self._check_targets(expected)
            if self._benchmark.has_images:
                row = row._replace(media=" ".join(self._media(sample)) or None)
            if not self._resolved:
                return Draft(row._replace(output=self._stored_answer(sample.record.fields)))
            if self._kind == "generation":
                prompt = self._prompt(sample)
                # A schema leaves no room to reason.
                return Draft(
                    row._replace(prompt=self._past_reasoning(prompt) if self._settings.json_schema else prompt)
                )
            pairs = [] if self._kind == "document" else self._pairs(sample, expected)
            pairs = [(self._past_reasoning(context), continuation) for context, continuation in pairs]
            row = row._replace(prompt=pairs[0][0] if pairs else expected.text)
            texts = [*map(self._continuations.of_pair, pairs)] or self._continuations.of_document(row.prompt or "")
            return Draft(row, texts)
        except RowError as error:
            return Draft(_failed(row, sample, error))

    def finish(self, draft: Draft, sample: Sample) -> Planned:
        """Give the draft this candidate's requests."""
        if draft.row.error or not self._resolved:
            return [(draft.row, None)] * self._repeats
        if self._kind != "generation":
            return self._to_score(draft.row, list(draft.texts), self._resolved)
        try:
            return self._to_generate(draft.row, sample, self._resolved)
        except RowError as error:
            return [(_failed(draft.row, sample, error), None)] * self._repeats

    def answer_in(self, output: str, prompt: str | None) -> str | None:
        """`None` if the reasoning has not ended."""
        return self._candidate.reasoning.answer_in(output, prompt) if self._candidate.reasoning else output

    def _media(self, sample: Sample) -> list[str]:
        """A column's answer needs no image, and its row has them only to be shown."""
        records = [*sample.shots, sample.record] if self._resolved else [sample.record]
        return [reference for record in records for reference in usable_media_of(record.fields)]

    def _past_reasoning(self, prompt: str) -> str:
        """Where a chat template opens the reasoning, what follows would be taken for the start of a thought."""
        reasoning = self._candidate.reasoning
        if not (reasoning and self._renderer.apply_chat):
            return prompt
        prompt = reasoning.closed_in(prompt)
        if self._kind != "generation":
            refuse_open_reasoning(prompt)
        return prompt

    def _to_generate(self, row: PlannedRow, sample: Sample, resolved: ResolvedModel) -> Planned:
        encoded = self._renderer.encode(row.prompt or "", self._settings.max_tokens)
        row = row._replace(prompt_tokens=len(encoded.token_ids) or None, truncated=encoded.truncated)
        fields = with_held_stops(self._fields, self._candidate.reasoning, row.prompt)
        draws = [(self._seed, sample.id, repeat) for repeat in range(self._repeats)]
        requests = [make_request(resolved.fingerprint, encoded, fields, draw) for draw in draws]
        return [self._planned(row, request) for request in requests]

    def _planned(self, row: PlannedRow, request: Request) -> tuple[PlannedRow, Request]:
        if row.media and self._resolved:
            files, placeholder = row.media.split(), self._renderer.placeholder
            request = with_media(request, self._resolved.model, files, row.prompt, placeholder)
            # Only the engine learns how many tokens the images take.
            row = row._replace(prompt_tokens=None)
        return row._replace(key=request.key), request

    def _to_score(self, row: PlannedRow, texts: list[Scorable], resolved: ResolvedModel) -> Planned:
        request, truncated = scoring_request(resolved.fingerprint, texts), any(text.truncated for text in texts)
        tokens = len(texts[0].ids) - texts[0].scored
        return [self._planned(row._replace(prompt_tokens=tokens, truncated=truncated), request)]

    def _try(self, sample: Sample) -> None:
        self._check_targets(self._expected(sample))
        # A scorer may read the fields that a joined file adds.
        for scorer in () if self._candidate.data else self._benchmark.all_scorers:
            scorer.check_record(sample.record.fields)
        if self._candidate.column:
            self._stored_answer(sample.record.fields)
        elif self._kind == "document":
            return
        elif self._resolved:
            self._prompt(sample)
        else:
            self._conversation.of(sample.record.fields)
            if self._benchmark.has_images:
                media_of(sample.record.fields)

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


def _failed(row: PlannedRow, sample: Sample, error: RowError) -> PlannedRow:
    return row._replace(error=f"{sample.record.place}: {error}")


def _as_json(expected: Expected) -> str:
    targets, choices = ([*map(storable, texts)] for texts in (expected.targets, expected.choices))
    return json.dumps(expected._replace(targets=targets, choices=choices))
