"""What makes an answer wrong, for `rows` and the report alike."""

import numpy as np

from prefect_evals.results.compare.sides import Side
from prefect_evals.scoring.aggregate import BEST_VALUES
from prefect_evals.scoring.results import MetricResult

_ROUNDING = 1e-9


def deciding_metric(side: Side, benchmark: str) -> MetricResult | None:
    """Its first metric that has a best score, which a perplexity has not."""
    metrics = side.metrics(benchmark).values()
    return next((metric for metric in metrics if BEST_VALUES.get(metric.get("summed_by"), 1)), None)


def falls_short(metric: MetricResult, scores: np.ndarray) -> np.ndarray:
    """A missing score does not. Where a scorer has no `range`, it reaches from 0 to 1 or as far as seen."""
    top = BEST_VALUES.get(metric.get("summed_by")) or 1
    low, high = metric.get("range") or (np.nanmin(scores, initial=0), np.nanmax(scores, initial=top))
    shortfall = high - scores if metric.get("higher_is_better", True) else scores - low
    return np.greater(shortfall, _ROUNDING)
