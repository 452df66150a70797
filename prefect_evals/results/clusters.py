"""A run's cluster labels. Warnings, scores and the gate all need them, and they take a pass over the records."""

from pathlib import Path

import numpy as np

from prefect_evals.planning.cases import clusters_of
from prefect_evals.planning.plan import Plan
from prefect_evals.planning.run_db import RunDB
from prefect_evals.utils.json_text import digest


def cluster_file(plan: Plan, benchmark: str, candidate: str) -> Path:
    """They are kept in files, so that memory does not grow with the number of candidates."""
    return plan.run_db.with_name(f"clusters-{digest(benchmark, candidate)}.npy")


def cached_clusters(plan: Plan, run_db: RunDB, benchmark: str, candidate: str) -> np.ndarray:
    file = cluster_file(plan, benchmark, candidate)
    if not file.exists():
        np.save(file, clusters_of(plan.spec, run_db, benchmark, candidate))
    return np.load(file)
