"""Give one candidate's rows on one benchmark their scores, and count them."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from prefect_evals.errors import RowError
from prefect_evals.planning.cases import clusters_of, output_of, samples_of
from prefect_evals.planning.drift import beside_reference, drift_row_id, reference_on
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import RunDB
from prefect_evals.scoring.aggregate import Pooled
from prefect_evals.scoring.base import UNSCORED, Case, RowScore, Scorer
from prefect_evals.scoring.drift import DriftTally
from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.labels import score_groups_of_labels
from prefect_evals.scoring.metrics import Tally
from prefect_evals.scoring.row import Row
from prefect_evals.tools.calls.transcript import all_it_said
from prefect_evals.utils.json_text import as_text, storable
from prefect_evals.utils.time_limits import TimedOut, in_time

SCORER_FAILED = "the scorer of "
"""Starts the error of a row that has its answer."""
_TIME_OUTS_IN_A_ROW = 10


class CandidateScorer:
    def __init__(self, plan: Plan, benchmark: str, candidate: str) -> None:
        self._spec, self._pair = plan.spec, (benchmark, candidate)
        self._benchmark = plan.spec.benchmarks[benchmark]
        self._scorers = [
            each
            for each in plan.benchmarks[benchmark].scorers
            if not (isinstance(each, Judge) and each.against == candidate)
        ]
        self._names = {"benchmark": benchmark, "candidate": candidate}
        sizes = {"available": plan.benchmarks[benchmark].available, "repeats": plan.repeats(benchmark, candidate)}
        self.tally = Tally(self._names | sizes, self._scorers)
        self._groups: dict[str, Tally] = {}
        self._time_outs: Counter[str] = Counter()
        self._pooled = [each.metric_name for each in self._scorers if isinstance(each.totals(), Pooled)]
        self._reference = reference_on(plan.spec, benchmark)
        self.drift = DriftTally(self._names | {"reference": self._reference}) if self._reference else None

    def rows(self, run_db: RunDB) -> Iterator[Row]:
        if not (self.drift and self._reference):
            yield from self._scored_rows(run_db)
            return
        benchmark, candidate = self._pair
        beside = beside_reference(run_db, benchmark, self._reference, candidate)
        for row, (reference, own) in zip(self._scored_rows(run_db), beside, strict=True):
            # A continuation or a document is the same text for all. The choices of a question are no one's text.
            is_given = own.row.finish_reason == "scored" and row.output is None
            ids = [side.id if is_given else drift_row_id(side.id) for side in (reference, own)]
            outputs = (
                all_it_said(output_of(reference), reference.row.transcript),
                all_it_said(row.output, row.transcript),
            )
            row.drift = self.drift.add(outputs, *map(run_db.logprobs, ids))
            yield row

    def _scored_rows(self, run_db: RunDB) -> Iterator[Row]:
        labels = clusters_of(self._spec, run_db, *self._pair)
        sizes = np.bincount(labels)
        for repeats in samples_of(self._spec, run_db, *self._pair):
            by_repeat = [self._row_scores(row, case) for row, _, case in repeats]
            by_scorer = map(_over_repeats, self._scorers, zip(*by_repeat, strict=True))
            by_repeat = [list(row_scores) for row_scores in zip(*by_scorer, strict=True)] or by_repeat
            for (row, answer, case), row_scores in zip(repeats, by_repeat, strict=True):
                label = labels[case.position]
                cluster = str(label) if sizes[label] > 1 else case.position
                for tally in (self.tally, *self._group_of(case)):
                    tally.add(row, answer, row_scores, cluster)
                self._fill_in(row, row_scores)
                yield row

    def _fill_in(self, row: Row, row_scores: list[RowScore | None]) -> None:
        scores = {
            scorer.metric_name: score or UNSCORED for scorer, score in zip(self._scorers, row_scores, strict=True)
        }
        row.scores = {metric: score.value for metric, score in scores.items()} or None
        row.extracted = {
            metric: score.extracted and storable(score.extracted) for metric, score in scores.items()
        } or None
        row.counts = {metric: json.dumps(scores[metric].part) for metric in self._pooled if scores[metric].part} or None

    def groups(self) -> list[dict[str, Any]]:
        entries = [entry for name in sorted(self._groups) for entry in self._groups[name].metrics()]
        for whole in (entry for entry in self.tally.metrics() if "labels" in entry):
            score_groups_of_labels(whole["labels"], [entry for entry in entries if entry["metric"] == whole["metric"]])
        return entries

    def _group_of(self, case: Case) -> list[Tally]:
        if not (column := self._benchmark.group_by):
            return []
        name = storable(as_text(case.fields[column]))
        if name not in self._groups:
            self._groups[name] = Tally(self._names | {"group": name}, self._scorers)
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
