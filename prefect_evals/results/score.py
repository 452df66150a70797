"""Give one candidate's rows on one benchmark their scores, and count them."""

import json
from collections import Counter
from collections.abc import Iterator

import numpy as np

from prefect_evals.errors import RowError
from prefect_evals.planning.cases import AnsweredRow, output_of, samples_of
from prefect_evals.planning.drift import beside_reference, drift_row_id, reference_on
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import RunDB
from prefect_evals.results.clusters import cached_clusters
from prefect_evals.scoring.aggregate import Pooled
from prefect_evals.scoring.base import UNSCORED, Case, RowScore, Scorer
from prefect_evals.scoring.drift import DriftTally
from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.labels import score_groups_of_labels
from prefect_evals.scoring.metrics import Tally
from prefect_evals.scoring.results import MetricResult, Subject
from prefect_evals.scoring.row import Row
from prefect_evals.tools.calls.transcript import all_it_said
from prefect_evals.utils.json_text import as_text, storable
from prefect_evals.utils.time_limits import TimedOut, in_time

SCORER_FAILED = "the scorer of "
"""Starts the error of a row that has its answer."""
_TIME_OUTS_IN_A_ROW = 10


class CandidateScorer:
    def __init__(self, plan: Plan, benchmark: str, candidate: str) -> None:
        self._plan = plan
        self._benchmark, self._candidate = benchmark, candidate
        loaded = plan.benchmarks[benchmark]
        self._scorers = [
            scorer for scorer in loaded.scorers if not (isinstance(scorer, Judge) and scorer.against == candidate)
        ]
        repeats = plan.repeats(benchmark, candidate)
        subject = Subject(benchmark=benchmark, candidate=candidate, available=loaded.available, repeats=repeats)
        self.tally = Tally(subject, self._scorers)
        self._group_by = plan.spec.benchmarks[benchmark].group_by
        self._groups: dict[str, Tally] = {}
        self._time_outs: Counter[str] = Counter()
        self._pooled = [scorer.metric_name for scorer in self._scorers if isinstance(scorer.totals(), Pooled)]
        reference = reference_on(plan.spec, benchmark)
        self.drift = DriftTally(benchmark, candidate, reference) if reference else None

    def rows(self, run_db: RunDB) -> Iterator[Row]:
        if not self.drift:
            yield from self._scored_rows(run_db)
            return
        beside = beside_reference(run_db, self._benchmark, self.drift.reference, self._candidate)
        for row, (reference, own) in zip(self._scored_rows(run_db), beside, strict=True):
            # A continuation or a document is the same text for all. The choices of a question are no one's text.
            is_given = own.row.finish_reason == "scored" and row.output is None
            ids = [side.id if is_given else drift_row_id(side.id) for side in (reference, own)]
            reference_text = all_it_said(output_of(reference), reference.row.transcript)
            own_text = all_it_said(row.output, row.transcript)
            row.drift = self.drift.add((reference_text, own_text), *map(run_db.logprobs, ids))
            yield row

    def _scored_rows(self, run_db: RunDB) -> Iterator[Row]:
        labels = cached_clusters(self._plan, run_db, self._benchmark, self._candidate)
        sizes = np.bincount(labels)
        for repeats in samples_of(self._plan.spec, run_db, self._benchmark, self._candidate):
            for (row, answer, case), row_scores in zip(repeats, self._sample_scores(repeats), strict=True):
                # Totals hold a cluster that has a name in memory, and close one that has a number at once.
                label = labels[case.position]
                cluster = str(label) if sizes[label] > 1 else case.position
                for tally in (self.tally, *self._group_of(case)):
                    tally.add(row, answer, row_scores, cluster)
                self._fill_in(row, row_scores)
                yield row

    def _sample_scores(self, repeats: list[AnsweredRow]) -> list[list[RowScore | None]]:
        """By repeat, and then by scorer."""
        by_repeat = [self._row_scores(row, case) for row, _, case in repeats]
        # A sample that a stored baseline lacks is one failed row, which may be fewer than a scorer needs.
        if not self._scorers or (len(repeats) == 1 and repeats[0].row.error):
            return by_repeat
        by_scorer = map(_over_repeats, self._scorers, zip(*by_repeat, strict=True))
        return [list(row_scores) for row_scores in zip(*by_scorer, strict=True)]

    def _fill_in(self, row: Row, row_scores: list[RowScore | None]) -> None:
        pairs = zip(self._scorers, row_scores, strict=True)
        scores = {scorer.metric_name: score or UNSCORED for scorer, score in pairs}
        extracted = {metric: score.extracted and storable(score.extracted) for metric, score in scores.items()}
        row.scores = {metric: score.value for metric, score in scores.items()} or None
        row.extracted = extracted or None
        row.counts = {metric: json.dumps(scores[metric].part) for metric in self._pooled if scores[metric].part} or None

    def groups(self) -> list[MetricResult]:
        results = [result for name in sorted(self._groups) for result in self._groups[name].metrics()]
        for whole in self.tally.metrics():
            if "labels" in whole:
                parts = [result for result in results if result["metric"] == whole["metric"]]
                score_groups_of_labels(whole["labels"], parts)
        return results

    def _group_of(self, case: Case) -> list[Tally]:
        if not self._group_by:
            return []
        name = storable(as_text(case.fields[self._group_by]))
        if name not in self._groups:
            subject = Subject(benchmark=self._benchmark, candidate=self._candidate, group=name)
            self._groups[name] = Tally(subject, self._scorers)
        return [self._groups[name]]

    def _row_scores(self, row: Row, case: Case) -> list[RowScore | None]:
        row_scores = [self._row_score(scorer, row, case) for scorer in self._scorers if not row.error]
        return [scorer.score_failed_row(case) for scorer in self._scorers] if row.error else row_scores

    def _row_score(self, scorer: Scorer, row: Row, case: Case) -> RowScore | None:
        """Whatever goes wrong fails the row, with its cause."""
        try:
            if self._time_outs[scorer.metric_name] == _TIME_OUTS_IN_A_ROW:
                raise RowError(f"it was given up after {_TIME_OUTS_IN_A_ROW} rows in a row that met `scorer_timeout`")
            row_score = in_time(lambda: scorer.score_row(case))
            self._time_outs[scorer.metric_name] = 0
            return row_score
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:  # A user's function, or a library, can raise anything.
            self._time_outs[scorer.metric_name] += isinstance(error, TimedOut)
            cause = str(error) if isinstance(error, RowError) else f"{type(error).__name__}: {error}"
            row.error = storable(f"{SCORER_FAILED}{scorer.metric_name!r}: {' '.join(cause.split())[:400]}")
            row.finish_reason = "error"
            return None


def _over_repeats(scorer: Scorer, row_scores: tuple[RowScore | None, ...]) -> list[RowScore | None]:
    given = [row_score for row_score in row_scores if row_score]
    return [*scorer.over_repeats(given)] if len(given) == len(row_scores) else list(row_scores)
