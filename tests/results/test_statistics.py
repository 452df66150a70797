"""The error rates of intervals and verdicts, in seeded simulations. With -s it prints them."""

import functools

import numpy as np
import pytest
from scipy import stats

from prefect_evals.results.compare.statistics import ALPHA, ClusterStats, PValues, holm
from prefect_evals.results.gate.verdict import verdicts

TRIALS = 10_000
MARGIN = 0.03
SIZES = [50, 200, 500, 2000]
COMPARISONS = [1, 5, 20]


def right_or_wrong(rows, fixed, broken):
    return ClusterStats(np.array([-1.0, 0, 1]), np.ones(3), np.array([broken, rows - fixed - broken, fixed]), -1, 1)


@functools.cache
def p_values(rows, fixed, broken, bound):
    evidence = right_or_wrong(rows, fixed, broken)
    return PValues(better=evidence.p_above(bound), worse=evidence.p_below(bound))


def simulate(rows, fixed, broken, bound, comparisons=1):
    """For each trial, each comparison's p-values. `fixed` and `broken` are the true shares."""
    drawn = np.random.default_rng(7).multinomial(rows, [fixed, broken, 1 - fixed - broken], (TRIALS, comparisons))
    return [[p_values(rows, up, down, bound) for up, down, _ in trial] for trial in drawn.tolist()]


def noise_of(rate):
    """Three standard errors of a simulated rate: 0.5 points at 2.5%, and 0.7 at 95%."""
    return 3 * (rate * (1 - rate) / TRIALS) ** 0.5


def share(title, outcomes):
    found = float(np.mean(outcomes))
    print(f"\n{title}: {found:.4f}")
    return found


@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize(("fixed", "broken"), [(0, 0.002), (0, 0.01), (0.01, 0.04), (0.05, 0.05), (0.3, 0.1), (0.7, 0)])
def test_intervals_cover_the_truth(rows, fixed, broken):
    covered = [min(found) > ALPHA for (found,) in simulate(rows, fixed, broken, fixed - broken)]
    assert share("coverage", covered) >= 0.95 - noise_of(0.95)


@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize("comparisons", COMPARISONS)
@pytest.mark.parametrize("noise", [0, 0.035, 0.2])
def test_candidates_that_are_worse_by_the_margin_rarely_pass(rows, comparisons, noise):
    trials = simulate(rows, noise, noise + MARGIN, -MARGIN, comparisons)
    assert share("false pass", ["pass" in verdicts(trial) for trial in trials]) <= 0.025 + noise_of(0.025)


@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize("comparisons", COMPARISONS)
@pytest.mark.parametrize(("noise", "margin"), [(0.05, 0), (0.25, 0), (0.25, MARGIN)])
def test_equal_candidates_rarely_fail(rows, comparisons, noise, margin):
    trials = simulate(rows, noise, noise, -margin, comparisons)
    assert share("false fail", ["fail" in verdicts(trial) for trial in trials]) <= 0.025 + noise_of(0.025)


def test_an_equal_candidate_passes_on_2000_rows():
    assert share("power", [verdicts(trial) == ["pass"] for trial in simulate(2000, 0.05, 0.05, -MARGIN)]) >= 0.9


def graded(random, rows):
    return random.beta(2, 3, rows) - random.beta(3, 3, rows), np.ones(rows), -0.1


def rare_collapses(random, rows):
    return np.where(random.random(rows) < 0.02, -0.9, random.uniform(0, 0.02, rows)), np.ones(rows), -0.0082


def clustered(random, rows):
    sizes = random.integers(1, 10, rows // 5)
    return -random.binomial(sizes, random.beta(0.1, 0.9, len(sizes))), sizes, -0.1


@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize("draw", [rare_collapses, graded, clustered])
def test_intervals_of_other_scores_cover_the_truth(rows, draw):
    random, covered = np.random.default_rng(7), []
    for _ in range(TRIALS):
        totals, sizes, truth = draw(random, rows)
        evidence = ClusterStats(totals, sizes, np.ones(len(sizes)), -1, 1, sizes.mean())
        covered.append(min(evidence.p_above(truth), evidence.p_below(truth)) > ALPHA)
    assert share("coverage", covered) >= 0.95 - noise_of(0.95)


@pytest.mark.parametrize(("rows", "fixed", "broken"), [(50, 0, 1), (50, 6, 0), (200, 3, 12), (2000, 130, 100)])
def test_an_interval_inverts_the_test_which_at_zero_is_mcnemars(rows, fixed, broken):
    evidence = right_or_wrong(rows, fixed, broken)
    low, high = evidence.interval()
    assert evidence.p_above(low) == pytest.approx(ALPHA)
    assert evidence.p_below(high) == pytest.approx(ALPHA)
    assert evidence.p_value() == pytest.approx(stats.binomtest(fixed, fixed + broken).pvalue)


@pytest.mark.parametrize("right", [0, 1, 17, 40])
def test_a_lone_score_gets_the_exact_binomial_interval(right):
    evidence = ClusterStats.of(1.0 * (np.arange(40) < right), np.ones(40), 0, 1)
    assert evidence.interval() == pytest.approx(tuple(stats.binomtest(right, 40).proportion_ci()), abs=1e-9)


def test_equal_clusters_are_merged_as_numpy_would_merge_them():
    totals, sizes = np.random.default_rng(7).integers(1, 5, (2, 100))
    pairs, counts = np.unique(np.column_stack([totals, sizes]), axis=0, return_counts=True)
    merged = ClusterStats.of(totals / 2, sizes, 0, 1)
    assert list(merged.totals) == list(pairs[:, 0] / 2)
    assert list(merged.sizes) == list(pairs[:, 1])
    assert list(merged.counts) == list(counts)


def test_no_differing_row_is_no_certainty():
    reach = 1 - ALPHA ** (1 / 50)
    assert right_or_wrong(50, 0, 0).interval() == pytest.approx((-reach, reach))


def test_the_samples_that_would_settle_it_do():
    needed = right_or_wrong(100, 5, 5).samples_to_settle(-MARGIN, ALPHA)
    enough, fewer = (right_or_wrong(rows, rows / 20, rows / 20) for rows in (needed, 0.9 * needed))
    assert enough.p_above(-MARGIN) <= ALPHA < fewer.p_above(-MARGIN)
    assert right_or_wrong(100, 2, 5).samples_to_settle(-MARGIN, ALPHA) is None


def test_holm_steps_down_and_stops_at_the_first_that_falls():
    assert holm([0.02, 0.008, 0.012]) == [True, True, True]
    assert holm([0.02, 0.008, 0.013]) == [False, True, False]
