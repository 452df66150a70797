"""How often a run that stops early agrees with the full run, and what it saves, in seeded simulations.

    python benchmarks/stopping.py [FOLDER]

FOLDER holds MMLU-Pro's `right_or_wrong.csv`, with a column of 0 and 1 for each model. These are counts, not timings.
"""

import csv
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import Check as Target
from measuring import verdict

from prefect_evals.results.compare.checks import OVERALL, Check, Part, Scope
from prefect_evals.results.gate.claims import claim_in
from prefect_evals.results.gate.verdict import joint_verdict, verdicts
from prefect_evals.results.stopping.curtailment import curtail
from prefect_evals.results.stopping.race import Race, standings
from prefect_evals.results.stopping.schedule import rounds_of, seeded_ranks

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))

from score_arrays import ArrayScores, BenchmarkArrays

MARGIN = 0.02
TOLERANCE = 0.01
ACCURACY = 0.7
FIXED = 0.04
"""The share of rows that differ each way between equal models."""
PAIRS = [
    ("Meta-Llama-3_1-8B-Instruct", "Meta-Llama-3_1-8B", 0.2),
    ("Meta-Llama-3-8B", "Meta-Llama-3_1-8B", 0.25),
    ("Mistral-7B-v0.1", "Mistral-7B-v0.2-hf", 1),
]
"""The baseline, the candidate, and the most of the requests that they may take."""


class Simulation:
    """Scores that are all known, and are revealed a round at a time."""

    def __init__(self) -> None:
        self.benchmarks: dict[str, BenchmarkArrays] = {}
        self._rounds: dict[str, np.ndarray] = {}
        self.table = ArrayScores(self.benchmarks)

    def add(self, name: str, ranks: np.ndarray, scores: dict[str, np.ndarray]) -> None:
        done = {candidate: np.ones(len(ranks), bool) for candidate in scores}
        by_metric = {(candidate, "acc"): values for candidate, values in scores.items()}
        self.benchmarks[name] = BenchmarkArrays(ranks, by_metric, done, groups=np.where(ranks % 2, "odd", "even"))
        self._rounds[name] = rounds_of(ranks)

    def run(self, look: Callable):
        """The last look's result, and the share of the requests that were made."""
        work = {(name, candidate) for name, arrays in self.benchmarks.items() for candidate in arrays.done}
        round_index = 0
        while work:
            for name, candidate in work:
                self.benchmarks[name].done[candidate] = self._rounds[name] <= round_index
            found = look(self.table)
            work = found.work
            round_index += 1
        masks = [done for arrays in self.benchmarks.values() for done in arrays.done.values()]
        return found, float(np.concatenate(masks).mean())


def full_verdicts(table: ArrayScores, checks: list[Check]) -> dict[str, str]:
    p_values = [claim_in(table, check).p_values(check.rule) for check in checks]
    decided = list(zip(checks, verdicts(p_values, [check.rule for check in checks]), strict=True))
    names = dict.fromkeys(check.candidate for check in checks)
    return {name: joint_verdict(found for check, found in decided if check.candidate == name) for name in names}


@dataclass(frozen=True)
class Case:
    title: str
    trials: int
    sizes: tuple[int, ...] = (5000,)
    candidates: int = 1
    cluster_size: int = 1
    repeats: int = 1
    weights: tuple[float, ...] = ()
    """With these, the first check is of `overall`."""
    kind: str = "max_drop"
    rule: str = "confident"
    has_side_checks: bool = False

    def checks(self) -> list[Check]:
        bounds = {"max_drop": MARGIN, "min_recovery": 1 - MARGIN / ACCURACY, "floors": ACCURACY - MARGIN}
        bound, baseline = bounds[self.kind], None if self.kind == "floors" else "old"
        scopes = [Scope(f"b{index}", "acc") for index in range(len(self.sizes))]
        weights = [weight / sum(self.weights) for weight in self.weights]
        suite = tuple(Part(f"b{index}", "acc", weight) for index, weight in enumerate(weights))
        checks = []
        for name in (f"new{index}" for index in range(self.candidates)):
            for scope in [OVERALL] if suite else scopes:
                checks.append(Check(self.kind, name, scope, bound, baseline, self.rule, suite=suite))
            if self.has_side_checks:
                checks.append(Check("max_drop", name, scopes[-1], MARGIN, "old", "unless_worse"))
                checks.append(Check("max_drop", name, Scope("b0", "acc", "odd"), 2 * MARGIN, "old"))
                checks.append(Check("max_broken", name, scopes[0], round(0.07 * self.sizes[0]), "old", "observed"))
        return checks

    def draw(self, random: np.random.Generator, is_at_margin: bool) -> Simulation:
        """The first benchmark, or the whole suite, is in question. On the others, candidates are a little better."""
        simulation = Simulation()
        in_question = [-MARGIN if is_at_margin else random.uniform(-3, 1) * MARGIN for _ in range(self.candidates)]
        for index, size in enumerate(self.sizes):
            cluster_sizes = random.integers(1, 2 * self.cluster_size, size // self.cluster_size)
            ranks = np.repeat(np.arange(len(cluster_sizes)), cluster_sizes)
            old = self._chances(random, ranks) < ACCURACY
            scores = {"old": old.mean(axis=1)}
            for number, change in enumerate(in_question):
                change = change if index == 0 or self.weights else MARGIN
                broken, fixed = FIXED + max(0, -change), FIXED + max(0, change)
                flips = self._chances(random, ranks) < np.where(old, broken / ACCURACY, fixed / (1 - ACCURACY))
                scores[f"new{number}"] = (old ^ flips).mean(axis=1)
            simulation.add(f"b{index}", ranks, scores)
        return simulation

    def _chances(self, random: np.random.Generator, ranks: np.ndarray) -> np.ndarray:
        """By sample and repeat. Half the rows share their cluster's luck."""
        shape = len(ranks), self.repeats
        of_cluster = random.random(ranks[-1] + 1)[ranks, None]
        return np.where(random.random(shape) < 0.5, of_cluster, random.random(shape))


CASES = [
    Case("1 check", 1000),
    Case("5 checks", 200, sizes=(2000,) * 5),
    Case("20 checks of one candidate", 50, sizes=(2000,) * 20),
    Case("20 checks of 10 candidates", 30, sizes=(2000,) * 2, candidates=10),
    Case("clusters", 400, cluster_size=5),
    Case("repeats", 400, sizes=(2000,), repeats=4),
    Case("overall, by samples", 250, sizes=(4000, 1319, 164, 30), weights=(4000, 1319, 164, 30)),
    Case("overall, equal weights", 250, sizes=(4000, 1319, 500), weights=(1, 1, 1)),
    Case("overall, with a group and other rules", 100, sizes=(4000, 164), weights=(4000, 164), has_side_checks=True),
    Case("min_recovery", 250, sizes=(3000,), kind="min_recovery"),
    Case("a floor", 250, kind="floors"),
    Case("observed", 250, rule="observed"),
    Case("unless_worse", 250, rule="unless_worse"),
]


class Counts(NamedTuple):
    verdicts: int
    agreed: int
    passed: int
    share_used: float


def simulate(case: Case, trials: int, *, is_at_margin: bool) -> Counts:
    """Each candidate's verdict counts once."""
    random, checks = np.random.default_rng([7, is_at_margin, *case.title.encode()]), case.checks()
    pairs, used = [], []
    for _ in range(trials):
        simulation = case.draw(random, is_at_margin)
        full = full_verdicts(simulation.table, checks)
        outlook, share = simulation.run(lambda table: curtail(table, checks))
        pairs += [(outlook.candidates[name], found) for name, found in full.items()]
        used.append(share)
    agreed = sum(stopped == full for stopped, full in pairs)
    return Counts(len(pairs), agreed, sum(stopped == "pass" for stopped, _ in pairs), float(np.mean(used)))


def gates() -> list[Target]:
    print("| case | verdicts | as the full run's | passes at the margin | requests, near the margin |")
    print("| --- | --- | --- | --- | --- |")
    agreements, false_passes, at_margin = [], 0, 0
    for case in CASES:
        near, at = (simulate(case, case.trials, is_at_margin=is_at_margin) for is_at_margin in (False, True))
        total = near.verdicts + at.verdicts
        agreements.append((near.agreed + at.agreed) / total)
        # The other rules promise nothing of a candidate at the margin.
        passes = "-"
        if case.rule == "confident":
            passes = f"{at.passed} of {at.verdicts}"
            false_passes, at_margin = false_passes + at.passed, at_margin + at.verdicts
        print(f"| {case.title} | {total} | {agreements[-1]:.2%} | {passes} | {near.share_used:.0%} |", flush=True)
    return [
        (f"in each case, at least {min(agreements):.2%} of verdicts are the full run's", min(agreements) >= 0.99),
        (f"{false_passes} of {at_margin} candidates pass at the margin", false_passes / at_margin <= 0.03),
    ]


def real_pairs(folder: Path, seeds: int = 100) -> list[Target]:
    with (folder / "right_or_wrong.csv").open() as file:
        records = list(csv.DictReader(file))
    ids = [record["question_id"] for record in records]
    orders = [seeded_ranks(seed, "mmlu_pro", ids, np.arange(len(ids))) for seed in range(seeds)]
    checks = [Check("max_drop", "new", Scope("mmlu_pro", "acc"), MARGIN, "old")]
    targets = []
    for baseline, candidate, most in PAIRS:
        old, new = (np.array([float(record[name]) for record in records]) for name in (baseline, candidate))
        agreed, used = 0, []
        for ranks in orders:
            simulation = Simulation()
            simulation.add("mmlu_pro", ranks, {"old": old, "new": new})
            full = full_verdicts(simulation.table, checks)
            outlook, share = simulation.run(lambda table: curtail(table, checks))
            agreed += outlook.candidates == full
            used.append(share)
        found = f"{full['new']} in {agreed} of {seeds} orders, on {np.mean(used):.1%} of the requests"
        targets.append((f"a pair at {np.mean(new - old):+.3f}: {found}", np.mean(used) <= most))
    return targets


RISING = 0.5 + 0.2 * np.minimum(np.arange(20) / 9, 1)
ONE_AHEAD = np.where(np.arange(20) == 10, ACCURACY + 1.5 * TOLERANCE, ACCURACY)


def race(accuracies: np.ndarray, rows: int, trials: int) -> tuple[int, float]:
    """How many winners trail the full run's best by more than the tolerance, and the share of the requests made.

    Equal checkpoints differ on about a tenth of the rows.
    """
    random = np.random.default_rng([7, rows])
    names = [f"step-{index}" for index in range(len(accuracies))]
    contest = Race(names, Scope("quiz", "acc"), TOLERANCE)
    bad_picks, used = 0, []
    for _ in range(trials):
        shape = len(names), rows
        difficulty = np.where(random.random(shape) < 0.12, random.random(shape), random.random(rows))
        scores = dict(zip(names, 1.0 * (difficulty < accuracies[:, None]), strict=True))
        simulation = Simulation()
        simulation.add("quiz", np.arange(rows), scores)
        found, share = simulation.run(lambda table: standings(table, contest))
        bad_picks += max(values.mean() for values in scores.values()) - scores[found.leader].mean() > TOLERANCE
        used.append(share)
    return int(bad_picks), float(np.mean(used))


def races() -> list[Target]:
    targets = []
    for title, accuracies, rows, trials, most in (
        ("that rise by 20 points and flatten", RISING, 14_042, 100, 0.4),
        ("of which one is 1.5 points ahead", ONE_AHEAD, 3000, 200, 1),
    ):
        bad_picks, used = race(accuracies, rows, trials)
        found = f"{bad_picks} bad picks in {trials} races, on {used:.1%} of the requests"
        targets.append((f"20 checkpoints {title}, {rows} rows: {found}", bad_picks <= trials / 100 and used <= most))
    return targets


def main() -> int:
    targets = gates() + races()
    for folder in sys.argv[1:]:
        targets += real_pairs(Path(folder))
    return verdict(targets)


if __name__ == "__main__":
    sys.exit(main())
