"""Count one candidate's scored rows on one benchmark, in the order of the data, so that every run sums them alike."""

from collections.abc import Iterator

import numpy as np

from prefect_evals.planning.cases import output_of
from prefect_evals.planning.drift import beside_reference, drift_row_id, kl_obstacle, reference_on
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import RunDB
from prefect_evals.results.clusters import cached_clusters
from prefect_evals.results.score_batch import ScoredRow, scorers_for, unpack_sample
from prefect_evals.scoring.agreement import AgreementTally
from prefect_evals.scoring.drift import DriftTally
from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.labels import score_groups_of_labels
from prefect_evals.scoring.metrics import Tally
from prefect_evals.scoring.results import MetricResult, Subject
from prefect_evals.tools.calls.transcript import all_it_said


class CandidateTally:
    def __init__(self, plan: Plan, benchmark: str, candidate: str, has_run: np.ndarray | None) -> None:
        """`has_run` is a mask of the samples, unless all count."""
        self._plan = plan
        self._benchmark, self._candidate = benchmark, candidate
        self._has_run = has_run
        loaded = plan.benchmarks[benchmark]
        self._scorers = scorers_for(loaded.scorers, candidate)
        repeats = plan.repeats(benchmark, candidate)
        subject = Subject(benchmark=benchmark, candidate=candidate, available=loaded.available, repeats=repeats)
        self.tally = Tally(subject, self._scorers)
        self._groups: dict[str, Tally] = {}
        judges = [
            scorer for scorer in self._scorers if isinstance(scorer, Judge) and candidate in (scorer.labels or ())
        ]
        is_joined = bool(plan.spec.candidates[candidate].data)
        self.agreements = [AgreementTally(judge, benchmark, candidate, is_joined=is_joined) for judge in judges]
        reference = reference_on(plan.spec, benchmark)
        has_kl = bool(reference and plan.spec.drift and plan.spec.drift.kl)
        obstacle = kl_obstacle(plan.spec, plan.models, plan.setups, benchmark, candidate) if has_kl else None
        self.drift = None
        if reference:
            self.drift = DriftTally(benchmark, candidate, reference, has_kl=has_kl, obstacle=obstacle)

    def rows(self, run_db: RunDB) -> Iterator[ScoredRow]:
        if not self.drift:
            yield from self._counted_rows(run_db)
            return
        beside = beside_reference(run_db, self._benchmark, self.drift.reference, self._candidate)
        for scored, (reference, own) in zip(self._counted_rows(run_db), beside, strict=True):
            row = scored.row
            # A continuation or a document is the same text for all. The choices of a question are no one's text.
            is_given = own.row.finish_reason == "scored" and row.output is None
            ids = [side.id if is_given else drift_row_id(side.id) for side in (reference, own)]
            reference_text = all_it_said(output_of(reference), reference.row.transcript)
            own_text = all_it_said(row.output, row.transcript)
            row.drift = self.drift.add((reference_text, own_text), *map(run_db.logprobs, ids))
            yield scored._replace(hashed_text=row.hashed_text())

    def _counted_rows(self, run_db: RunDB) -> Iterator[ScoredRow]:
        labels = cached_clusters(self._plan, run_db, self._benchmark, self._candidate)
        is_alone = np.bincount(labels)[labels] == 1
        count = 0
        for position, packed in run_db.scores((self._benchmark, self._candidate)):
            if self._has_run is not None and not self._has_run[position]:
                continue
            count += 1
            # Totals hold a cluster that has a name in memory, and close one that has a number at once.
            cluster = position if is_alone[position] else str(labels[position])
            for scored in unpack_sample(packed):
                for tally in (self.tally, *self._group_named(scored.group)):
                    tally.add(scored.row, scored.answer, scored.row_scores, cluster, gave_reason=scored.gave_reason)
                for agreement in self.agreements:
                    agreement.add(scored.row, cluster)
                yield scored
        assert count == (len(labels) if self._has_run is None else self._has_run.sum()), "a sample has no score"

    def groups(self) -> list[MetricResult]:
        results = [result for name in sorted(self._groups) for result in self._groups[name].metrics()]
        for whole in self.tally.metrics():
            if "labels" in whole:
                parts = [result for result in results if result["metric"] == whole["metric"]]
                score_groups_of_labels(whole["labels"], parts)
        return results

    def _group_named(self, name: str | None) -> list[Tally]:
        if name is None:
            return []
        if name not in self._groups:
            subject = Subject(benchmark=self._benchmark, candidate=self._candidate, group=name)
            self._groups[name] = Tally(subject, self._scorers)
        return [self._groups[name]]
