"""Rows whose prompts an lm-eval task writes."""

import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect_evals.dataset.prompts.fewshot import LM_EVAL_SEED
from prefect_evals.dataset.prompts.renderer import ContextAndContinuation
from prefect_evals.dataset.prompts.samples import Sample
from prefect_evals.errors import InputError, RowError
from prefect_evals.planning.lm_eval.tasks import Tasks
from prefect_evals.planning.rows import RowPlanner
from prefect_evals.scoring.base import Expected
from prefect_evals.spec import Candidate
from prefect_evals.utils.json_text import as_text


@contextmanager
def _as_a_row_error() -> Iterator[None]:
    try:
        yield
    except (InputError, RowError):
        raise
    except Exception as error:  # A task is a small program, and can raise anything.
        raise RowError(f"lm-eval cannot make its prompt ({type(error).__name__}: {error}). Check the record") from None


class TaskPlanner(RowPlanner):
    def __init__(self, tasks: Tasks, candidate: Candidate, seed: int) -> None:
        if candidate.prompt is not None:
            raise InputError("lm-eval's task decides the prompt. Remove the candidate's, or leave it out of this one")
        super().__init__(tasks.benchmark, candidate, seed, tasks.kind)
        self._tasks = tasks
        self._draws: dict[str, random.Random] = defaultdict(lambda: random.Random(LM_EVAL_SEED))

    def _try(self, sample: Sample) -> None:
        self._check_targets(self._expected(sample))
        if self._candidate.column:
            self._stored_answer(sample.record.fields)
        elif self._resolved and self._kind != "document":
            try:
                self._arguments(sample)
            finally:
                self._draws.clear()

    def _expected(self, sample: Sample) -> Expected:
        task, document = self._tasks.at(sample.position)
        with _as_a_row_error():
            target = task.doc_to_text(document) if getattr(task, "multiple_input", 0) else task.doc_to_target(document)
            targets = target if isinstance(target, list) else [target]
            if self._kind in ("continuation", "document"):
                return Expected(text=as_text(target))
            choices = [*map(as_text, task.doc_to_choice(document))] if task.config.doc_to_choice is not None else []
            # Some tasks, which need no target, give the number 0.
            named = [choices[answer] if choices and type(answer) is int else as_text(answer) for answer in targets]
            is_needed = choices or type(task.config.doc_to_target) is not int
            return Expected(named if is_needed else [], choices if self._kind == "choices" else [])

    def _check_targets(self, expected: Expected) -> None:
        if any(scorer.needs_target for scorer in self._benchmark.scorers) and not any(map(str.strip, expected.targets)):
            raise RowError("the task gives no target, which `scorers` need. Remove them")
        super()._check_targets(expected)

    def _prompt(self, sample: Sample) -> str:
        return str(self._arguments(sample)[0][0])

    def _pairs(self, sample: Sample, expected: Expected) -> list[ContextAndContinuation]:
        return [(context, str(continuation)) for context, continuation in self._arguments(sample)]

    def _arguments(self, sample: Sample) -> list[tuple[Any, ...]]:
        task, document = self._tasks.at(sample.position)
        shots = self._benchmark.shots
        chat = self._renderer.apply_chat
        chat_options = {"apply_chat_template": bool(chat), "chat_template": chat}
        # Each candidate gets the draws of a run of its own.
        task.fewshot_rnd = self._draws[task.task_name]
        if hasattr(task, "sampler"):
            task.sampler.rnd = task.fewshot_rnd
        with _as_a_row_error():
            context = task.fewshot_context(
                document,
                num_fewshot=shots.count if shots else task.config.num_fewshot or 0,
                system_instruction=self._conversation.system(sample.record.fields) or None,
                fewshot_as_multiturn=bool(chat),
                gen_prefix=task.doc_to_prefix(document),
                **chat_options,
            )
            made = task.construct_requests(doc=document, ctx=context, metadata=(task.task_name, 0, 1), **chat_options)
        requests = made if isinstance(made, list) else [made]
        return [request.args for request in requests]
