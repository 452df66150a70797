"""What an evaluation is: the spec's keys, and reading them from a file."""

from prefect_evals.spec.benchmark import Benchmark, Data, HubData, NeedleData, Shots
from prefect_evals.spec.loader import SpecSource, load_spec, locations_in, typed_spec, validate, without_secrets
from prefect_evals.spec.schema import PLACEMENT_KEYS, AdapterSource, Candidate, RayResources, Spec
from prefect_evals.utils.generation_config import Generation

__all__ = [
    "PLACEMENT_KEYS",
    "AdapterSource",
    "Benchmark",
    "Candidate",
    "Data",
    "Generation",
    "HubData",
    "NeedleData",
    "RayResources",
    "Shots",
    "Spec",
    "SpecSource",
    "load_spec",
    "locations_in",
    "typed_spec",
    "validate",
    "without_secrets",
]
