"""What the worker asks of an engine, and what the engine gives back."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypedDict, runtime_checkable

from prefect_evals.media.processor import ProcessorSettings
from prefect_evals.utils.json_text import JsonObject

ENDED_EARLY = "the engine ended the request early"
"""The error on a request's last update. It counts only if the tokens so far do not finish the request."""


class _MediaFiles(TypedDict):
    files: list[str]
    """In the prompt's order. They are references into the store, until a lane has copies of them."""


class MediaInput(_MediaFiles, total=False):
    """A prompt's images. A server that takes messages needs only the files."""

    prompt: str
    """The text of the request's ids, in which each image has a placeholder."""
    placeholder: str
    processor: ProcessorSettings
    context: int
    """The most tokens that the request may come to. It is not in the key."""


@dataclass(frozen=True)
class Request:
    """One generation, or one sample's texts to score. Each default is the value at which its setting does nothing."""

    key: str
    token_ids: list[int]
    max_tokens: int
    eos_ids: list[int] = field(default_factory=list)
    stop: list[str] = field(default_factory=list)
    stop_token_ids: list[int] = field(default_factory=list)
    min_tokens: int = 0
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int | None = None
    min_p: float = 0.0
    seed: int | None = None
    beams: int = 1
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    bad_words: list[list[int]] = field(default_factory=list)
    logit_bias: list[tuple[int, float]] = field(default_factory=list)
    json_schema: str | None = None
    logprobs: bool = False
    keep_special_tokens: bool = False
    messages: str | None = None
    """JSON, in place of the ids, for a server that applies its own chat template."""
    continuations: list[tuple[list[int], int]] = field(default_factory=list)
    """To score, and not to generate: what follows `token_ids` in each text, and how many of its last tokens count."""
    hold_stops: tuple[str, str] | None = None
    """The delimiters of the reasoning, in which no stop applies. The first is empty if the prompt has given it."""
    kept_ids: list[int] = field(default_factory=list)
    """Special tokens that stay in the text, because they delimit the reasoning or a call."""
    tools: str | None = None
    """JSON, beside `messages`."""
    loop: str | None = None
    """JSON, if this is a whole conversation. Its lane holds it, and gives the engine each step."""
    kl: str | None = None
    """`exact` or `sampled`: keep the distributions along the one continuation, unless there is a `reference`."""
    reference: str | None = None
    """Another model's `distributions` along it, from which to measure the KL divergence."""
    media: MediaInput | None = None

    @property
    def sure_stops(self) -> list[str]:
        """Those that a server may act on."""
        return [] if self.hold_stops else self.stop

    @property
    def end_ids(self) -> list[int]:
        return sorted({*self.eos_ids, *self.stop_token_ids})


class Completion(NamedTuple):
    """A finished generation, as it is stored. One that came as text has no ids, but the counts that its server gave."""

    key: str
    text: str
    finish_reason: str
    stop: str | None
    token_ids: list[int] | None
    logprobs: list[float] | None = None
    counted_prompt: int | None = None
    counted_output: int | None = None
    loglikelihoods: list[float] | None = None
    greedy: list[bool] | None = None
    """For each continuation, whether each of its tokens was the likeliest."""
    top_tokens: int | None = None
    """How many of all those tokens were."""
    calls: str | None = None
    """JSON: the `tool_calls` that a server read."""
    transcript: str | None = None
    only_reasoned: bool | None = None
    """The server set the reasoning apart, and no text followed it."""
    reasoning: str | None = None
    """What a server set apart from the text."""
    reasoning_fields: str | None = None
    """JSON: the fields of the server's message that held it, which go back to it in a conversation with tools."""
    gave_reason: bool | None = None
    """The server said why it ended, though a `finish_reason` of `unknown` cannot tell a stop from an end token."""
    prompt_cut: bool | None = None
    """The server counted fewer tokens than the prompt has."""
    served_model: str | None = None
    seconds: float | None = None
    """How long it took, less any wait for its turn."""
    extras: str | None = None
    """JSON: what a function returned beside its output."""
    kl: float | None = None
    """From the request's reference, summed over the tokens."""
    kl_is_exact: bool | None = None
    distributions: str | None = None
    """As `distributions.py` packs them."""
    total_prompt: int | None = None
    """Of a conversation, the tokens of all its steps' prompts. Its row shows only those of the first."""

    @property
    def output_tokens(self) -> int | None:
        return self.counted_output if self.token_ids is None else len(self.token_ids)


class Update(NamedTuple):
    """A request's new tokens, or why it will get no more."""

    key: str
    token_ids: list[int]
    error: str | None = None
    logprobs: list[float] | None = None
    whole: Completion | None = None
    """The log-likelihoods; or from a server that gives only text, that text before it is cut at its stop."""
    starts_over: bool = False
    """A retry has begun, so the tokens so far are void."""
    served_model: str | None = None
    """The model that answered, as a server names it."""
    seconds: float | None = None
    """Since the request's turn came, from a runner that knows."""
    prompt_tokens: int | None = None
    """With those of its images."""


class WorkloadSize(NamedTuple):
    """The most that any of some requests, and of their adapters, asks for."""

    prompt_tokens: int
    new_tokens: int
    total_tokens: int
    has_schemas: bool
    beams: int = 1
    has_logprobs: bool = False
    rank: int = 0
    modules: tuple[str, ...] = ()
    """The last parts of the adapted layers' names."""
    scores: bool = False
    generates: bool = True
    images: int = 0
    has_plain_texts: bool = True
    """Whether any request has no image."""


class LoadConfig(NamedTuple):
    """What a lane will ask of its engine, for those that are sized when they load."""

    prompt_tokens: int
    new_tokens: int
    total_tokens: int
    adapters: int
    rank: int
    grammar_tokenizer: str | None
    """A tokenizer's folder, if any request has a JSON schema."""
    compiled: str
    """A folder in which to keep compiled forms of this model on this engine."""
    modules: tuple[str, ...] = ()
    has_logprobs: bool = False
    tokenizer: str | None = None
    """Its file, for a server that takes some settings as text."""
    eos_id: int | None = None
    """The tokenizer's own, for an engine that knows only one end token."""
    vocab_size: int | None = None
    scores: bool = False
    generates: bool = True
    images: int = 0
    """The most in one request."""
    original_folder: str | None = None
    """The model's, which has its processor."""
    seeing_folder: str | None = None
    """Where the engine converts models, the build that takes images."""


class WorkerOptions(TypedDict):
    """The `options` that `describe`, `load` and `build` get. Each engine adds the fields of its `EngineOptions`."""

    name: str
    python: str | None


class ServerWorkerOptions(WorkerOptions):
    """What `ServerOptions.for_worker` gives, with the secrets read."""

    url: str
    model: str
    api_key: str | None
    headers: dict[str, str]
    concurrency: int
    timeout: float
    patience: float
    address: JsonObject
    """The start of the server's identity. It holds no secret."""
    secrets: list[str]


class DeviceSlot(NamedTuple):
    """The accelerators of one lane, and how its engine is given them."""

    devices: list[str]
    """Names that hold for the whole host."""
    environment: dict[str, str]
    options: dict[str, str]


@dataclass(frozen=True)
class ServerFacts:
    """What a server's replies show of its capabilities. The store keeps them under these names."""

    lacks: dict[str, str] = field(default_factory=dict)
    """A remedy for each setting that it lacks, and for `likelihoods`, `images` and `adapter`."""
    warnings: dict[str, str] = field(default_factory=dict)
    gives_text: bool = False
    adds_special_tokens: bool | None = None
    echoes: bool | None = None


@dataclass(frozen=True)
class EngineDescription:
    """What `describe` finds on one host, without loading any weights."""

    identity: JsonObject
    """All that shapes an output, such as versions, precision and the kind of device. It is part of every key."""
    recipe: JsonObject | None = None
    """If the model must be converted first, all that shapes the result."""
    slots: list[DeviceSlot] = field(default_factory=list)
    """Where its lanes can run. On a CPU, there are none."""
    server: ServerFacts = field(default_factory=ServerFacts)


class _CheckOutcome(TypedDict):
    compared: str
    """`log-probabilities` or `texts`."""
    acts: bool | None
    """Null where only texts could be compared, and they are equal, which proves nothing."""


class AdapterCheck(_CheckOutcome, total=False):
    """Whether an adapter changes the model's output. Manifests keep it as the adapter's `probe`."""

    difference: float


class Runner(Protocol):
    """A loaded engine, called from one thread. It deals in token ids: the worker detokenizes and applies the stops.

    Raise `EngineError` if another try would not help. After any other error, the engine is started again.
    """

    mixes_adapters: bool
    """Whether `use` may be called while requests run. If not, the worker lets them finish first."""
    gives_logprobs: bool
    """Whether updates carry `logprobs` on request. Without them, the adapter check can compare only texts."""

    def use(self, adapter: str | None) -> None:
        """Run later requests on the base model (`None`, as at first), or on the normalised adapter in this folder."""

    def wants_requests(self) -> bool:
        """Whether it has room for more. While it has none, the worker calls `step`."""

    def add(self, requests: list[Request]) -> None:
        """Queue these and return at once. They may be more than fit in a batch."""

    def step(self) -> list[Update]:
        """Work a little, and return only the new tokens, if any. An update with an `error` fails its request alone."""

    def end(self, key: str) -> None:
        """Drop a request that has finished or failed. Until then, it may run on past its stops and `max_tokens`."""


@runtime_checkable
class Closable(Protocol):
    """A runner with processes of its own to end."""

    def close(self) -> None: ...
