"""What passes between a lane, its child process and the engine inside."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol


@dataclass(frozen=True)
class Request:
    """One generation, with every setting resolved."""

    key: str
    token_ids: list[int]
    max_tokens: int
    stop: list[str]
    temperature: float
    top_p: float
    top_k: int | None
    repetition_penalty: float
    keep_special_tokens: bool
    seed: int | None


class Answer(NamedTuple):
    """A finished generation, as it is stored."""

    key: str
    text: str
    finish_reason: str
    stop: str | None
    token_ids: list[int]


class Update(NamedTuple):
    """A request's new tokens, or why it will get no more."""

    key: str
    token_ids: list[int]
    error: str | None = None


class Runner(Protocol):
    """A loaded engine. It knows no text and no end tokens, and goes on until `end` is called."""

    def wants_requests(self) -> bool: ...

    def add(self, requests: list[Request]) -> None: ...

    def step(self) -> list[Update]: ...

    def end(self, key: str) -> None: ...
