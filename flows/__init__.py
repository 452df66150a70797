"""The Prefect flows."""

from prefect_evals.utils.processes import turn_off_usage_reports

# Before Prefect is imported, which reads its settings then.
turn_off_usage_reports()

from prefect_evals.flows.building import build  # noqa: E402
from prefect_evals.flows.evaluation import evaluate  # noqa: E402

__all__ = ["build", "evaluate"]
