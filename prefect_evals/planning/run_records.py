"""What goes into the run database, and what comes out."""

import functools
import json
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

from prefect_evals.dataset.sources import Record
from prefect_evals.engines.worker.protocol import Completion, Request
from prefect_evals.scoring.base import Expected
from prefect_evals.scoring.row import Row
from prefect_evals.utils.json_text import Fields, JsonObject, loads, storable

Route = Callable[[Fields], str]
"""Picks the one candidate that answers a record."""
Pair = tuple[str, str]
"""A benchmark and a candidate."""
Cells = tuple[Any, ...]
"""A line of a table, as SQLite takes and gives it. Between processes it costs far less than a named tuple."""

_USUAL_IMAGE_TOKENS = 1000
# Qwen's processors go this far.
_MOST_IMAGE_TOKENS = 16_400
_DEFAULTS = {name: value for name, value in vars(Request("", [], 0)).items() if name not in ("key", "token_ids")}


class StoredSample(NamedTuple):
    position: int
    id: str
    place: str
    input: str
    """The record, as JSON."""

    @property
    def record(self) -> Record:
        return Record(self.place, loads(self.input))


class RowId(NamedTuple):
    benchmark: str
    candidate: str
    position: int
    """The sample's, in the benchmark's data."""
    repeat: int


class PlannedRow(NamedTuple):
    """A row before generation. It has a request's `key`, an `output` from the data, or an `error`."""

    target: str | None = None
    prompt: str | None = None
    prompt_tokens: int | None = None
    truncated: bool = False
    key: str | None = None
    output: str | None = None
    error: str | None = None
    expected: str | None = None
    """As JSON, where it is more than the target."""
    finish_reason: str | None = None
    """This and the rest come with an `output` from a stored version."""
    likelihoods: str | None = None
    transcript: str | None = None
    extras: str | None = None
    media: str | None = None
    """The references of its images, with spaces between them."""


class UnscoredRow(NamedTuple):
    """A row with its request's outcome, and what else scoring needs of it."""

    row: Row
    position: int
    expected: Expected
    greedy: list[bool] | None
    only_reasoned: bool
    gave_reason: bool

    @property
    def id(self) -> RowId:
        return RowId(self.row.benchmark, self.row.candidate, self.position, self.row.repeat)


class PackedRequest(NamedTuple):
    """A request as the run database and the shards hold it."""

    key: str
    tokens: bytes
    settings: str
    weight: int
    """Its prompt's tokens, and the most that it may add."""
    is_stored: bool
    """A fresh run asks for what the store has already."""

    def unpack(self) -> Request:
        token_ids = struct.unpack(f">{len(self.tokens) // 4}I", self.tokens)
        return Request(self.key, list(token_ids), **_parsed_settings(self.settings))


# Most requests of a shard have the same.
_parsed_settings = functools.lru_cache(maxsize=8)(json.loads)


def _pack_tokens(token_ids: list[int]) -> bytes:
    """Big-endian, so that sorting the bytes brings shared prefixes together."""
    return struct.pack(f">{len(token_ids)}I", *token_ids)


class RequestCounts(TypedDict):
    """Rows by what became of them. Of several rows with one new request, one is generated and the rest are reused."""

    generated: int
    missing: int
    reused: int
    failed: int


class RequestColumns(NamedTuple):
    key: str
    fingerprint: str
    tokens: bytes
    settings: str
    weight: int


class SizeColumns(NamedTuple):
    """What a request asks of an engine."""

    fingerprint: str
    prompt_tokens: int
    new_tokens: int
    context: int
    """A conversation with tools, or a prompt with images, may grow to this."""
    beams: int
    has_schema: bool
    has_logprobs: bool
    is_scoring: bool
    images: int


class OutcomeColumns(NamedTuple):
    key: str
    fresh: bool
    output: str
    finish_reason: str
    stop: str | None
    prompt_tokens: int | None
    output_tokens: int | None
    logprobs: str | None
    likelihoods: str | None
    transcript: str | None
    only_reasoned: bool | None
    reasoning: str | None
    gave_reason: bool | None
    prompt_cut: bool | None
    served_model: str | None
    kl: float | None
    kl_is_exact: bool | None
    distributions: str | None
    seconds: float | None
    extras: str | None
    total_prompt: int | None


class FoundRow(NamedTuple):
    """A row joined with its sample and its outcome."""

    benchmark: str
    candidate: str
    sample_id: str
    position: int
    repeat: int
    input: str
    prompt: str | None
    target: str | None
    expected: str | None
    truncated: int | None
    stop: str | None
    output_tokens: int | None
    logprobs: str | None
    only_reasoned: int | None
    reasoning: str | None
    gave_reason: int | None
    prompt_cut: int | None
    served_model: str | None
    output: str | None
    error: str | None
    finish_reason: str
    prompt_tokens: int | None
    likelihoods: str | None
    transcript: str | None
    extras: str | None
    seconds: float | None
    media: str | None


class RawReply(NamedTuple):
    prompt: str | None
    output: str | None
    finish_reason: str | None
    error: str | None


@dataclass
class PlannedBatch:
    """Rows and their requests, ready to be written."""

    rows: list[Cells] = field(default_factory=list)
    requests: list[Cells] = field(default_factory=list)
    sizes: set[SizeColumns] = field(default_factory=set)
    _latest_settings: tuple[JsonObject | None, str] = (None, "")

    def add_row(self, row_id: RowId, row: PlannedRow) -> None:
        self.rows.append((*row_id, *[storable(value) if isinstance(value, str) else value for value in row]))

    def add_request(self, fingerprint: str, request: Request) -> None:
        to_score = sum(len(token_ids) for token_ids, _ in request.continuations)
        images = len(request.media["files"]) if request.media else 0
        weight = len(request.token_ids) + (to_score or request.max_tokens) + images * _USUAL_IMAGE_TOKENS
        columns = RequestColumns(
            request.key, fingerprint, _pack_tokens(request.token_ids), self._settings_of(request), weight
        )
        self.requests.append(tuple(columns))
        size = SizeColumns(
            fingerprint=fingerprint,
            prompt_tokens=len(request.token_ids),
            new_tokens=request.max_tokens,
            context=_reach(request),
            beams=request.beams,
            has_schema=bool(request.json_schema),
            has_logprobs=request.logprobs,
            is_scoring=bool(request.continuations),
            images=images,
        )
        self.sizes.add(size)

    def _settings_of(self, request: Request) -> str:
        """As JSON, without the defaults. Most requests have those of the one before."""
        settings = vars(request) | {"key": None, "token_ids": None}
        if settings != self._latest_settings[0]:
            changed = {name: value for name, value in settings.items() if value != _DEFAULTS.get(name, value)}
            self._latest_settings = settings, json.dumps(changed)
        return self._latest_settings[1]


def _reach(request: Request) -> int:
    if request.media:
        most = len(request.token_ids) + request.max_tokens + len(request.media["files"]) * _MOST_IMAGE_TOKENS
        return min(most, request.media.get("context", 0))
    return (json.loads(request.loop)["reach"] or 0) if request.loop else 0


def outcome_columns(completion: Completion, fresh: bool) -> OutcomeColumns:
    logprobs = [completion.token_ids, completion.logprobs]
    likelihoods = [completion.loglikelihoods, completion.greedy, completion.top_tokens]
    return OutcomeColumns(
        key=completion.key,
        fresh=fresh,
        output=completion.text,
        finish_reason=completion.finish_reason,
        stop=completion.stop,
        prompt_tokens=completion.counted_prompt,
        output_tokens=completion.output_tokens,
        logprobs=None if completion.logprobs is None else json.dumps(logprobs),
        likelihoods=None if completion.loglikelihoods is None else json.dumps(likelihoods),
        transcript=completion.transcript,
        only_reasoned=completion.only_reasoned,
        reasoning=completion.reasoning,
        gave_reason=completion.gave_reason,
        prompt_cut=completion.prompt_cut,
        served_model=completion.served_model,
        kl=completion.kl,
        kl_is_exact=completion.kl_is_exact,
        distributions=completion.distributions,
        seconds=completion.seconds,
        extras=completion.extras,
        total_prompt=completion.total_prompt,
    )


def unscored_row(cells: Cells) -> UnscoredRow:
    found = FoundRow._make(cells)
    token_ids, logprobs = json.loads(found.logprobs) if found.logprobs else (None, None)
    loglikelihoods, greedy, _ = json.loads(found.likelihoods) if found.likelihoods else (None, None, None)
    row = Row(
        benchmark=found.benchmark,
        candidate=found.candidate,
        sample_id=found.sample_id,
        repeat=found.repeat,
        input=found.input,
        prompt=found.prompt,
        output=found.output,
        target=found.target,
        finish_reason=found.finish_reason if found.error is None else "error",
        stop=found.stop,
        error=found.error,
        prompt_tokens=found.prompt_tokens,
        output_tokens=found.output_tokens,
        truncated=bool(found.truncated or found.prompt_cut),
        token_ids=token_ids,
        logprobs=logprobs,
        loglikelihoods=loglikelihoods,
        transcript=found.transcript,
        reasoning=found.reasoning,
        served_model=found.served_model,
        extras=found.extras,
        seconds=found.seconds,
        media=found.media.split() if found.media else None,
    )
    targets = [] if row.target is None else [row.target]
    expected = Expected(*json.loads(found.expected)) if found.expected else Expected(targets)
    return UnscoredRow(row, found.position, expected, greedy, bool(found.only_reasoned), bool(found.gave_reason))
