"""Open the sites that a spec names."""

import contextlib
import importlib.util
from collections.abc import Iterator
from typing import Any

from prefect_evals.tasks.pool_launcher import PoolSite

from prefect_evals.errors import InputError, within
from prefect_evals.execution.launchers import Site, Sites
from prefect_evals.spec import Spec


@contextlib.contextmanager
def open_sites(spec: Spec, store: str) -> Iterator[Sites]:
    sites: dict[str, Site] = {}
    with contextlib.ExitStack() as stack:
        runner: Any = None
        for name, candidate in spec.candidates.items():
            if not candidate.place or candidate.place in sites:
                continue
            with within(f"candidate {name!r}"):
                if candidate.pool:
                    sites[candidate.place] = PoolSite(candidate, store, spec.max_wait)
                    continue
                if not importlib.util.find_spec("prefect_ray"):
                    raise InputError("`ray` needs prefect-ray. Install prefect-evals with its [ray] extra")
                from prefect_evals.tasks.ray_launcher import RaySite, open_ray

                runner = runner or stack.enter_context(open_ray())
                sites[candidate.place] = RaySite(runner, candidate, store, spec.max_wait)
        yield sites
