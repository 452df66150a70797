"""The keys of a spec. `docs/spec.md` is their reference."""

import datetime
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, SerializeAsAny, model_validator

from prefect_evals.engines.options import ENGINES, EngineOptions
from prefect_evals.errors import suggest
from prefect_evals.locations import without_query
from prefect_evals.prompts.templates import check_syntax
from prefect_evals.scoring.scorers import SCORERS, Scorer
from prefect_evals.section import Section, Text, chosen_by_name, one_or_many


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _data_source(value: Any) -> Any:
    if isinstance(value, Mapping | HubData):
        return HubData.model_validate(value)
    if not value or not isinstance(value, str | os.PathLike):
        raise ValueError("expected a path, URL or glob, or {hub: ID, split: NAME}")
    return os.fspath(value)


def _valid_schema(schema: dict[str, JsonValue]) -> dict[str, JsonValue]:
    import jsonschema

    try:
        jsonschema.validators.validator_for(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"not a valid JSON schema, at {error.json_path}: {error.message}") from None
    return schema


def _adapter_source(value: Any) -> Any:
    return {"path": value} if isinstance(value, str | os.PathLike) else value


def _ray_resources(value: Any) -> Any:
    return ({} if value else None) if isinstance(value, bool) else value


TokenId = Annotated[int, Field(ge=0)]
Count = Annotated[int, Field(ge=1, strict=True)]
Location = Annotated[Text, BeforeValidator(_path_as_text)]
TemplateText = Annotated[str, AfterValidator(check_syntax)]


class HubData(Section):
    hub: Location
    config: Text | None = None
    split: Text | None = None
    revision: Text | None = None


DataSource = Annotated[str | HubData, BeforeValidator(_data_source)]


class Generation(Section):
    """Settings as written. `None` leaves one to the benchmark, or to its default."""

    max_tokens: Count | None = None
    min_tokens: int | None = Field(default=None, ge=0, strict=True)
    stop: Annotated[list[Text], one_or_many] | None = None
    stop_token_ids: list[TokenId] | None = None
    ignore_eos: bool | None = None
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, gt=0, le=1)
    top_k: Count | None = None
    min_p: float | None = Field(default=None, ge=0, lt=1)
    repeats: Count | None = None
    beams: Count | None = None
    repetition_penalty: float | None = Field(default=None, gt=0)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    bad_words: Annotated[list[Text], one_or_many] | None = None
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] | None = None
    json_schema: Annotated[dict[str, JsonValue], Field(min_length=1), AfterValidator(_valid_schema)] | None = None
    logprobs: bool | None = None
    keep_special_tokens: bool | None = None

    def overridden_by(self, other: "Generation") -> "Generation":
        return self.model_copy(update=other.model_dump(exclude_none=True))


class Shots(Section):
    data: DataSource
    count: int = Field(ge=0, strict=True)
    pick: Literal["first", "random", "lm-eval"] = "first"


class AdapterSource(Section):
    path: Location
    revision: Text | None = None
    scale: float | None = Field(default=None, gt=0)

    @property
    def is_one_file(self) -> bool:
        return without_query(self.path).lower().endswith(".safetensors")


class RayResources(Section):
    """What each lane asks of Ray."""

    gpus: int = Field(default=1, ge=0, strict=True)
    cpus: float = Field(default=1, ge=0)
    resources: dict[Text, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)


PLACEMENT_KEYS = ("pool", "queue", "ray", "lanes")
_LOCAL_RENDERING = {"tokenizer", "chat_template", "template_args", "date", "context"}


class Candidate(Section):
    model: Location | None = None
    column: Text | None = None
    revision: Text | None = None
    adapter: Annotated[AdapterSource | None, BeforeValidator(_adapter_source)] = None
    merge: bool = False
    engine: Annotated[SerializeAsAny[EngineOptions], chosen_by_name("engine", ENGINES)] | None = None
    tokenizer: Location | None = None
    chat_template: Text | None = None
    template_args: dict[str, JsonValue] = Field(default_factory=dict)
    # The date that Llama 3's templates fall back to, so that their prompts match other harnesses'.
    date: datetime.date = datetime.date(2024, 7, 26)
    fold_system: bool = False
    context: Count | None = None
    system: TemplateText | None = None
    prompt: TemplateText | None = None
    generation: Generation = Generation()
    pool: Text | None = None
    queue: Text | None = None
    ray: Annotated[RayResources | None, BeforeValidator(_ray_resources)] = None
    lanes: Annotated[Count, Field(le=256)] | None = None

    @property
    def is_served(self) -> bool:
        return bool(self.engine and self.engine.is_server)

    @property
    def place(self) -> str | None:
        """Where its lanes run, unless that is beside the flow."""
        if self.ray:
            wanted = {"GPU": self.ray.gpus, "CPU": self.ray.cpus} | self.ray.resources
            return f"Ray ({', '.join(f'{amount:g} {name}' for name, amount in wanted.items())})"
        return self.pool and f"the pool {self.pool!r}" + (f", queue {self.queue!r}" if self.queue else "")

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if self.pool and self.ray:
            raise ValueError("its lanes run on a `pool` or on `ray`. Remove one")
        if self.queue and not self.pool:
            raise ValueError("`queue` names a queue of a `pool`. Name that too, or remove it")
        return self

    @model_validator(mode="after")
    def _has_one_source_of_answers(self) -> Self:
        if (self.model is None) == (self.column is None):
            raise ValueError("give either `model`, to generate answers, or `column`, for answers already in the data")
        if self.column and (unused := self.model_dump(exclude_defaults=True, exclude={"column"})):
            raise ValueError(f"a `column` candidate generates nothing, so remove {', '.join(unused)}")
        if self.merge and not self.adapter:
            raise ValueError("`merge` needs an `adapter`. Name one, or remove it")
        return self

    @model_validator(mode="after")
    def _suits_its_server(self) -> Self:
        if not (self.engine and self.engine.is_server):
            return self
        if self.merge:
            raise ValueError("a server's weights cannot be merged here. Serve the merged model, and remove `merge`")
        if self.adapter and self.engine.name == "openai":
            raise ValueError("this API takes no `adapter`. Have the server load it, and give its name as the `model`")
        if self.engine.takes_messages:
            if unused := self.model_dump(include=_LOCAL_RENDERING, exclude_defaults=True):
                raise ValueError(
                    f"with `api: chat` the server tokenizes. Remove {', '.join(unused)}, or set `api: completions`"
                )
        elif not self.tokenizer and "/" not in str(self.model):
            raise ValueError(
                "`model` is the server's name for it, and this engine also needs its `tokenizer`. Name the folder or "
                "Hub id of the model that is served"
            )
        return self


class Benchmark(Section):
    data: DataSource
    id: Text | None = None
    prompt: TemplateText | None = None
    system: TemplateText | None = None
    chat: bool | None = None
    shots: Shots | None = None
    target: TemplateText | None = None
    generation: Generation = Generation()
    truncate: Literal["left"] | None = None
    scorers: Annotated[list[Annotated[SerializeAsAny[Scorer], chosen_by_name("scorer", SCORERS)]], one_or_many] = Field(
        default_factory=list
    )
    limit: Count | None = None
    candidates: Annotated[list[str], Field(min_length=1), one_or_many] | None = None

    @model_validator(mode="after")
    def _can_be_scored(self) -> Self:
        if self.target is None and (self.scorers or self.shots):
            needs = "scorers" if self.scorers else "shots"
            raise ValueError(f'`{needs}` need the expected answer. Add one, such as target: "{{{{ label }}}}"')
        metrics = [scorer.metric_name for scorer in self.scorers]
        if repeated := [metric for metric in metrics if metrics.count(metric) > 1]:
            raise ValueError(f"two scorers report the metric {repeated[0]!r}. Rename one with `metric`")
        return self


class Spec(Section):
    """An evaluation: candidates, benchmarks, and the store that keeps its results."""

    name: Text = Field(max_length=200)
    store: Location | None = None
    seed: int = Field(default=0, strict=True)
    max_failed: float = Field(default=0, ge=0, lt=1)
    max_wait: float = Field(default=900, gt=0)
    candidates: dict[Text, Candidate] = Field(min_length=1)
    benchmarks: dict[Text, Benchmark] = Field(min_length=1)

    @model_validator(mode="after")
    def _names_fit_together(self) -> Self:
        if "@" in self.name:
            raise ValueError("`name` cannot hold '@', which sets a name apart from its version. Choose another")
        for name, benchmark in self.benchmarks.items():
            for unknown in set(benchmark.candidates or ()) - set(self.candidates):
                hint = suggest(unknown, self.candidates)
                raise ValueError(f"benchmarks.{name}.candidates: there is no candidate {unknown!r}. {hint}")
        used = {name for benchmark in self.benchmarks.values() for name in self.candidates_of(benchmark)}
        for idle in set(self.candidates) - used:
            raise ValueError(f"candidates.{idle} is in no benchmark's `candidates`. List it in one, or remove it")
        return self

    def tolerates(self, failed: int, expected: int) -> bool:
        return failed / expected <= self.max_failed

    def candidates_of(self, benchmark: Benchmark) -> list[str]:
        return [name for name in self.candidates if benchmark.candidates is None or name in benchmark.candidates]
