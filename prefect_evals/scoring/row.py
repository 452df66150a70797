"""A row: one candidate's output on one repeat of one sample, with its scores."""

from dataclasses import dataclass
from typing import NotRequired, TypedDict

from prefect_evals.utils.json_text import JsonObject


class RowDrift(TypedDict):
    diverges_at: int | None
    logprob: NotRequired[float]
    tokens: NotRequired[int]
    top_tokens: NotRequired[int]


@dataclass(kw_only=True)
class Row:
    """Its fields are the columns of a version's Parquet files. Those that are not null go into the version's id."""

    benchmark: str
    candidate: str
    sample_id: str
    repeat: int
    input: str
    """The record, as JSON."""
    prompt: str | None
    output: str | None
    target: str | None
    finish_reason: str
    stop: str | None
    error: str | None
    prompt_tokens: int | None
    output_tokens: int | None
    truncated: bool
    token_ids: list[int] | None
    logprobs: list[float] | None
    loglikelihoods: list[float] | None
    transcript: str | None
    # Scoring fills in the rest. The first three are by metric.
    scores: dict[str, float | None] | None = None
    extracted: dict[str, str | None] | None = None
    counts: dict[str, str] | None = None
    drift: RowDrift | None = None

    def to_record(self) -> JsonObject:
        return dict(vars(self))
