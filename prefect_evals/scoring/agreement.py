"""How far a judge's grades agree with the user's own labels."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from prefect_evals.scoring.judge import Judge
from prefect_evals.scoring.results import ConfusionCell, Disagreement, JudgeAgreement
from prefect_evals.scoring.row import Row
from prefect_evals.utils.json_text import loads

_DRAWS = 2000
_ENDS = (0.025, 0.975)
# Spread over the table. With two grades, that is Jeffreys' prior.
_PRIOR_ROWS = 2


class AgreementTally:
    """Of one judge on one candidate's answers."""

    def __init__(self, judge: Judge, benchmark: str, candidate: str, *, is_joined: bool = False) -> None:
        """A joined file's labels are among the rows' extras. A function's extras are no labels."""
        self._judge = judge
        self._is_joined = is_joined
        self._benchmark, self._candidate = benchmark, candidate
        self._field = (judge.labels or {})[candidate]
        self._pairs: Counter[tuple[str, str]] = Counter()
        self._cluster_sizes: Counter[Hashable] = Counter()
        self._disagreements: list[Disagreement] = []
        self._unlabelled = self._ungraded = 0

    def add(self, row: Row, cluster: Hashable) -> None:
        extras = loads(row.extras or "{}") if self._is_joined else {}
        label, grade = self._judge.label_in((extras | loads(row.input)).get(self._field)), self._grade_of(row)
        if label is None:
            self._unlabelled += 1
        elif grade is None:
            self._ungraded += 1
        else:
            self._pairs[label, grade] += 1
            self._cluster_sizes[cluster] += 1
            if label != grade:
                self._disagreements.append(Disagreement(sample_id=row.sample_id, label=label, grade=grade))

    def _grade_of(self, row: Row) -> str | None:
        metric = self._judge.metric_name
        reply = (row.extracted or {}).get(metric)
        # A reply that was cut off has no score, whatever it seems to say.
        return self._judge.grade_in(reply) if reply and (row.scores or {}).get(metric) is not None else None

    def result(self) -> JudgeAgreement:
        seen = {grade for pair in self._pairs for grade in pair}
        grades = sorted(seen, key=lambda grade: (-self._judge.score_of(grade), grade))
        pairs = [(label, grade) for label in grades for grade in grades]
        result = JudgeAgreement(
            benchmark=self._benchmark,
            candidate=self._candidate,
            metric=self._judge.metric_name,
            judge=self._judge.candidate,
            field=self._field,
            n=self._pairs.total(),
            unlabelled=self._unlabelled,
            ungraded=self._ungraded,
            agreement=None,
            agreement_interval=None,
            kappa=None,
            kappa_interval=None,
            confusion=[ConfusionCell(label=a, predicted=b, n=self._pairs[a, b]) for a, b in pairs if self._pairs[a, b]],
            disagreements=self._disagreements,
        )
        if not grades:
            return result
        table = np.array([self._pairs[pair] for pair in pairs], float).reshape(len(grades), -1)
        # Kish's effective size, in which the rows of a cluster are one piece of evidence.
        evidence = table * table.sum() / sum(size**2 for size in self._cluster_sizes.values())
        result["agreement"] = agreement = float(np.trace(table) / table.sum())
        result["agreement_interval"] = _agreement_interval(evidence, agreement)
        # Where both sides always gave one grade, chance explains all, and kappa is 0 / 0.
        if len(grades) > 1:
            result["kappa"] = kappa(table)
            result["kappa_interval"] = kappa_interval(evidence)
        return result


def kappa(table: np.ndarray) -> float:
    """Cohen's, unweighted."""
    total = table.sum()
    by_chance = table.sum(axis=0) @ table.sum(axis=1) / total
    return float((np.trace(table) - by_chance) / (total - by_chance))


def kappa_interval(table: np.ndarray) -> list[float]:
    """At 95%, over tables drawn from a Dirichlet posterior. A bootstrap would claim certainty where all rows agree."""
    generator = np.random.default_rng(0)
    weights = table + _PRIOR_ROWS / table.size
    low, high = np.quantile([kappa(generator.gamma(weights)) for _ in range(_DRAWS)], _ENDS)
    return [min(float(low), kappa(table)), max(float(high), kappa(table))]


def _agreement_interval(table: np.ndarray, agreement: float) -> list[float]:
    """Jeffreys' 95% interval."""
    from scipy.special import betaincinv

    low, high = betaincinv(np.trace(table) + 0.5, table.sum() - np.trace(table) + 0.5, _ENDS)
    return [min(float(low), agreement), max(float(high), agreement)]
