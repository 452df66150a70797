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

import numpy as np
import scipy

ALPHA = 0.025
"""For one side, so that a lone verdict can be read from the 95% interval."""
_MOST_SAMPLES = 10**9
_STEPS = 2**40


@dataclass(frozen=True)
class ClusterStats:
    totals: np.ndarray
    sizes: np.ndarray
    times: np.ndarray
    """How many clusters have each total and size."""
    lowest: float
    highest: float
    """What a sample that was not seen could have."""
    cluster_size: float = 1

    @classmethod
    def of(cls, totals: np.ndarray, sizes: np.ndarray, lowest: float, highest: float) -> "ClusterStats":
        # Sorted and merged, so that the order of the rows cannot reach even the last digit.
        kinds, times = np.unique(totals + 1j * sizes, return_counts=True)
        return cls(kinds.real, kinds.imag, times, lowest, highest, float(np.mean(sizes)))

    @property
    def samples(self) -> float:
        return float(self.sizes @ self.times)

    @property
    def mean(self) -> float:
        return float(self.totals @ self.times) / self.samples

    def flipped(self) -> "ClusterStats":
        return replace(self, totals=-self.totals, lowest=-self.highest, highest=-self.lowest)

    def p_above(self, bound: float) -> float:
        """The p-value of the claim that the mean is above the bound."""
        terms = np.append(self.totals - bound * self.sizes, (self.lowest - bound) * self.cluster_size)
        times = np.append(self.times, 1)
        gains, losses = np.maximum(terms, 0), np.maximum(-terms, 0)
        gain, loss = gains @ times, losses @ times
        if not (gain and loss):
            return float(not gain)
        gain_scale, loss_scale = gains**2 @ times / gain, losses**2 @ times / loss
        return float(
            scipy.special.betainc(gain / gain_scale, loss / loss_scale, loss_scale / (gain_scale + loss_scale))
        )

    def p_below(self, bound: float) -> float:
        return self.flipped().p_above(-bound)

    def p_value(self) -> float:
        """Two-sided, for a mean of zero."""
        return min(1.0, 2 * self.p_above(0), 2 * self.p_below(0))

    def interval(self) -> tuple[float, float]:
        return self._low(), 0.0 - self.flipped()._low()

    def samples_to_settle(self, bound: float, alpha: float) -> int | None:
        """About how many samples in all would put the mean on one side of the bound, if they were like these."""

        def doubt(log_factor: float) -> float:
            grown = replace(self, times=self.times * math.exp(log_factor))
            return min(grown.p_above(bound), grown.p_below(bound)) - alpha

        if doubt(most := math.log(_MOST_SAMPLES / self.samples)) > 0:
            return None
        needed = self.samples * math.exp(
            _first_where(lambda log_factor: doubt(log_factor) <= 0, 0, most) if doubt(0) > 0 else 0
        )
        step = 10 ** max(0, int(math.log10(needed)) - 1)
        return math.ceil(needed / step) * step

    def _low(self) -> float:
        if self.mean <= self.lowest or self.p_above(self.lowest) >= ALPHA:
            return self.lowest
        if self.p_above(self.mean) <= ALPHA:  # Only rounding sets the clusters apart.
            return self.mean
        return _first_where(lambda bound: self.p_above(bound) >= ALPHA, self.lowest, self.mean)


def _first_where(holds: Callable[[float], bool], low: float, high: float) -> float:
    """By bisection, since importing SciPy's solvers would take a tenth of a short run."""
    step = (high - low) / _STEPS
    return low + step * bisect.bisect_left(range(_STEPS), True, key=lambda index: holds(low + step * index))


def holm(p_values: Sequence[float]) -> list[bool]:
    """Which claims stand, so that the chance of any false one among them all is `ALPHA` at most."""
    stands = [False] * len(p_values)
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        if p_values[index] > ALPHA / (len(p_values) - rank):
            break
        stands[index] = True
    return stands


def verdicts(p_values: Sequence[tuple[float, float]]) -> list[str]:
    """From each check's p-values for being better, and for being worse, than its bound."""
    passes, fails = (holm([each[side] for each in p_values]) for side in (0, 1))
    return ["pass" if good else "fail" if bad else "inconclusive" for good, bad in zip(passes, fails, strict=True)]
