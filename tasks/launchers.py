"""Open the launchers that a spec names."""

import contextlib
import importlib.util
from collections.abc import Iterator
from typing import Any

from prefect_evals.errors import InputError, within
from prefect_evals.execution.launchers import Launcher, Launchers
from prefect_evals.spec import Spec
from prefect_evals.tasks.pool_launcher import PoolLauncher


@contextlib.contextmanager
def open_launchers(spec: Spec, store: str) -> Iterator[Launchers]:
    launchers: dict[str, Launcher] = {}
    with contextlib.ExitStack() as stack:
        runner: Any = None
        for name, candidate in spec.candidates.items():
            if not candidate.place or candidate.place in launchers:
                continue
            with within(f"candidate {name!r}"):
                if candidate.pool:
                    launchers[candidate.place] = PoolLauncher(candidate, store, spec.max_wait)
                    continue
                if not importlib.util.find_spec("prefect_ray"):
                    raise InputError("`ray` needs prefect-ray. Install prefect-evals with its [ray] extra")
                from prefect_evals.tasks.ray_launcher import RayLauncher, open_ray

                runner = runner or stack.enter_context(open_ray())
                launchers[candidate.place] = RayLauncher(runner, candidate, store, spec.max_wait)
        yield launchers
