"""The one rule for stop strings."""

from collections.abc import Iterable


def first_stop(text: str, stops: Iterable[str]) -> tuple[int, str] | None:
    """Where the winning stop starts, and which it is: the first to finish, and of those the first to start."""
    matches = [(start + len(stop), start, stop) for stop in stops if (start := text.find(stop)) >= 0]
    return min(matches)[1:] if matches else None
