"""The run database's rows as scorers and judges see them."""

import itertools
import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from prefect_evals.dataset.prompts.clusters import cluster_labels
from prefect_evals.planning.run_db import RunDB
from prefect_evals.planning.run_records import RowId, UnscoredRow
from prefect_evals.scoring.base import Case, JudgeReply
from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.loglikelihood import likeliest
from prefect_evals.scoring.metrics import CUT_OFF
from prefect_evals.scoring.row import Row
from prefect_evals.spec import Candidate, Spec


class AnsweredRow(NamedTuple):
    row: Row
    answer: str | None
    """The output after any reasoning, or `None` if the reasoning has not ended."""
    case: Case

    @property
    def id(self) -> RowId:
        return RowId(self.row.benchmark, self.row.candidate, self.case.position, self.row.repeat)


def judge_row_id(judged: RowId, judge: Judge, order: int) -> RowId:
    """A judge's calls are rows of a benchmark that is never published. Comparing two answers takes two orders."""
    benchmark = json.dumps([judged.benchmark, judged.candidate, judge.metric_name, order])
    return judged._replace(benchmark=benchmark, candidate=judge.candidate)


def samples_of(spec: Spec, run_db: RunDB, benchmark: str, candidate: str) -> Iterator[list[AnsweredRow]]:
    """Each sample's repeats."""
    judges = spec.benchmarks[benchmark].judges
    for _, rows in itertools.groupby(run_db.rows(benchmark, candidate), lambda unscored: unscored.position):
        repeats = [_answered(unscored, spec.candidates[candidate]) for unscored in rows]
        answers = [answered.case.answer for answered in repeats]
        for answered in repeats:
            answered.case.repeats = answers
            answered.case.judge_replies = {
                judge.metric_name: _judge_replies(spec, run_db, answered.id, judge) for judge in judges
            }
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


def _answered(unscored: UnscoredRow, candidate: Candidate) -> AnsweredRow:
    row = unscored.row
    row.output = output_of(unscored)
    if unscored.only_reasoned:
        answer = None
    elif row.loglikelihoods is None and not row.transcript:
        answer = _after_reasoning(row.output or "", row.prompt, candidate)
    else:
        answer = row.output or ""
    case = Case(
        answer or "",
        unscored.expected,
        row.input,
        unscored.position,
        row.loglikelihoods or (),
        unscored.greedy or (),
        transcript=row.transcript,
    )
    return AnsweredRow(row, answer, case)


def _judge_replies(spec: Spec, run_db: RunDB, judged: RowId, judge: Judge) -> list[JudgeReply]:
    replies = []
    for order in (0, 1):
        if reply := run_db.reply(judge_row_id(judged, judge, order)):
            text = _after_reasoning(reply.output or "", reply.prompt, spec.candidates[judge.candidate])
            replies.append(JudgeReply(text, reply.error, reply.finish_reason in CUT_OFF, reply.prompt))
    return replies


def _after_reasoning(output: str, prompt: str | None, candidate: Candidate) -> str | None:
    return candidate.reasoning.answer_in(output, prompt) if candidate.reasoning else output
