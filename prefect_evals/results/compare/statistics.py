"""What some clusters of rows show about their mean, and how sure that is.

The method is Gaffke's (2005): a bootstrap that gives each cluster an exponential weight, and adds one cluster that was
not seen, at the worst value there is. That one keeps it honest where few rows differ, or none. For right-or-wrong
scores it is the Clopper-Pearson interval, and on their differences it agrees with the exact McNemar test. The weighted
sums are taken as gamma variables, as Fay and Feuer (1997) take them, so nothing is drawn at random.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy

ALPHA = 0.025
"""For one side, so that a lone verdict can be read from the 95% confidence interval."""
_MOST_SAMPLES = 10**9
_STEPS = 2**40


class PValues(NamedTuple):
    """For the claims that a check is better, and that it is worse, than its bound."""

    better: float
    worse: float


@dataclass(frozen=True)
class ClusterStats:
    totals: np.ndarray
    sizes: np.ndarray
    counts: np.ndarray
    """How many clusters have each total and size."""
    lowest: float
    highest: float
    """What a sample that was not seen could have."""
    cluster_size: float = 1

    @classmethod
    def of(cls, totals: np.ndarray, sizes: np.ndarray, lowest: float, highest: float) -> "ClusterStats":
        # Sorted and merged, so that the order of the rows cannot reach even the last digit.
        pairs, counts = _distinct_pairs(totals, sizes)
        return cls(pairs[:, 0], pairs[:, 1], counts, lowest, highest, cluster_size=float(np.mean(sizes)))

    @property
    def samples(self) -> float:
        return float(self.sizes @ self.counts)

    @property
    def mean(self) -> float:
        return float(self.totals @ self.counts) / self.samples

    def negated(self) -> "ClusterStats":
        return replace(self, totals=-self.totals, lowest=-self.highest, highest=-self.lowest)

    def p_above(self, bound: float) -> float:
        """The p-value of the claim that the mean is above the bound: the chance that losses outweigh gains."""
        unseen_excess = (self.lowest - bound) * self.cluster_size
        excesses = np.append(self.totals - bound * self.sizes, unseen_excess)
        counts = np.append(self.counts, 1)
        gains, losses = np.maximum(excesses, 0), np.maximum(-excesses, 0)
        gain, loss = gains @ counts, losses @ counts
        if not (gain and loss):
            return 0.0 if gain else 1.0
        # Each weighted sum is taken as the gamma variable that has its mean and its variance.
        gain_scale = gains**2 @ counts / gain
        loss_scale = losses**2 @ counts / loss
        break_even = loss_scale / (gain_scale + loss_scale)
        return float(scipy.special.betainc(gain / gain_scale, loss / loss_scale, break_even))

    def p_below(self, bound: float) -> float:
        return self.negated().p_above(-bound)

    def p_value(self) -> float:
        """Two-sided, for a mean of zero."""
        return min(1.0, 2 * self.p_above(0), 2 * self.p_below(0))

    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval: the bounds that neither one-sided test rules out."""
        return self.low(), 0.0 - self.negated().low()  # A plain minus could give -0.0.

    def samples_to_settle(self, bound: float, alpha: float) -> int | None:
        """About how many samples in all would put the mean on one side of the bound, if they were like these."""

        def is_settled(log_growth: float) -> bool:
            grown = replace(self, counts=self.counts * math.exp(log_growth))
            return min(grown.p_above(bound), grown.p_below(bound)) <= alpha

        most_log_growth = math.log(_MOST_SAMPLES / self.samples)
        if not is_settled(most_log_growth):
            return None
        log_growth = 0 if is_settled(0) else first_where(is_settled, 0, most_log_growth)
        needed = self.samples * math.exp(log_growth)
        unit_of_second_digit = 10 ** max(0, int(math.log10(needed)) - 1)
        return math.ceil(needed / unit_of_second_digit) * unit_of_second_digit

    def low(self, alpha: float = ALPHA, steps: int = _STEPS) -> float:
        """The highest bound that the mean is shown to be above."""
        if self.mean <= self.lowest or self.p_above(self.lowest) >= alpha:
            return self.lowest
        if self.p_above(self.mean) <= alpha:  # Only rounding sets the clusters apart.
            return self.mean
        return first_where(lambda bound: self.p_above(bound) >= alpha, self.lowest, self.mean, steps)


def pooled(strata: Sequence[ClusterStats]) -> ClusterStats:
    """Several benchmarks' weighted clusters as one set. The cluster that was not seen is of the heaviest kind."""
    if len(strata) == 1:
        return strata[0]
    return ClusterStats(
        totals=np.concatenate([stats.totals for stats in strata]),
        sizes=np.concatenate([stats.sizes for stats in strata]),
        counts=np.concatenate([stats.counts for stats in strata]),
        lowest=min(stats.lowest for stats in strata),
        highest=max(stats.highest for stats in strata),
        cluster_size=max(stats.cluster_size for stats in strata),
    )


def _distinct_pairs(totals: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What `np.unique(axis=0, return_counts=True)` gives for the two columns, many times faster."""
    order = np.lexsort((sizes, totals))
    totals, sizes = totals[order], sizes[order]
    differs_from_previous = (totals[1:] != totals[:-1]) | (sizes[1:] != sizes[:-1])
    starts = np.flatnonzero(np.append(True, differs_from_previous))
    return np.stack([totals[starts], sizes[starts]], axis=1, dtype=float), np.diff(starts, append=len(totals))


def first_where(holds: Callable[[float], bool], low: float, high: float, steps: int = _STEPS) -> float:
    """By bisection, since importing SciPy's solvers would take a tenth of a short run."""
    step = (high - low) / steps
    return low + step * bisect.bisect_left(range(steps), True, key=lambda index: holds(low + step * index))


def mcnemar(fixed: int, broken: int) -> float:
    """The exact test's two-sided p-value: a fair coin decides which way each differing sample goes."""
    return min(1.0, 2 * float(scipy.special.bdtr(min(fixed, broken), fixed + broken, 0.5))) if fixed + broken else 1.0


def holm(p_values: Sequence[float]) -> list[bool]:
    """Which claims stand, so that the chance of any false one among them all is `ALPHA` at most."""
    stands = [False] * len(p_values)
    surest_first = sorted(range(len(p_values)), key=lambda index: p_values[index])
    for rank, index in enumerate(surest_first):
        if p_values[index] > ALPHA / (len(p_values) - rank):
            break
        stands[index] = True
    return stands
