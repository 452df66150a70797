"""A run's cluster labels. Warnings, scores and the gate all need them, and they take a pass over the records."""

import numpy as np

from prefect_evals.planning.cases import clusters_of
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import RunDB
from prefect_evals.utils.json_text import digest


def cached_clusters(plan: Plan, run_db: RunDB, benchmark: str, candidate: str) -> np.ndarray:
    """They are kept in files, so that memory does not grow with the number of candidates."""
    file = plan.run_db.with_name(f"clusters-{digest(benchmark, candidate)}.npy")
    if not file.exists():
        np.save(file, clusters_of(plan.spec, run_db, benchmark, candidate))
    return np.load(file)
