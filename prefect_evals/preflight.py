"""The checks of a call that take no time, so that the command line can make them before Prefect starts."""

import os
from collections.abc import Mapping
from typing import Any

from prefect_evals.data.sources import require_data
from prefect_evals.errors import InputError, within
from prefect_evals.locations import require_writable
from prefect_evals.spec import Spec, load_spec
from prefect_evals.store.store import open_store


def preflight(
    source: str | os.PathLike[str] | Mapping[str, Any] | Spec, store: str | None, limit: int | None
) -> tuple[Spec, str]:
    """Return the spec and the place of its store."""
    if limit is not None and limit < 1:
        raise InputError(f"The limit is {limit}. Make it 1 or more, or leave it out.")
    spec = load_spec(source)
    for name, benchmark in spec.benchmarks.items():
        with within(f"benchmark {name!r}"):
            require_data(benchmark.data)
            if benchmark.shots:
                require_data(benchmark.shots.data)
    location = open_store(store or spec.store).location
    require_writable(location, "store")
    return spec, location
