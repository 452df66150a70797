"""The checks of a call that take no time, so that the command line can make them before Prefect starts."""

import os
from collections.abc import Mapping

from prefect_evals.dataset.sources import require_data
from prefect_evals.errors import InputError, within
from prefect_evals.spec import Spec, SpecSource, load_spec, locations_in, typed_spec
from prefect_evals.spec.trial import Trial
from prefect_evals.store.store import open_store
from prefect_evals.utils.paths import is_url, redact, require_writable
from prefect_evals.utils.timeouts import current_timeouts

_THROWN_AWAY = "it starts in a folder that is thrown away"


def preflight(
    source: SpecSource, store: str | None, limit: int | None, *, is_deployed: bool = False, trial: Trial | None = None
) -> tuple[Spec, str]:
    """Return the spec and the place of its store."""
    if limit is not None and limit < 1:
        raise InputError(f"The limit is {limit}. Make it 1 or more, or leave it out.")
    current_timeouts()
    source = typed_spec(source)
    store = store and store.strip()
    if is_deployed:
        _refuse_relative_paths(source, store)
    spec = load_spec(source, trial)
    if is_deployed and not (store or spec.store):
        raise InputError(f"A deployed run has no default store: {_THROWN_AWAY}. Give `store`, or set it in the spec.")
    _refuse_travelling_secrets(spec, store or spec.store or "")
    for name, benchmark in spec.benchmarks.items():
        with within(f"benchmark {name!r}"):
            require_data(benchmark.data)
            if benchmark.shots:
                require_data(benchmark.shots.data)
    for export in spec.export or ():
        export.require_library()
    location = open_store(store or spec.store).location
    require_writable(location, "store")
    return spec, location


def _refuse_relative_paths(source: SpecSource, store: str | None) -> None:
    """Those in a spec's file start at its folder, and are safe."""
    paths = {"store": store} if store else {}
    if isinstance(source, Mapping | Spec):
        # Only resolving a name tells a path from a Hub id or a program.
        resolved = dict(locations_in(load_spec(source)))
        written = locations_in(Spec.model_validate(source))
        paths = {key: path for key, path in written if os.path.isabs(resolved[key])} | paths
    else:
        paths["spec"] = os.fspath(source)
    for key, path in paths.items():
        if not is_url(path) and not os.path.isabs(os.path.expanduser(path)):
            raise InputError(
                f"`{key}` is the relative path {path}, which a deployed run cannot use: {_THROWN_AWAY}. "
                "Give a URL, or an absolute path on the worker."
            )


def _refuse_travelling_secrets(spec: Spec, store: str) -> None:
    for name, candidate in spec.candidates.items():
        for key, url in [("store", store), *locations_in(candidate, ["candidates", name])]:
            if candidate.place and redact(url) != url:
                raise InputError(
                    f"`{key}` has a login or a query in its URL, which would be sent to {candidate.place}. "
                    "Put the credentials in the workers' environment, or in a block."
                )
