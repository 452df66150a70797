"""The statistics of stopping early. The simulations are those of `benchmarks/stopping.py`, with fewer trials."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from deciding import answers, publish

from prefect_evals.results import publish as publishing
from prefect_evals.results.compare.checks import Check, Scope
from prefect_evals.results.gate.claims import claim_in
from prefect_evals.results.gate.verdict import apply_gate
from prefect_evals.results.stopping.curtailment import curtail
from prefect_evals.results.stopping.race import Race, standings
from prefect_evals.results.stopping.schedule import rounds_of, seeded_ranks

QUIZ = Scope("quiz", "acc")


@pytest.fixture
def stopping(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("stopping")


def simulation_of(stopping, rows=5000, **wrong):
    """Each candidate is wrong on this share of the rows, evenly spread."""
    simulation = stopping.Simulation()
    spread = np.arange(rows) * 0.6180339887 % 1
    simulation.add("quiz", np.arange(rows), {name: 1.0 * (spread >= share) for name, share in wrong.items()})
    return simulation


def test_the_order_depends_on_the_seed_and_not_on_the_order_of_the_data():
    ids, clusters = [f"s{index}" for index in range(600)], np.arange(600) // 2
    ranks = seeded_ranks(0, "quiz", ids, clusters)
    assert list(ranks[::2]) == list(ranks[1::2])
    assert list(seeded_ranks(0, "quiz", ids[::-1], clusters)) == list(ranks[::-1])
    assert list(seeded_ranks(1, "quiz", ids, clusters)) != list(ranks)


def test_large_clusters_come_no_sooner():
    clusters = np.append(np.arange(500), 500 + np.arange(5000) // 10)
    ranks = seeded_ranks(0, "quiz", map(str, range(len(clusters))), clusters)
    assert ranks[500:].mean() == pytest.approx(500, abs=30)


def test_rounds_follow_the_looks_and_start_with_fifty():
    assert list(np.bincount(rounds_of(np.arange(1000))).cumsum()) == [50, 50, 100, 200, 300, 450, 600, 800, 1000]
    assert set(rounds_of(np.arange(30))) == {0}


def test_each_candidate_stops_by_itself_and_the_baseline_with_the_last(stopping):
    simulation = simulation_of(stopping, old=0.2, same=0.2, broken=0.9)
    checks = [Check("max_drop", name, QUIZ, 0.02, "old") for name in ("same", "broken")]
    outlook, _ = simulation.run(lambda table: curtail(table, checks))
    done = {name: mask.mean() for name, mask in simulation.benchmarks["quiz"].done.items()}
    assert outlook.candidates == {"same": "pass", "broken": "fail"}
    assert done["broken"] == 0.02
    assert done["broken"] < done["same"] == done["old"] <= 0.2


@pytest.mark.parametrize(
    ("wrong", "most", "verdict", "used"), [(0.2, 0, "pass", 1), (0.3, 0, "fail", 0.02), (0.2, 400, "pass", 0.02)]
)
def test_a_count_of_broken_samples_stops_only_when_it_is_safe(stopping, wrong, most, verdict, used):
    checks = [Check("max_broken", "new", QUIZ, most, "old", "observed")]
    outlook, share = simulation_of(stopping, old=0.2, new=wrong).run(lambda table: curtail(table, checks))
    assert outlook.candidates == {"new": verdict}
    assert share == used


def test_a_check_with_a_problem_runs_to_the_end(stopping):
    checks = [Check("min_recovery", "new", QUIZ, 0.9, "old")]
    outlook, share = simulation_of(stopping, old=1, new=0.2).run(lambda table: curtail(table, checks))
    assert outlook.candidates == {"new": "inconclusive"}
    assert share == 1


def test_a_version_and_arrays_give_the_same_checks(project, stopping, monkeypatch):
    records = answers(200, broken=6, fixed=2)
    simulation = stopping.Simulation()
    scores = {name: np.array([float(record[name] == "yes") for record in records]) for name in ("old", "new")}
    simulation.add("quiz", np.arange(200), scores)
    seen = []

    def compare_then_apply(version, *others):
        for check in version.rules.checks:
            p_values = (claim_in(table, check).p_values(check.rule) for table in (version, simulation.table))
            seen.append(next(p_values) == pytest.approx(next(p_values)))
        return apply_gate(version, *others)

    monkeypatch.setattr(publishing, "apply_gate", compare_then_apply)
    gate = {"baseline": "old", "max_drop": 0.03, "min_recovery": 0.95, "max_broken": 5, "floors": {"acc": 0.7}}
    publish(project, records, gate, scorers=[{"name": "exact", "metric": "acc"}])
    assert seen == [True] * 4


def test_stopped_runs_give_the_full_runs_verdicts(stopping):
    counts = [stopping.simulate(case, 1 + case.trials // 40, is_at_margin=False) for case in stopping.CASES]
    assert sum(found.agreed for found in counts) >= 0.99 * sum(found.verdicts for found in counts)
    assert counts[0].share_used < 0.8


def test_a_candidate_at_the_margin_rarely_passes(stopping):
    counts = stopping.simulate(stopping.Case("small", 0, sizes=(1000,)), 200, is_at_margin=True)
    assert counts.passed <= 0.03 * counts.verdicts


def test_a_race_names_the_winner_and_its_ties(stopping):
    simulation = simulation_of(stopping, poor=0.6, near=0.202, best=0.2)
    found, _ = simulation.run(lambda table: standings(table, Race(["poor", "near", "best"], QUIZ, 0.01)))
    assert found.leader == "best"
    assert found.ties == ["near"]
    assert found.behind == ["poor"]
    assert simulation.benchmarks["quiz"].done["poor"].mean() == 0.02


def test_a_race_can_be_for_the_lowest(stopping):
    race = Race(["low", "high"], QUIZ, 0.01, higher_is_better=False)
    assert simulation_of(stopping, low=0.6, high=0.2).run(lambda table: standings(table, race))[0].leader == "low"


def test_twenty_checkpoints_take_a_fraction_of_the_requests(stopping):
    bad_picks, used = stopping.race(stopping.RISING, 14_042, 8)
    assert bad_picks == 0
    assert used <= 0.4
