"""Loaded lm-eval tasks as one benchmark: its records, settings and scorers."""

import bisect
import itertools
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from pydantic import ValidationError

from prefect_evals.dataset.sources import Record
from prefect_evals.errors import InputError
from prefect_evals.planning.lm_eval.loader import load_tasks
from prefect_evals.planning.lm_eval.metrics import task_scorers
from prefect_evals.scoring.base import BenchmarkKind, Scorer
from prefect_evals.spec import Benchmark, Generation
from prefect_evals.spec.benchmark import require_fitting
from prefect_evals.utils.json_text import Fields, JsonObject, dumps, loads

_KINDS: dict[str, BenchmarkKind] = {
    "generate_until": "generation",
    "multiple_choice": "choices",
    "loglikelihood": "continuation",
    "loglikelihood_rolling": "document",
}
_RENAMED = {"until": "stop", "max_gen_toks": "max_tokens", "num_beams": "beams", "min_new_tokens": "min_tokens"}
_SUBTASK = "lm_eval_task"


class Tasks:
    def __init__(self, benchmark: Benchmark) -> None:
        self._tasks = load_tasks(benchmark)
        self._documents = [task.eval_docs for task in self._tasks]
        self._starts = list(itertools.accumulate(map(len, self._documents), initial=0))
        first = self._tasks[0]
        for task in self._tasks:
            if getattr(task, "UNSAFE_CODE", False) or getattr(task, "MULTIMODAL", False):
                raise InputError(f"{task.task_name} needs images, sound or a sandbox for code. Choose another task")
            if _scoring_setup(task) != _scoring_setup(first):
                raise InputError(f"{first.task_name} and {task.task_name} are scored apart. Make a benchmark of each")
            if benchmark.shots and benchmark.shots.count and task.config.num_fewshot == 0:
                raise InputError(f"{task.task_name} is defined to have no shots. Remove `shots`")
        self.kind = _KINDS[first.OUTPUT_TYPE]
        if self.kind != "generation" and benchmark.generation != Generation():
            raise InputError(f"{first.task_name} generates nothing. Remove `generation`")
        generation = Generation()
        if self.kind == "generation":
            generation = _generation(first).overridden_by(benchmark.generation)
        group_by = benchmark.group_by or (_SUBTASK if len(self._tasks) > 1 else None)
        self.benchmark = benchmark.model_copy(update={"generation": generation, "group_by": group_by})
        self.scorers: list[Scorer] = [*task_scorers(first, self.at), *benchmark.scorers]
        try:
            require_fitting(self.scorers, self.kind)
        except ValueError as error:
            raise InputError(f"{error}") from None
        if self.kind != "generation" and benchmark.scorers:
            raise InputError("only lm-eval's own metrics know this task's right answers. Remove `scorers`")

    @property
    def identity(self) -> JsonObject:
        return {"lm_eval": version("lm_eval"), "tasks": {task.task_name: str(task.VERSION) for task in self._tasks}}

    def records(self) -> Iterator[Record]:
        for task, documents in zip(self._tasks, self._documents, strict=True):
            named = {_SUBTASK: task.task_name} if len(self._tasks) > 1 else {}
            for number, document in enumerate(documents, 1):
                yield Record(f"{task.task_name}, record {number}", loads(dumps(dict(document) | named)))

    def at(self, position: int) -> tuple[Any, Fields]:
        """A sample's task, and its document as lm-eval has it."""
        index = bisect.bisect(self._starts, position) - 1
        return self._tasks[index], self._documents[index][position - self._starts[index]]


def _scoring_setup(task: Any) -> tuple[Any, ...]:
    filters = [pipeline.name for pipeline in task._filters]
    return task.OUTPUT_TYPE, task.config.generation_kwargs, task.config.repeats, list(task.aggregation()), filters


def _generation(task: Any) -> Generation:
    from lm_eval.models.utils import normalize_gen_kwargs

    given = dict(normalize_gen_kwargs(task.config.generation_kwargs or {}))
    if given.pop("do_sample"):
        given = {"temperature": 1.0, "repeats": task.config.repeats} | given
    else:
        given = {name: value for name, value in given.items() if name not in ("temperature", "top_p", "top_k", "min_p")}
    given["until"] = list(filter(None, given["until"]))
    try:
        return Generation.model_validate({_RENAMED.get(name, name): value for name, value in given.items()})
    except ValidationError as error:
        first = error.errors()[0]
        name = first.get("ctx", {}).get("key") or first["loc"][0]
        raise InputError(f"{task.task_name} sets `{name}` in a way that is not supported. Change its YAML") from None
