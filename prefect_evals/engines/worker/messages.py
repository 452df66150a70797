"""The messages between a parent process and its worker. Each is one line of JSON, tagged with its class's name.

The parent's first line holds the job's arguments. Every job ends with `Result` or `Failure`. In between, the job
`serve` takes turns with its lane:

    worker                                          lane
    EnteredPhase, AdapterChecked, AdapterFailed ->        while it loads
    Ready                                       ->
                                                <-  Submit, Step or Finish: exactly one for each Ready
    Progress, PartialText, EnteredPhase, ...    ->        until it has room for more
    Ready                                       ->        or, after Finish, Result

The worker does nothing between `Ready` and the lane's reply. Requests from earlier turns may still be running, and
their completions come in later turns.
"""

import dataclasses
import json
import os
from dataclasses import dataclass
from typing import Any, ClassVar

from prefect_evals.engines.worker.protocol import AdapterCheck, Completion, Request

WARNING_PREFIX = "prefect-evals warns: "
"""Starts a line on the worker's standard error that the user should see."""


class Message:
    kinds: ClassVar[dict[str, type["Message"]]] = {}

    def __init_subclass__(cls) -> None:
        Message.kinds[cls.__name__] = cls

    @classmethod
    def from_json(cls, **fields: Any) -> "Message":
        return cls(**fields)


@dataclass(frozen=True)
class Submit(Message):
    """Run these requests, on the base model or on the adapter in this folder."""

    requests: list[Request]
    adapter: str | None
    tokenizer_file: str | None
    drain: bool
    """Finish all that is running before the next `Ready`."""

    @classmethod
    def from_json(cls, **fields: Any) -> "Submit":
        fields["requests"] = [Request(**request) for request in fields["requests"]]
        return cls(**fields)


@dataclass(frozen=True)
class Step(Message):
    """Run one step of the engine, after which the lane may have new requests."""


@dataclass(frozen=True)
class Finish(Message):
    """Finish all that is running, and end."""


@dataclass(frozen=True)
class Ready(Message):
    """The engine has room for more requests."""


@dataclass(frozen=True)
class EnteredPhase(Message):
    phase: str
    """`load`, `warm_up` or `generate`."""
    adapter: str | None = None
    """The adapter that it is loading or checking."""


@dataclass(frozen=True)
class AdapterChecked(Message):
    adapter: str
    check: AdapterCheck


@dataclass(frozen=True)
class AdapterFailed(Message):
    """An adapter could not be loaded. Its requests will fail with this error."""

    error: str


@dataclass(frozen=True)
class Progress(Message):
    """What has happened since the last of these."""

    completions: list[Completion]
    failures: dict[str, str]
    """The errors, by the requests' keys."""
    tokens: int
    under_way: float
    """The running requests, each counted by the share of it that is done."""
    first_token_waits: list[float]

    @classmethod
    def from_json(cls, **fields: Any) -> "Progress":
        fields["completions"] = [Completion(*values) for values in fields["completions"]]
        return cls(**fields)


@dataclass(frozen=True)
class PartialText(Message):
    """When streaming, the one request's text so far."""

    text: str


@dataclass(frozen=True)
class Result(Message):
    value: Any


@dataclass(frozen=True)
class Failure(Message):
    error: str
    is_permanent: bool
    """Another try would not fix it."""


def as_line(value: object) -> str:
    tagged = {"kind": type(value).__name__, **vars(value)} if isinstance(value, Message) else value
    return json.dumps(tagged, default=_as_json) + "\n"


def read_message(line: str | bytes) -> Message:
    fields = json.loads(line)
    return Message.kinds[fields.pop("kind")].from_json(**fields)


def _as_json(value: Any) -> object:
    return vars(value) if dataclasses.is_dataclass(value) else os.fspath(value)
