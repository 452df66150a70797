"""The run database's rows as scorers and judges see them."""

import itertools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from prefect_evals.dataset.prompts.clusters import cluster_labels
from prefect_evals.planning.run_db import RunDB
from prefect_evals.scoring.base import Case, Expected, JudgeReply
from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.loglikelihood import likeliest
from prefect_evals.scoring.metrics import CUT_OFF
from prefect_evals.spec import Candidate, Spec


class AnsweredRow(NamedTuple):
    row: dict[str, Any]
    """With the columns of a version, but for the scores."""
    answer: str | None
    """`None` if the reasoning has not ended."""
    case: Case


def judge_rows_name(benchmark: str, candidate: str, judge: Judge, order: int) -> str:
    """A judge's calls are rows of a benchmark that has this name, and is never published."""
    return json.dumps([benchmark, candidate, judge.metric_name, order])


def samples_of(spec: Spec, run_db: RunDB, benchmark: str, candidate: str) -> Iterator[list[AnsweredRow]]:
    """Each sample's repeats."""
    for position, rows in itertools.groupby(run_db.rows(benchmark, candidate), lambda row: row.pop("position")):
        sample = [_seen(row, position, spec.candidates[candidate]) for row in rows]
        for row, _, case in sample:
            case.repeats = [each.case.answer for each in sample]
            case.judge_replies = {
                judge.metric_name: [
                    JudgeReply(
                        _after_reasoning(reply or "", prompt, spec.candidates[judge.candidate]),
                        error,
                        ending in CUT_OFF,
                        prompt,
                    )
                    for order in (0, 1)
                    for prompt, reply, ending, error in run_db.outcome(
                        judge_rows_name(benchmark, candidate, judge, order), judge.candidate, position, row["repeat"]
                    )
                ]
                for judge in spec.benchmarks[benchmark].judges
            }
        yield sample


def clusters_of(spec: Spec, run_db: RunDB, benchmark: str, candidate: str) -> np.ndarray:
    """For each sample, the position of the first of those with which it is one piece of evidence."""
    return cluster_labels(spec.benchmarks[benchmark].model_dump(exclude_none=True), run_db.asked(benchmark, candidate))


def output_of(row: dict[str, Any]) -> str | None:
    """Of a row as the run database gives it: its text, or its likeliest choice."""
    if (values := row["loglikelihoods"]) is None:
        return None if row["output"] is None else str(row["output"])
    choices = Expected(*json.loads(row["expected"] or "[]")).choices
    return choices[likeliest(values[: len(choices)])] if choices else None


def _seen(row: dict[str, Any], position: int, candidate: Candidate) -> AnsweredRow:
    row["output"] = output_of(row)
    listed, greedy = row.pop("expected"), row.pop("greedy")
    expected = Expected(*json.loads(listed)) if listed else Expected([] if row["target"] is None else [row["target"]])
    answer: str | None = ""
    if (values := row["loglikelihoods"]) is None and not row["transcript"]:
        answer = _after_reasoning(row["output"] or "", row["prompt"], candidate)
    else:
        answer = row["output"] or ""
    if row.pop("only_reasoned"):
        answer = None
    case = Case(
        answer or "", expected, row["input"], position, values or (), greedy or (), transcript=row["transcript"]
    )
    return AnsweredRow(row, answer, case)


def _after_reasoning(output: str, prompt: str | None, candidate: Candidate) -> str | None:
    return candidate.reasoning.answer_in(output, prompt) if candidate.reasoning else output
