"""What an evaluation is: the spec's keys, and reading them from a file."""

from prefect_evals.spec.loading import load_spec, validate, without_secrets
from prefect_evals.spec.schema import AdapterSource, Benchmark, Candidate, Generation, HubData, Shots, Spec

__all__ = [
    "AdapterSource",
    "Benchmark",
    "Candidate",
    "Generation",
    "HubData",
    "Shots",
    "Spec",
    "load_spec",
    "validate",
    "without_secrets",
]
