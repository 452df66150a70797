"""The run database's rows as scorers and judges see them."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from prefect_evals.dataset.prompts.clusters import cluster_labels
from prefect_evals.planning.run_db import RunDB
from prefect_evals.planning.run_records import RowId, UnscoredRow
from prefect_evals.scoring.base import Case, JudgeReply
from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.loglikelihood import likeliest
from prefect_evals.scoring.metrics import CUT_OFF
from prefect_evals.scoring.reasoning import Reasoning
from prefect_evals.scoring.row import Row
from prefect_evals.spec import Spec
from prefect_evals.tools.calls.transcript import as_dialogue
from prefect_evals.utils.json_text import dumps, loads


class AnsweredRow(NamedTuple):
    row: Row
    answer: str | None
    """The output after any reasoning, or `None` if the reasoning has not ended."""
    case: Case
    gave_reason: bool

    @property
    def id(self) -> RowId:
        return RowId(self.row.benchmark, self.row.candidate, self.case.position, self.row.repeat)


def judge_row_id(judged: RowId, judge: Judge, order: int) -> RowId:
    """A judge's calls are rows of a benchmark that is never published. Comparing two answers takes two orders."""
    benchmark = json.dumps([judged.benchmark, judged.candidate, judge.metric_name, order])
    return judged._replace(benchmark=benchmark, candidate=judge.candidate)


def samples_of(
    spec: Spec, run_db: RunDB, benchmark: str, candidate: str, positions: list[int] | None = None
) -> Iterator[list[AnsweredRow]]:
    """As a judge sees them: the answer to scripted turns is the whole conversation."""
    for repeats in answered_samples(run_db.rows(benchmark, candidate, positions), spec.candidates[candidate].reasoning):
        for case in (answered.case for answered in repeats if answered.case.answer.strip()):
            case.answer = as_dialogue(case.transcript) or case.answer
        yield repeats


def answered_samples(rows: Iterable[UnscoredRow], reasoning: Reasoning | None) -> Iterator[list[AnsweredRow]]:
    """Each sample's repeats."""
    for _, of_sample in itertools.groupby(rows, lambda unscored: unscored.position):
        repeats = [_answered(unscored, reasoning) for unscored in of_sample]
        answers = [answered.case.answer for answered in repeats]
        for answered in repeats:
            answered.case.repeats = answers
        yield repeats


def clusters_of(spec: Spec, run_db: RunDB, benchmark: str, candidate: str) -> np.ndarray:
    """For each sample, the position of the first of those with which it is one piece of evidence."""
    return cluster_labels(spec.benchmarks[benchmark].model_dump(exclude_none=True), run_db.asked(benchmark, candidate))


def output_of(unscored: UnscoredRow) -> str | None:
    """Its text, or its likeliest choice."""
    loglikelihoods, choices = unscored.row.loglikelihoods, unscored.expected.choices
    if loglikelihoods is None:
        return unscored.row.output
    return choices[likeliest(loglikelihoods[: len(choices)])] if choices else None


def _answered(unscored: UnscoredRow, reasoning: Reasoning | None) -> AnsweredRow:
    row = unscored.row
    row.output = output_of(unscored)
    if unscored.only_reasoned:
        answer = None
    elif row.loglikelihoods is None and not row.transcript:
        answer = _after_reasoning(row.output or "", row.prompt, reasoning)
        if reasoning and not row.reasoning:
            row.reasoning = reasoning.thought_in(row.output or "", row.prompt)
    else:
        answer = row.output or ""
    case = Case(
        answer or "",
        unscored.expected,
        _with_extras(row),
        unscored.position,
        row.loglikelihoods or (),
        unscored.greedy or (),
        transcript=row.transcript,
    )
    return AnsweredRow(row, answer, case, unscored.gave_reason)


def _with_extras(row: Row) -> str:
    """The record as scorers see it. Its own fields win, so that an application cannot choose its target."""
    return dumps(loads(row.extras) | loads(row.input)) if row.extras else row.input


def judge_replies(spec: Spec, run_db: RunDB, judged: RowId, judge: Judge) -> list[JudgeReply]:
    replies = []
    for order in (0, 1):
        if reply := run_db.reply(judge_row_id(judged, judge, order)):
            text = _after_reasoning(reply.output or "", reply.prompt, spec.candidates[judge.candidate].reasoning)
            replies.append(JudgeReply(text, reply.error, reply.finish_reason in CUT_OFF, reply.prompt))
    return replies


def _after_reasoning(output: str, prompt: str | None, reasoning: Reasoning | None) -> str | None:
    return reasoning.answer_in(output, prompt) if reasoning else output
