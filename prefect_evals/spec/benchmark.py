"""A benchmark's keys, and which of them go together."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from prefect_evals.scoring.base import BenchmarkKind, Scorer
from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.registry import DEFAULT_SCORERS, AnyScorer, scorers_of_tools
from prefect_evals.spec.builtin import LM_EVAL, with_built_in
from prefect_evals.tools.calls.options import Tools
from prefect_evals.utils.config_model import ConfigModel, Count, Label, Location, Text, number_as_text, one_or_many
from prefect_evals.utils.generation_config import Generation
from prefect_evals.utils.templates import Templates, TemplateText

_KEYS_OF_TASKS = ("prompt", "description", "target", "target_index", "choices", "continuation", "document")
_UNUSED: dict[BenchmarkKind, tuple[str, ...]] = {
    "generation": ("target_index",),
    "choices": ("generation", "tools"),
    "continuation": ("generation", "tools", "target", "target_index"),
    "document": ("generation", "tools", "shots", "system", "truncate", *_KEYS_OF_TASKS[:-1]),
}


def _data_source(value: Any) -> Any:
    if isinstance(value, Mapping | HubData):
        return HubData.model_validate(value)
    if not value or not isinstance(value, str | os.PathLike):
        raise ValueError("expected a path, URL or glob, or {hub: ID, split: NAME}")
    return os.fspath(value)


def _text_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is no text encoding. Name one such as cp1252, utf-16 or shift_jis") from None
    return name


class HubData(ConfigModel):
    hub: Location
    config: Text | None = None
    split: Text | None = None
    revision: Text | None = None


DataSource = Annotated[str | HubData, BeforeValidator(_data_source)]
Encoding = Annotated[Label, AfterValidator(_text_encoding)]


class Shots(ConfigModel):
    data: DataSource | None = None
    encoding: Encoding | None = None
    sheet: Label | None = None
    count: int = Field(ge=0, strict=True)
    pick: Literal["first", "random", "lm-eval", "lm-eval-first"] = "first"
    same: Text | None = None
    spare: bool | None = None

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.spare and self.pick != "lm-eval":
            raise ValueError("`spare` shapes the draws of `pick: lm-eval`. Set it to false")
        return self


class Benchmark(ConfigModel):
    use: Text | None = None
    version: Label | None = None
    include_path: Location | None = None
    data: DataSource | None = None
    encoding: Encoding | None = None
    sheet: Label | None = None
    id: Text | None = None
    prompt: TemplateText | None = None
    system: TemplateText | None = None
    description: TemplateText | None = None
    chat: bool | None = None
    shots: Shots | None = None
    target: Templates | None = None
    choices: Templates | None = None
    target_index: Annotated[TemplateText, BeforeValidator(number_as_text)] | None = None
    continuation: TemplateText | None = None
    document: TemplateText | None = None
    generation: Generation = Generation()
    tools: Tools | None = None
    truncate: Literal["left"] | None = None
    scorers: Annotated[list[AnyScorer], one_or_many] = Field(default_factory=list)
    group_by: Text | None = None
    cluster: Text | None = None
    limit: Count | None = None
    candidates: Annotated[list[str], Field(min_length=1), one_or_many] | None = None

    @property
    def lm_eval_task(self) -> str | None:
        return self.use.removeprefix(LM_EVAL) if self.use and self.use.startswith(LM_EVAL) else None

    @property
    def kind(self) -> BenchmarkKind:
        """An lm-eval task's is known only once it is loaded."""
        kinds: tuple[BenchmarkKind, ...] = ("document", "choices", "continuation")
        return next((kind for kind in kinds if getattr(self, kind) is not None), "generation")

    @property
    def has_answer(self) -> bool:
        return self.target is not None or self.target_index is not None or self.kind in ("continuation", "document")

    @property
    def all_scorers(self) -> list[Scorer]:
        if self.tools and not self.scorers:
            return scorers_of_tools(has_expected=bool(self.tools.expected))
        return self.scorers or (DEFAULT_SCORERS[self.kind] if self.has_answer else [])

    @property
    def judges(self) -> list[Judge]:
        return [scorer for scorer in self.scorers if isinstance(scorer, Judge)]

    @model_validator(mode="before")
    @classmethod
    def _start_from_a_built_in(cls, value: Any) -> Any:
        names_one = isinstance(value, Mapping) and isinstance(value.get("use"), str)
        return with_built_in(dict(value)) if names_one else value

    @model_validator(mode="after")
    def _has_what_it_needs(self) -> Self:
        given = self.model_dump(exclude_defaults=True)
        for prefix, section in (("", self), ("shots.", self.shots)):
            if section and self.lm_eval_task and not section.data and (section.encoding or section.sheet):
                key = "encoding" if section.encoding else "sheet"
                raise ValueError(f"`{prefix}{key}` has no use without `{prefix}data`. Remove it")
        if self.lm_eval_task is not None:
            shots = [f"shots.{key}" for key in ("pick", "same", "spare") if key in given.get("shots", {})]
            if unused := [key for key in (*_KEYS_OF_TASKS, "tools") if key in given] + shots:
                raise ValueError(f"lm-eval's task decides `{unused[0]}`. Remove it, and change the task's YAML")
            return self
        if self.data is None or (self.shots and self.shots.data is None):
            raise ValueError(f"`{'data' if self.data is None else 'shots.data'}` is required. Add it")
        if self.include_path:
            raise ValueError("`include_path` is a folder of lm-eval's tasks. Remove it, or set `use: lm-eval:TASK`")
        if unused := [key for key in _UNUSED[self.kind] if given.get(key) not in (None, {})]:
            reason = "without `choices`" if self.kind == "generation" else f"beside `{self.kind}`"
            raise ValueError(f"`{unused[0]}` has no use {reason}. Remove it")
        if self.target is not None and self.target_index is not None:
            raise ValueError("`target` and `target_index` both name the right choice. Remove one")
        if not self.has_answer and (self.shots or any(scorer.needs_target for scorer in self.scorers)):
            needs = "shots" if self.shots else "scorers"
            raise ValueError(f'`{needs}` need the expected answer. Add one, such as target: "{{{{ label }}}}"')
        require_fitting(self.scorers, self.kind)
        return self

    @model_validator(mode="after")
    def _suits_its_tools(self) -> Self:
        given = {"tools": self.tools, "tools.expected": self.tools and self.tools.expected}
        for scorer in self.scorers:
            if scorer.needs_key and not given.get(scorer.needs_key):
                raise ValueError(f"the scorer {scorer.name!r} needs `{scorer.needs_key}`. Add that, or remove it")
        if self.tools and (self.truncate or (self.shots and self.shots.count)):
            raise ValueError(f"`{'truncate' if self.truncate else 'shots'}` has no use beside `tools`. Remove it")
        if self.tools and self.tools.expected_in and not (self.id and isinstance(self.data, str)):
            raise ValueError("`tools.expected_in` pairs files' records by `id`. Give both, or set it to null")
        return self


def require_fitting(scorers: list[Scorer], kind: BenchmarkKind) -> None:
    for scorer in scorers:
        if kind not in scorer.kinds:
            needed = " or ".join("generated text" if name == "generation" else f"`{name}`" for name in scorer.kinds)
            raise ValueError(f"the scorer {scorer.name!r} is for {needed}. Remove it")
    metrics = [scorer.metric_name for scorer in scorers]
    if repeated := [metric for metric in metrics if metrics.count(metric) > 1]:
        raise ValueError(f"two scorers report the metric {repeated[0]!r}. Rename one with `metric`")
