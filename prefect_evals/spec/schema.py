"""The keys of a spec. `docs/spec.md` is their reference."""

import datetime
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, SerializeAsAny, model_validator

from prefect_evals.engines.base import EngineOptions
from prefect_evals.engines.registry import ENGINES, function_options, plugin_names, unlisted_engine
from prefect_evals.errors import suggest
from prefect_evals.scoring.reasoning import Reasoning
from prefect_evals.spec.benchmark import Benchmark, DataSource
from prefect_evals.spec.export import Exports
from prefect_evals.spec.gate import Drift, Gate, Overall, Select
from prefect_evals.spec.grid import expand_grids
from prefect_evals.spec.price import Price
from prefect_evals.utils.config_model import ConfigModel, Count, Location, Text, chosen_by_name, on_or_off
from prefect_evals.utils.generation_config import Generation
from prefect_evals.utils.paths import without_query
from prefect_evals.utils.templates import TemplateText


def adapter_source(value: Any) -> Any:
    return {"path": value} if isinstance(value, str | os.PathLike) else value


def _names_a_function(reference: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", reference):
        raise ValueError('expected MODULE:FUNCTION, such as "rag:answer" for `answer` in rag.py')
    return reference


class AdapterSource(ConfigModel):
    path: Location
    revision: Text | None = None
    scale: float | None = Field(default=None, gt=0)

    @property
    def is_one_file(self) -> bool:
        return without_query(self.path).lower().endswith(".safetensors")


class RayResources(ConfigModel):
    """What each lane asks of Ray."""

    gpus: int = Field(default=1, ge=0, strict=True)
    cpus: float = Field(default=1, ge=0)
    resources: dict[Text, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)


AnyEngine = Annotated[SerializeAsAny[EngineOptions], chosen_by_name("engine", ENGINES, unlisted_engine, plugin_names)]
Seconds = Annotated[float, Field(gt=0, le=10**7)]
PLACEMENT_KEYS = ("pool", "queue", "ray", "lanes")
CALLING_KEYS = ("folder", "concurrency", "timeout", "retries")
"""How a `function` is found and called. They shape no answer."""
_KEYS_OF_FUNCTIONS = {
    *("function", "revision", "system", "prompt", "generation", "reasoning", "price"),
    *CALLING_KEYS,
    *PLACEMENT_KEYS,
}
_LOCAL_RENDERING = {"tokenizer", "chat_template", "template_args", "date", "context"}


class Candidate(ConfigModel):
    model: Location | None = None
    column: Text | None = None
    data: DataSource | None = None
    function: Annotated[Text, AfterValidator(_names_a_function)] | None = None
    folder: Location | None = None
    concurrency: Annotated[Count, Field(le=1000)] | None = None
    timeout: Seconds | None = None
    retries: int | None = Field(default=None, ge=0, le=100, strict=True)
    revision: Text | None = None
    adapter: Annotated[AdapterSource | None, BeforeValidator(adapter_source)] = None
    merge: bool = False
    engine: AnyEngine | None = None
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
    reasoning: Annotated[Reasoning | None, BeforeValidator(on_or_off)] = Reasoning()
    price: Price | None = None
    grid: dict[Text, list[Any] | dict[str, Any]] | None = None
    pool: Text | None = None
    queue: Text | None = None
    ray: Annotated[RayResources | None, BeforeValidator(on_or_off)] = None
    lanes: Annotated[Count, Field(le=256)] | None = None

    @property
    def is_served(self) -> bool:
        return bool(self.function or (self.engine and self.engine.capabilities.is_server))

    def as_a_model(self) -> "Candidate":
        """To lanes, a function is a served model, on an engine of its own."""
        if not self.function:
            return self
        engine = function_options(self.model_dump(include=set(CALLING_KEYS), exclude_none=True))
        return Candidate(model=self.function, engine=engine, **self.model_dump(include={"revision", *PLACEMENT_KEYS}))

    @property
    def place(self) -> str | None:
        """Where its lanes run, unless that is on the flow's host."""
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
    def _has_one_source_of_outputs(self) -> Self:
        if sum(map(bool, (self.model, self.function, self.column))) != 1 and not self.grid:
            raise ValueError(
                "give either `model`, to generate answers, or `column`, for answers already in the data, or `function`"
            )
        if self.data and not self.column:
            raise ValueError("its own `data` holds answers that were made elsewhere. Name their `column`, or remove it")
        unused = (
            self.model_dump(exclude_defaults=True, exclude={"column", "data", "reasoning", "grid"})
            if self.column
            else {}
        )
        if unused:
            raise ValueError(f"a `column` candidate generates nothing, so remove {', '.join(unused)}")
        if self.column and self.reasoning and self.reasoning.hold_stops:
            raise ValueError("a `column` candidate generates nothing, so remove `hold_stops`")
        if self.merge and not self.adapter:
            raise ValueError("`merge` needs an `adapter`. Name one, or remove it")
        return self

    @model_validator(mode="after")
    def _suits_a_function(self) -> Self:
        given = self.model_dump(exclude_defaults=True, exclude={"grid"})
        if self.model and (unused := [key for key in CALLING_KEYS if key in given]):
            raise ValueError(f"`{unused[0]}` is for a `function`. A server's options go in its `engine`")
        if not self.function:
            return self
        unused = [key for key in given if key not in _KEYS_OF_FUNCTIONS]
        unused += [f"generation.{key}" for key in given.get("generation", {}) if key != "repeats"]
        unused += ["hold_stops"] if self.reasoning and self.reasoning.hold_stops else []
        if unused:
            raise ValueError(f"a `function` makes its answers in its own way, so remove {', '.join(unused)}")
        return self

    @model_validator(mode="after")
    def _engine_takes_its_adapter(self) -> Self:
        if self.engine and self.adapter and not self.merge and not self.engine.capabilities.adapters:
            raise ValueError(self.engine.capabilities.adapter_refusal)
        return self

    @model_validator(mode="after")
    def _suits_its_server(self) -> Self:
        if not (self.engine and self.is_served):
            return self
        if self.merge:
            raise ValueError("a server's weights cannot be merged here. Serve the merged model, and remove `merge`")
        if self.engine.capabilities.takes_messages:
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


class Spec(ConfigModel):
    """An evaluation: candidates, benchmarks, and the store that keeps its results."""

    name: Text = Field(max_length=200)
    store: Location | None = None
    seed: int = Field(default=0, strict=True)
    max_failed: float = Field(default=0, ge=0, lt=1)
    max_wait: float = Field(default=900, gt=0)
    engine_timeout: Seconds = 1800
    scorer_timeout: Seconds = 300
    candidates: dict[Text, Candidate] = Field(min_length=1)
    benchmarks: dict[Text, Benchmark] = Field(min_length=1)
    overall: Overall | None = None
    gate: Gate | None = None
    select: Select | None = None
    drift: Drift | None = None
    export: Exports | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_grids(cls, value: Any) -> Any:
        return expand_grids(dict(value)) if isinstance(value, Mapping) else value

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        for name, candidate in self.candidates.items():
            if candidate.engine and candidate.engine.name == "function":
                raise ValueError(f"candidates.{name}: a function is no `engine`. Write `function: MODULE:FUNCTION`")
        if self.gate and self.gate.has_budget and self.may_stop_early:
            raise ValueError(
                "`max_cost` and `max_seconds` need all the rows. Remove them, or `early_stop` and `select`"
            )
        return self

    @model_validator(mode="after")
    def _names_fit_together(self) -> Self:
        if "@" in self.name:
            raise ValueError("`name` cannot hold '@', which sets a name apart from its version. Choose another")
        models = [name for name, candidate in self.candidates.items() if candidate.model]
        for name, benchmark in self.benchmarks.items():
            self._require_candidates(f"benchmarks.{name}.candidates", benchmark.candidates)
            for judge in benchmark.judges:
                if judge.candidate not in models:
                    hint = suggest(judge.candidate, models)
                    raise ValueError(f"benchmarks.{name}: the judge must be a candidate with a `model`. {hint}")
        if self.gate:
            self._require_candidates("gate.candidates", self.gate.candidates)
        if not self.gate and any(export.alias for export in self.export or ()):
            raise ValueError("export: an `alias` moves when a `gate` passes. Add one, or remove the alias")
        if self.select:
            self._require_candidates("select.candidates", self.select.candidates)
        used = {name for benchmark in self.benchmarks.values() for name in self.candidates_of(benchmark)} | self.judges
        if idle := [name for name in self.candidates if name not in used]:
            raise ValueError(f"candidates.{idle[0]} is in no benchmark's `candidates`. List it in one, or remove it")
        return self

    def _require_candidates(self, key: str, names: list[str] | None) -> None:
        for name in names or ():
            if name not in self.candidates:
                raise ValueError(f"{key}: there is no candidate {name!r}. {suggest(name, self.candidates)}")

    @property
    def judges(self) -> set[str]:
        return {judge.candidate for benchmark in self.benchmarks.values() for judge in benchmark.judges}

    @property
    def may_stop_early(self) -> bool:
        return bool(self.select or (self.gate and self.gate.early_stop))

    def tolerates(self, failed: int, expected: int, *, is_limited: bool) -> bool:
        """A share of a few rows is rounded up to a whole row, so that a trial can succeed where the full run would."""
        is_rounded_up = is_limited and failed < expected and (failed - 1) / expected < self.max_failed
        return failed / expected <= self.max_failed or is_rounded_up

    def pairs(self) -> list[tuple[str, str]]:
        """Each benchmark with each of its candidates."""
        benchmarks = self.benchmarks.items()
        return [(name, candidate) for name, benchmark in benchmarks for candidate in self.candidates_of(benchmark)]

    def candidates_of(self, benchmark: Benchmark) -> list[str]:
        return [name for name in self.candidates if benchmark.candidates is None or name in benchmark.candidates]
