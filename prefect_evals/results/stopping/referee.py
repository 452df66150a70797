"""After each round, read the rows so far as a version, and say who must go on."""

import contextlib
import functools
import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from prefect_evals.dataset.prompts.clusters import joined
from prefect_evals.planning.drift import reference_on
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.planning.run_records import Pair
from prefect_evals.results.clusters import cached_clusters
from prefect_evals.results.compare.checks import Check
from prefect_evals.results.compare.reader import open_reader
from prefect_evals.results.compare.sides import Side
from prefect_evals.results.draft import Extent, drafted
from prefect_evals.results.gate.rules import GateRules
from prefect_evals.results.gate.verdict import apply_gate
from prefect_evals.results.gate.version_scores import Curtailed, VersionScores
from prefect_evals.results.manifest import manifest_of
from prefect_evals.results.rescore import Rescoring
from prefect_evals.results.stopping.curtailment import curtail
from prefect_evals.results.stopping.race import Race, standings
from prefect_evals.results.stopping.schedule import rounds_of, seeded_ranks
from prefect_evals.results.stopping.table import GateTable, RaceTable, SharesDone, may_end_incomplete
from prefect_evals.store.documents import KeysUsed
from prefect_evals.store.gate_results import Verdict
from prefect_evals.store.store import Store

logger = logging.getLogger(__name__)


def can_stop(plan: Plan) -> bool:
    """Not if the rows that failed in planning make the full run incomplete, which a part of them might hide."""
    with open_run_db(plan.run_db) as run_db:
        for benchmark, candidate in plan.spec.pairs():
            rows = plan.benchmarks[benchmark].samples * plan.repeats(benchmark, candidate)
            if not plan.tolerates(benchmark, run_db.count_unusable((benchmark, candidate)), rows):
                logger.warning("The run cannot stop early, since its unusable rows and errors exceed `max_failed`.")
                return False
    return True


class Referee:
    """It decides from the rounds' rows alone, so that a rerun stops at the same place whatever is cached."""

    def __init__(self, plan: Plan, rules: GateRules | None, race: Race | None, rescoring: Rescoring | None) -> None:
        self.curtailed: Curtailed | None = None
        """As of the last look, if the gate's rows were not all there."""
        self._plan, self._rules, self._race, self._rescoring = plan, rules, race, rescoring
        self._shares = SharesDone(plan)
        self._would_promote = False
        self._ids = functools.cache(self._sample_ids)
        self._gated = self._pairs_read(rules.checks if rules else [])
        self._curtails = bool(rules and rules.gate.early_stop)
        raced = self._pairs_read([race.check(name, name) for name in race.candidates] if race else [])
        self._deciding = raced | (self._gated if self._curtails else set())
        """The pairs whose scores can stop their candidate."""
        stoppable = {candidate for _, candidate in self._deciding}
        self._stoppable = {pair for pair in plan.spec.pairs() if pair[1] in stoppable}
        if not self._curtails:
            self._stoppable -= self._gated

    def rounds(self, benchmark: str) -> np.ndarray:
        """For each sample, the round in which it runs. No candidate's cluster is split between rounds."""
        plan = self._plan
        with open_run_db(plan.run_db) as run_db:
            pairs = [pair for pair in plan.spec.pairs() if pair[0] == benchmark]
            labels = functools.reduce(
                lambda *both: joined(list(both)), (cached_clusters(plan, run_db, *pair) for pair in pairs)
            )
            ids = (sample.id for sample in run_db.samples(benchmark))
            return rounds_of(seeded_ranks(plan.spec.seed, benchmark, ids, labels))

    def with_their_references(self, pairs: set[Pair]) -> set[Pair]:
        """And those whose answers they are set beside: by a judge, by drift, or as a stored baseline."""
        spec = self._plan.spec
        references = set(self._rescoring.plan.spec.pairs()) if self._rescoring else set()
        for name, benchmark in spec.benchmarks.items():
            rivals = [reference_on(spec, name), *(judge.against for judge in benchmark.judges)]
            references.update((name, rival) for rival in rivals if rival)
        benchmarks = {benchmark for benchmark, _ in pairs}
        return pairs | {pair for pair in references if pair[0] in benchmarks}

    def must_finish(self, extent: Extent) -> set[Pair]:
        """Once nothing is in doubt. A promotion rests on all the rows."""
        unfinished = extent.keys() & self._plan.spec.pairs()
        return unfinished if self._would_promote else unfinished - self._stoppable

    def in_doubt(self, extent: Extent) -> set[Pair]:
        """Who must run the next round."""
        plan, rules = self._plan, self._rules
        unfinished = extent.keys() & plan.spec.pairs()
        without_drift = replace(plan, spec=plan.spec.model_copy(update={"drift": None}))
        self.curtailed, self._would_promote = None, False
        work: set[Pair] = set()
        with contextlib.ExitStack() as stack:
            draft = stack.enter_context(drafted(without_drift, extent))
            reader = stack.enter_context(open_reader(Store(plan.store)))
            manifest = manifest_of(plan, draft, extent, KeysUsed(generators=[], builds=[]))
            draft.lend_to(reader, Side(manifest, ""))
            if may_end_incomplete(reader, manifest, extent, plan.spec.max_failed):
                return unfinished
            if self._race:
                work.update(standings(RaceTable(reader, manifest, extent, self._shares), self._race).work)
            if rules and (self._curtails or not self._gated & unfinished):
                rescored = None
                if self._rescoring:
                    rescored = stack.enter_context(self._rescoring.scored(reader, manifest, extent))
                version = VersionScores(reader, manifest, rules, rescored, plan.limit, self._curtailed_as({}))
                work |= self._gates_work(version, extent)
        # A candidate's other benchmarks keep pace with those that decide about it.
        candidates = {candidate for _, candidate in work}
        return (work | {pair for pair in unfinished - self._deciding if pair[1] in candidates}) & unfinished

    def _gates_work(self, version: VersionScores, extent: Extent) -> set[Pair]:
        checks = version.rules.checks
        outlook = curtail(GateTable(version, extent, self._shares), checks)
        if outlook.work:
            return set(outlook.work)
        partial = [check for check in checks if self._pairs_read([check]) & extent.keys()]
        settled = dict(zip(checks, outlook.checks, strict=True))
        self.curtailed = self._curtailed_as(settled, partial)
        gate = apply_gate(replace(version, curtailed=self.curtailed))
        self._would_promote = bool(version.rules.gate.promote and gate["verdict"] == "pass" and version.limit is None)
        # The gate knows of problems that no table shows, such as a lead that a judge's errors could hide.
        verdicts = {found["candidate"]: found["verdict"] for found in gate["candidates"]}
        disputed = [name for name, verdict in outlook.candidates.items() if verdict != verdicts[name]]
        return self._pairs_read([check for check in checks if check.candidate in disputed])

    def _curtailed_as(self, verdicts: Mapping[Check, Verdict | None], partial: list[Check] | None = None) -> Curtailed:
        return Curtailed(verdicts, frozenset(partial or ()), self._ids)

    def _pairs_read(self, checks: list[Check]) -> set[Pair]:
        sides = [(check, side) for check in checks for side in (check.candidate, check.baseline)]
        named = {(scope.benchmark, side) for check, side in sides for scope in check.scopes}
        return {pair for pair in self._plan.spec.pairs() if pair in named}

    def _sample_ids(self, benchmark: str) -> set[str]:
        with open_run_db(self._plan.run_db) as run_db:
            return {sample.id for sample in run_db.samples(benchmark)}
