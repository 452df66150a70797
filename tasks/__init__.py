"""The Prefect tasks. They add orchestration only, and pass references, never rows. Only those below are public."""

from prefect_evals.utils.processes import turn_off_usage_reports

# Before Prefect is imported, which reads its settings then.
turn_off_usage_reports()

from prefect_evals.tasks.public import check, export, promote, show  # noqa: E402

__all__ = ["check", "export", "promote", "show"]
