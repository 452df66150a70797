"""What answers cost and how long they took, as a run's summary and record hold it. No version's id depends on it."""

from typing import NotRequired, TypedDict


class CandidateCost(TypedDict):
    """A figure is `None` unless it is known for every answer. Costs are in the currency of the `price`."""

    candidate: str
    answers: int
    prompt_tokens: int | None
    output_tokens: int | None
    cost: float | None
    """Of all its answers, whenever they were generated."""
    spent: float | None
    """By this run."""
    saved: float | None
    """By reuse."""
    median_seconds: float | None
    p95_seconds: float | None
    """A request that failed counts as endless."""
    second_pass: NotRequired[bool]
    """Set on the entry for its calls as a judge, and for drift."""
