"""Score a batch of one candidate's samples. It is a pure function, so any process can run it."""

import json
import pickle
from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from prefect_evals.errors import RowError
from prefect_evals.planning.cases import AnsweredRow, answered_samples
from prefect_evals.planning.run_records import Cells, unscored_row
from prefect_evals.scoring.aggregate import Pooled
from prefect_evals.scoring.base import UNSCORED, Case, JudgeReply, ProgramFailures, RowScore, Scorer
from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.reasoning import Reasoning
from prefect_evals.scoring.row import Row
from prefect_evals.utils.json_text import as_text, storable
from prefect_evals.utils.time_limits import TimedOut, in_time

SCORER_FAILED = "the scorer of "
"""Starts the error of a row that has its answer."""
_TIME_OUTS_IN_A_ROW = 10


class UnscoredBatch(NamedTuple):
    """Whole samples, with all their repeats."""

    candidate: str
    rows: list[Cells]
    judge_replies: Mapping[tuple[int, int], Mapping[str, Sequence[JudgeReply]]]
    """By position and repeat, and then by metric."""


class ScoredBatch(NamedTuple):
    candidate: str
    samples: list[tuple[int, bytes]]
    """Each one's position, and what `unpack_sample` reads."""
    program_failures: ProgramFailures
    """Of the programs that ran for it."""


class ScoredRow(NamedTuple):
    row: Row
    hashed_text: str
    answer: str | None
    """Only its first visible character."""
    row_scores: list[RowScore | None]
    gave_reason: bool
    group: str | None


def scorers_for(scorers: Sequence[Scorer], candidate: str) -> list[Scorer]:
    return [scorer for scorer in scorers if not (isinstance(scorer, Judge) and scorer.against == candidate)]


@dataclass
class BatchScorer:
    """For one benchmark. All that it remembers between batches is which scorers keep timing out."""

    scorers: list[Scorer]
    reasoning: Mapping[str, Reasoning | None]
    """By candidate."""
    group_by: str | None
    program_failures: ProgramFailures
    """A worker has those that were known when it got its first batch."""
    time_outs: Counter[tuple[str, str]] = field(default_factory=Counter)

    def __getstate__(self) -> tuple[dict[str, Any], list[str | None]]:
        return vars(self), [scorer.source for scorer in self.scorers]

    def __setstate__(self, state: tuple[dict[str, Any], list[str | None]]) -> None:
        """A worker loads a user's file again, and the version must not name other code than what scored it."""
        fields, sources = state
        vars(self).update(fields)
        if sources != [scorer.source for scorer in self.scorers]:
            raise ImportError("a scorer's file has changed since the run began")

    def __call__(self, batch: UnscoredBatch) -> ScoredBatch:
        scorers = scorers_for(self.scorers, batch.candidate)
        samples = list(answered_samples(map(unscored_row, batch.rows), self.reasoning[batch.candidate]))
        cases = [answered.case for repeats in samples for answered in repeats if not answered.row.error]
        with ExitStack() as stack:
            for scorer in scorers:
                if self.time_outs[batch.candidate, scorer.metric_name] < _TIME_OUTS_IN_A_ROW:
                    stack.enter_context(scorer.scoring(cases))
            return self._scored(batch, scorers, samples)

    def _scored(self, batch: UnscoredBatch, scorers: list[Scorer], unscored: list[list[AnsweredRow]]) -> ScoredBatch:
        pooled = [scorer.metric_name for scorer in scorers if isinstance(scorer.totals(), Pooled)]
        samples = []
        failures = ChainMap({}, self.program_failures)
        for repeats in unscored:
            first = repeats[0].case
            for answered in repeats:
                answered.case.judge_replies = batch.judge_replies.get((first.position, answered.row.repeat), {})
                answered.case.program_failures = failures
            by_repeat = self._sample_scores(scorers, repeats)
            for answered, row_scores in zip(repeats, by_repeat, strict=True):
                _fill_in(answered.row, scorers, row_scores, pooled)
            group = storable(as_text(first.fields[self.group_by])) if self.group_by else None
            samples.append((first.position, _pack_sample(repeats, by_repeat, group)))
        return ScoredBatch(batch.candidate, samples, failures.maps[0])

    def _sample_scores(self, scorers: list[Scorer], repeats: list[AnsweredRow]) -> list[list[RowScore | None]]:
        """By repeat, and then by scorer."""
        by_repeat = [self._row_scores(scorers, answered.row, answered.case) for answered in repeats]
        # A sample that a stored baseline lacks is one failed row, which may be fewer than a scorer needs.
        if not scorers or (len(repeats) == 1 and repeats[0].row.error):
            return by_repeat
        by_scorer = map(_over_repeats, scorers, zip(*by_repeat, strict=True))
        return [list(row_scores) for row_scores in zip(*by_scorer, strict=True)]

    def _row_scores(self, scorers: list[Scorer], row: Row, case: Case) -> list[RowScore | None]:
        row_scores = [self._row_score(scorer, row, case) for scorer in scorers if not row.error]
        return [scorer.score_failed_row(case) for scorer in scorers] if row.error else row_scores

    def _row_score(self, scorer: Scorer, row: Row, case: Case) -> RowScore | None:
        """Whatever goes wrong fails the row, with its cause."""
        whose = row.candidate, scorer.metric_name
        try:
            if self.time_outs[whose] == _TIME_OUTS_IN_A_ROW:
                raise RowError(f"it was given up after {_TIME_OUTS_IN_A_ROW} rows in a row that met `scorer_timeout`")
            row_score = scorer.score_row(case) if scorer.programs_key else in_time(lambda: scorer.score_row(case))
            self.time_outs[whose] = 0
            return row_score
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:  # A user's function, or a library, can raise anything.
            self.time_outs[whose] += isinstance(error, TimedOut)
            cause = str(error) if isinstance(error, RowError) else f"{type(error).__name__}: {error}"
            row.error = storable(f"{SCORER_FAILED}{scorer.metric_name!r}: {' '.join(cause.split())[:400]}")
            row.finish_reason = "error"
            return None


def _over_repeats(scorer: Scorer, row_scores: tuple[RowScore | None, ...]) -> list[RowScore | None]:
    given = [row_score for row_score in row_scores if row_score]
    return [*scorer.over_repeats(given)] if len(given) == len(row_scores) else list(row_scores)


def _fill_in(row: Row, scorers: list[Scorer], row_scores: list[RowScore | None], pooled: list[str]) -> None:
    scores = {scorer.metric_name: score or UNSCORED for scorer, score in zip(scorers, row_scores, strict=True)}
    extracted = {metric: score.extracted and storable(score.extracted) for metric, score in scores.items()}
    row.scores = {metric: score.value for metric, score in scores.items()} or None
    row.extracted = extracted or None
    row.counts = {metric: json.dumps(scores[metric].part) for metric in pooled if scores[metric].part} or None


def _pack_sample(repeats: list[AnsweredRow], by_repeat: list[list[RowScore | None]], group: str | None) -> bytes:
    """Plain tuples, since pickling a class for each of millions of rows would cost more than scoring them."""
    rows = []
    for (row, answer, _, gave_reason), row_scores in zip(repeats, by_repeat, strict=True):
        texts = row.hashed_text(), row.reasoning, row.served_model, row.seconds
        scores = [score and tuple(score) for score in row_scores]
        rows.append((texts, answer and answer.strip()[:1], scores, gave_reason))
    return pickle.dumps((group, rows))


def unpack_sample(packed: bytes) -> list[ScoredRow]:
    group, rows = pickle.loads(packed)
    repeats = []
    for texts, answer, scores, gave_reason in rows:
        row_scores = [score and RowScore._make(score) for score in scores]
        repeats.append(ScoredRow(Row.from_hashed_text(*texts), texts[0], answer, row_scores, gave_reason, group))
    return repeats
