"""A benchmark's keys, and which of them go together."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from prefect_evals.scoring.base import BenchmarkKind, Scorer
from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.registry import DEFAULT_SCORERS, AnyScorer, scorers_of_tools
from prefect_evals.spec.builtin import LM_EVAL, with_built_in
from prefect_evals.spec.inline_data import as_file, is_inline
from prefect_evals.tools.calls.options import Tools
from prefect_evals.utils.config_model import ConfigModel, Count, Label, Location, Text, number_as_text, one_or_many
from prefect_evals.utils.generation_config import Generation
from prefect_evals.utils.templates import Templates, TemplateText, check_syntax

_KEYS_OF_TASKS = (
    "prompt",
    "description",
    "prefill",
    "turns",
    "images",
    "target",
    "target_index",
    "choices",
    "continuation",
    "document",
)
_KEYS_OF_SHOTS = ("pick", "same", "spare", "ids", "answer", "delimiter")
_UNUSED: dict[BenchmarkKind, tuple[str, ...]] = {
    "generation": ("target_index",),
    "choices": ("generation", "tools", "turns"),
    "continuation": ("generation", "tools", "turns", "target", "target_index"),
    "document": ("generation", "tools", "shots", "system", "truncate", *_KEYS_OF_TASKS[:-1]),
}


def _data_source(value: Any) -> Any:
    if isinstance(value, NeedleData) or (isinstance(value, Mapping) and "lengths" in value):
        return NeedleData.model_validate(value)
    if isinstance(value, Mapping | HubData):
        return HubData.model_validate(value)
    if is_inline(value):
        return as_file(value)
    if not isinstance(value, str | os.PathLike) or not value:
        raise ValueError("expected a path, URL or glob, or {hub: ID, split: NAME}")
    return os.fspath(value)


def _text_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is no text encoding. Name one such as cp1252, utf-16 or shift_jis") from None
    return name


def _host(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+(:[0-9]+)?|[0-9A-Fa-f:]+", name):
        raise ValueError(f"{name!r} is no host's name. Write it like images.example.com, with no scheme, path or *")
    return name.lower()


def condition_template(expression: str) -> str:
    """A template that prints something only where the expression holds."""
    return "{% if " + expression + " %}yes{% endif %}"


def _condition(expression: str) -> str:
    try:
        check_syntax(condition_template(expression))
    except ValueError as error:
        cause = str(error).removeprefix("not a valid template: ").partition(". ")[0]
        raise ValueError(f"not a valid expression ({cause}). Write one such as \"label and lang == 'en'\"") from None
    return expression


class HubData(ConfigModel):
    hub: Location
    config: Text | None = None
    split: Text | None = None
    revision: Text | None = None


class NeedleData(ConfigModel):
    lengths: Annotated[list[Annotated[Count, Field(ge=256, le=2**22)]], Field(min_length=1)]
    samples: Count = 20


Data = str | HubData | NeedleData
DataSource = Annotated[Data, BeforeValidator(_data_source)]
Encoding = Annotated[Label, AfterValidator(_text_encoding)]


class Shots(ConfigModel):
    data: DataSource | None = None
    encoding: Encoding | None = None
    sheet: Label | None = None
    count: int = Field(ge=0, strict=True)
    pick: Literal["first", "random", "lm-eval", "lm-eval-first"] = "first"
    same: Text | None = None
    spare: bool | None = None
    ids: Annotated[list[Label], Field(min_length=1)] | None = None
    answer: TemplateText | None = None
    delimiter: str | None = None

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
    prefill: TemplateText | None = None
    turns: Text | None = None
    images: TemplateText | list[TemplateText] | None = None
    image_folder: Location | None = None
    image_hosts: Annotated[list[Annotated[Label, AfterValidator(_host)]], one_or_many] | None = None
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
    where: Annotated[Text, AfterValidator(_condition)] | None = None
    sample: Count | None = None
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
    def has_images(self) -> bool:
        """Planning gives `images` an empty list where only the records' messages hold any."""
        return self.images is not None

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
            if self.where or self.sample:
                raise ValueError("`where` and `sample` cannot choose among an lm-eval task's records. Use `limit`")
            shots = [f"shots.{key}" for key in _KEYS_OF_SHOTS if key in given.get("shots", {})]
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
        if self.shots and self.shots.ids and not self.id:
            raise ValueError("`shots.ids` are values of the field that `id` names. Add that")
        for key in ("answer", "delimiter"):
            if self.kind != "generation" and key in given.get("shots", {}):
                raise ValueError(f"`shots.{key}` has no use beside `{self.kind}`. Remove it")
        shots_need_one = self.shots and self.shots.answer is None
        if not self.has_answer and (shots_need_one or any(scorer.needs_target for scorer in self.scorers)):
            needs = "shots" if shots_need_one else "scorers"
            raise ValueError(f'`{needs}` need the expected answer. Add one, such as target: "{{{{ label }}}}"')
        require_fitting(self.scorers, self.kind)
        return self

    @model_validator(mode="after")
    def _suits_its_turns(self) -> Self:
        given = {key: getattr(self, key) for key in ("prompt", "prefill", "tools", "truncate")}
        given |= {"shots": self.shots and self.shots.count, "chat: false": self.chat is False}
        if self.turns and (unused := [key for key, value in given.items() if value]):
            raise ValueError(f"`{unused[0]}` has no use beside `turns`. Remove it")
        return self

    @model_validator(mode="after")
    def _suits_its_images(self) -> Self:
        if self.has_images:
            self.require_room_for_images()
        return self

    def require_room_for_images(self) -> None:
        given = {key: getattr(self, key) for key in ("tools", "turns", "truncate")} | {
            "chat: false": self.chat is False
        }
        if rivals := [key for key, value in given.items() if value]:
            raise ValueError(f"`{rivals[0]}` cannot be combined with images. Remove it")

    @model_validator(mode="after")
    def _suits_its_tools(self) -> Self:
        given = {"tools": self.tools, "tools.expected": self.tools and self.tools.expected}
        for scorer in self.scorers:
            if scorer.needs_key and not given.get(scorer.needs_key):
                raise ValueError(f"the scorer {scorer.name!r} needs `{scorer.needs_key}`. Add that, or remove it")
        if self.tools and (self.truncate or (self.shots and self.shots.count)):
            raise ValueError(f"`{'truncate' if self.truncate else 'shots'}` has no use beside `tools`. Remove it")
        if self.tools and self.prefill:
            raise ValueError("`prefill` has no use beside `tools`. Remove it")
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
