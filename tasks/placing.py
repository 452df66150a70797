"""Open the sites that a spec names, and work at all of them at once."""

import contextlib
import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from prefect_evals.tasks.pools import PoolSite

from prefect_evals.background import Background
from prefect_evals.errors import InputError, within
from prefect_evals.lanes.sites import Site, Sites
from prefect_evals.planning.planner import Plan
from prefect_evals.spec import Spec

T = TypeVar("T")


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
                from prefect_evals.tasks.rays import RaySite, open_ray

                runner = runner or stack.enter_context(open_ray())
                sites[candidate.place] = RaySite(runner, candidate, store, spec.max_wait)
        yield sites


def for_each_group(plan: Plan, groups: list[list[str]], work: Callable[[list[str]], T]) -> list[T]:
    """Groups that run elsewhere start at once. Those beside the flow take turns meanwhile, on its one host."""
    elsewhere = {
        index: Background(functools.partial(work, group))
        for index, group in enumerate(groups)
        if plan.spec.candidates[group[0]].place
    }
    try:
        results = {index: work(group) for index, group in enumerate(groups) if index not in elsewhere}
        # In turn, so that one's refusal does not wait for another's work.
        while len(results) < len(groups):
            for index in elsewhere.keys() - results.keys():
                if elsewhere[index].has_ended(0.2):
                    results[index] = elsewhere[index].result()
        return [results[index] for index in range(len(groups))]
    finally:
        for thread in elsewhere.values():
            thread.ask_to_stop()
        for thread in elsewhere.values():
            thread.stop()
