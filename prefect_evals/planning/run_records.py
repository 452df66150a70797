"""What goes into the run database, and what comes out."""

import json
import sqlite3
import struct
from typing import NamedTuple, TypedDict

from prefect_evals.engines.worker.protocol import Completion, Request
from prefect_evals.scoring.base import Expected
from prefect_evals.scoring.row import Row

_DEFAULTS = {name: value for name, value in vars(Request("", [], 0)).items() if name not in ("key", "token_ids")}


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


class UnscoredRow(NamedTuple):
    """A row with its request's outcome, and what else scoring needs of it."""

    row: Row
    position: int
    expected: Expected
    greedy: list[bool] | None
    only_reasoned: bool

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
        return Request(self.key, list(token_ids), **json.loads(self.settings))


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
    prompt_tokens: int
    new_tokens: int
    context: int
    """A conversation with tools may grow to this."""
    beams: int
    has_schema: bool
    has_logprobs: bool
    is_scoring: bool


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


class RawReply(NamedTuple):
    prompt: str | None
    output: str | None
    finish_reason: str | None
    error: str | None


def request_columns(fingerprint: str, request: Request) -> RequestColumns:
    settings = {name: value for name, value in vars(request).items() if value != _DEFAULTS.get(name, value)}
    to_score = sum(len(token_ids) for token_ids, _ in request.continuations)
    return RequestColumns(
        key=request.key,
        fingerprint=fingerprint,
        tokens=_pack_tokens(request.token_ids),
        settings=json.dumps(settings),
        weight=len(request.token_ids) + (to_score or request.max_tokens),
        prompt_tokens=len(request.token_ids),
        new_tokens=request.max_tokens,
        context=(json.loads(request.loop)["reach"] or 0) if request.loop else 0,
        beams=request.beams,
        has_schema=bool(request.json_schema),
        has_logprobs=request.logprobs,
        is_scoring=bool(request.continuations),
    )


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
    )


def unscored_row(found: sqlite3.Row) -> UnscoredRow:
    token_ids, logprobs = json.loads(found["logprobs"]) if found["logprobs"] else (None, None)
    loglikelihoods, greedy, _ = json.loads(found["likelihoods"]) if found["likelihoods"] else (None, None, None)
    row = Row(
        benchmark=found["benchmark"],
        candidate=found["candidate"],
        sample_id=found["id"],
        repeat=found["repeat"],
        input=found["input"],
        prompt=found["prompt"],
        output=found["output"],
        target=found["target"],
        finish_reason=found["finish_reason"] if found["error"] is None else "error",
        stop=found["stop"],
        error=found["error"],
        prompt_tokens=found["prompt_tokens"],
        output_tokens=found["output_tokens"],
        truncated=bool(found["truncated"]),
        token_ids=token_ids,
        logprobs=logprobs,
        loglikelihoods=loglikelihoods,
        transcript=found["transcript"],
    )
    targets = [] if row.target is None else [row.target]
    expected = Expected(*json.loads(found["expected"])) if found["expected"] else Expected(targets)
    return UnscoredRow(row, found["position"], expected, greedy, bool(found["only_reasoned"]))
