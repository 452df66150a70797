"""From rows' scores to a metric and its standard error. The rows of one cluster count as one piece of evidence."""

import functools
import math
import pickle
import tempfile
import weakref
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, Protocol

Estimate = tuple[float | None, float | None]
"""A value and its standard error."""
Counts = Mapping[str, float]
BEST_VALUES: dict[str | None, int | None] = {"bleu": 100, "chrf": 100, "perplexity": None, "bits": None}
"""By aggregation, the top of a scale that does not end at 1."""
_HELD_BYTES = 2**22


class Totals(Protocol):
    @property
    def aggregation(self) -> str | None:
        """The name under which a comparison can compute it again from a version's rows."""

    def add(self, cluster: Hashable, part: Any) -> None: ...

    def estimate(self) -> Estimate: ...


class Mean:
    """A cluster that is a number is one sample, whose rows come together. Only named ones are held in memory."""

    aggregation = "mean"

    def __init__(self) -> None:
        self._open: dict[Hashable, list[float]] = defaultdict(lambda: [0.0, 0])
        self._latest: int | None = None
        self._clusters = self._rows = 0
        self._sum = self._squares = self._products = self._squared_rows = 0.0

    def add(self, cluster: Hashable, part: float) -> None:
        if isinstance(cluster, int) and cluster != self._latest:
            self._close([self._latest])
            self._latest = cluster
        self._open[cluster][0] += part
        self._open[cluster][1] += 1

    def estimate(self) -> Estimate:
        self._close(list(self._open))
        if not self._rows:
            return None, None
        mean = self._sum / self._rows
        if self._clusters == 1:
            return mean, None
        spread = max(self._squares - 2 * mean * self._products + mean**2 * self._squared_rows, 0)
        return mean, math.sqrt(spread * self._clusters / (self._clusters - 1)) / self._rows

    def _close(self, clusters: list[Hashable]) -> None:
        for total, rows in (self._open.pop(cluster) for cluster in clusters if cluster is not None):
            self._clusters += 1
            self._rows += int(rows)
            self._sum += total
            self._squares += total**2
            self._products += total * rows
            self._squared_rows += rows**2


class Pooled:
    """A function of counts that are summed over the corpus. Its error is the jackknife's.

    That needs each cluster's counts again. As in `Mean`, only named ones are held, and the others go to a file.
    """

    def __init__(
        self, aggregation: str, compute: Callable[[Counts], float], needed: Callable[[Counts], Counts] = dict
    ) -> None:
        """`needed` drops, from the whole corpus's counts, those that `compute` never reads."""
        self.aggregation = aggregation
        self._compute = compute
        self._needed = needed
        self._open: dict[Hashable, Counter[Any]] = defaultdict(Counter)
        self._latest: int | None = None
        self._sum: Counter[str] = Counter()
        self._clusters = 0
        self._closed = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._closed.close)

    def add(self, cluster: Hashable, part: Counts) -> None:
        if isinstance(cluster, int) and cluster != self._latest:
            self._close([self._latest])
            self._latest = cluster
        self._open[cluster].update(part)

    def estimate(self) -> Estimate:
        self._close(list(self._open))
        count = self._clusters
        if count < 2:
            return self.value() if count else None, None
        values = self.leave_one_out()
        centre = sum(values) / count
        return self.value(), math.hypot(*(value - centre for value in values)) * math.sqrt((count - 1) / count)

    def value(self) -> float:
        return self._compute(self.whole())

    def leave_one_out(self) -> "array[float]":
        """The value without each cluster in turn."""
        whole = self.whole()

        @functools.lru_cache(maxsize=10_000)
        def without(counts: frozenset[tuple[str, float]]) -> float:
            return self._compute({**whole, **{key: whole[key] - count for key, count in counts}})

        by_cluster = (frozenset((key, count) for key, count in counts if key in whole) for counts in self._read())
        return array("d", map(without, by_cluster))

    def whole(self) -> Counts:
        self._close(list(self._open))
        return self._needed(self._sum)

    def _close(self, clusters: list[Hashable]) -> None:
        for counts in (self._open.pop(cluster) for cluster in clusters if cluster is not None):
            self._sum.update(counts)
            self._clusters += 1
            pickle.dump(list(counts.items()), self._closed)

    def _read(self) -> Iterator[list[tuple[str, float]]]:
        self._closed.seek(0)
        return (pickle.load(self._closed) for _ in range(self._clusters))


class Whole:
    """Any function of all the rows. Nothing is known of its error."""

    aggregation = None

    def __init__(self, compute: Callable[[list[Any]], float]) -> None:
        self._compute = compute
        self._parts: list[Any] = []

    def add(self, cluster: Hashable, part: Any) -> None:
        self._parts.append(part)

    def estimate(self) -> Estimate:
        return float(self._compute(self._parts)) if self._parts else None, None
