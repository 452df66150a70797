"""Where a lane's time went, as a run's summary and record hold it."""

from typing import NotRequired

# Before Python 3.12, pydantic reads no other.
from typing_extensions import TypedDict

PHASES = ("build", "load", "warm_up", "generate")


class Spread(TypedDict):
    min: float
    median: float
    max: float


class LaneTiming(TypedDict):
    candidates: list[str]
    seconds: dict[str, float]
    """By each of `PHASES`."""
    tool_wait_seconds: float
    output_tokens: int
    tokens_per_second: float | None
    time_to_first_token: Spread | None
    host: str
    speeds: NotRequired[dict[str, float]]
    """By candidate, its own output tokens a second."""
    second_pass: NotRequired[bool]
    """Set for a lane of judges or of drift."""
