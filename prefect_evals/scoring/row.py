"""A row: one candidate's output on one repeat of one sample, with its scores."""

import json
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict


class RowDrift(TypedDict):
    diverges_at: int | None
    logprob: NotRequired[float]
    tokens: NotRequired[int]
    top_tokens: NotRequired[int]
    kl: NotRequired[float]


@dataclass(kw_only=True)
class Row:
    """Its fields are the columns of a version's Parquet files."""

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
    reasoning: str | None = None
    served_model: str | None = None
    extras: str | None = None
    """JSON: the further fields that came with the output."""
    seconds: float | None = None
    media: list[str] | None = None
    """The paths in the store of the prompt's images, in order."""
    # Scoring fills in the rest. The first three are by metric.
    scores: dict[str, float | None] | None = None
    extracted: dict[str, str | None] | None = None
    counts: dict[str, str] | None = None
    drift: RowDrift | None = None

    def hashed_text(self) -> str:
        """What goes into the version's id. Nulls stay out, so that a new column changes no id."""
        record = {column: value for column, value in vars(self).items() if value is not None}
        record.pop("served_model", None)
        record.pop("seconds", None)
        # It was only copied out of the output.
        if self.output and self.reasoning and all(part in self.output for part in self.reasoning.split("\n\n")):
            del record["reasoning"]
        return _encode(record)

    @classmethod
    def from_hashed_text(
        cls, text: str, reasoning: str | None, served_model: str | None, seconds: float | None
    ) -> "Row":
        unhashed = {"reasoning": reasoning, "served_model": served_model, "seconds": seconds}
        return cls(**_NULLS | json.loads(text) | unhashed)


_NULLS: dict[str, Any] = dict.fromkeys(Row.__annotations__)
_encode = json.JSONEncoder(sort_keys=True, check_circular=False).encode
