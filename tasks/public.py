"""Tasks for a team's own flows. Each does what the command of its name does."""

import os
from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from prefect_evals.pipeline.preflight import preflight
from prefect_evals.pipeline.preview import Forecast, preview
from prefect_evals.results.export import export_version
from prefect_evals.results.promote import promote_version
from prefect_evals.results.show import ShownVersion, show_version
from prefect_evals.spec import Spec
from prefect_evals.store.aliases import Promotion
from prefect_evals.store.documents import SpecDump
from prefect_evals.store.store import open_store
from prefect_evals.tasks.pool_status import pool_statuses


@task(cache_policy=NO_CACHE, persist_result=False)
def check(spec: str | Path | SpecDump | Spec, store: str | Path | None = None, limit: int | None = None) -> Forecast:
    """Validate a spec, and return what a run would generate and reuse."""
    checked, location = preflight(spec, _text(store), limit)
    return preview(checked, location, limit, pool_statuses(checked))


@task(cache_policy=NO_CACHE, persist_result=False)
def show(name: str, store: str | Path | None = None) -> ShownVersion:
    """Return the scores, verdict and ranking of NAME or NAME@VERSION."""
    return show_version(open_store(_text(store)), name)


@task(cache_policy=NO_CACHE, persist_result=False)
def export(
    name: str,
    *,
    output: str | Path | None = None,
    hub: str | None = None,
    to: str | None = None,
    rows: bool = False,
    alias: str | None = None,
    store: str | Path | None = None,
) -> None:
    """Write the rows of NAME or NAME@VERSION to a file, or send the version to the Hub or to a tracker."""
    export_version(_text(store), name, _text(output), hub, to=to, rows=rows, alias=alias)


@task(cache_policy=NO_CACHE, persist_result=False)
def promote(name: str, alias: str, store: str | Path | None = None) -> Promotion:
    """Point an alias at NAME@VERSION."""
    return promote_version(open_store(_text(store)), name, alias)


def _text(place: str | Path | None) -> str | None:
    return os.fspath(place) if place else None
