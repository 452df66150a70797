"""The one rule for stop strings."""

from collections.abc import Iterable, Sequence


def first_stop(text: str, stops: Iterable[str], reasoning: Sequence[str] | None = None) -> tuple[int, str] | None:
    """Where the winning stop starts, and which it is: the first to finish, and of those the first to start."""
    skipped = _end_of_reasoning(text, *reasoning) if reasoning else 0
    starts = {stop: text.find(stop, skipped) for stop in stops}
    matches = [(start + len(stop), start, stop) for stop, start in starts.items() if start >= 0]
    return min(matches)[1:] if matches else None


def _end_of_reasoning(text: str, opening: str, closing: str) -> int:
    """With the blank lines that follow it. A text that may yet turn out to open it counts as reasoning."""
    if closing in text:
        return len(text) - len(text.partition(closing)[2].lstrip())
    head = text.lstrip()
    return len(text) if head.startswith(opening) or opening.startswith(head) else 0


def safe_to_delegate(stops: Sequence[str]) -> list[str]:
    """The stops that a server may apply itself: cutting the text at one cannot hide another that starts earlier."""
    able = [stop for stop in stops if not any(other in stop[:-1] for other in stops)]

    def can_lose(stop: str, other: str) -> bool:
        return any(other.endswith(stop[:length]) for length in range(1, len(stop) + 1))

    return [stop for stop in able if not any(can_lose(stop, other) for other in able if other != stop)]
