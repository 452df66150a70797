"""What the flows add to a run: a task for each stage, other launchers, progress, the asset and events."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

from prefect import task
from prefect.assets import add_asset_metadata, materialize
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from prefect_evals.execution.launchers import Launchers
from prefect_evals.pipeline.hooks import Hooks
from prefect_evals.planning.plan import Plan
from prefect_evals.spec import Spec
from prefect_evals.store.documents import Summary
from prefect_evals.tasks.artifacts import ProgressArtifact
from prefect_evals.tasks.events import announce_verdict, announce_version, facts_of, versions_asset
from prefect_evals.tasks.launchers import open_launchers
from prefect_evals.utils.batches import Executor

T = TypeVar("T")


class PrefectHooks(Hooks):
    """The store is the cache. Prefect's would answer by a task's arguments, not by the content that they name."""

    def __init__(self, spec: Spec) -> None:
        self.run_id = flow_run.id
        self._progress = ProgressArtifact(spec.name)

    def open_launchers(self, spec: Spec, store: str) -> AbstractContextManager[Launchers]:
        return open_launchers(spec, store)

    def open_scoring(self, spec: Spec, workers: Executor) -> AbstractContextManager[Executor]:
        if not any(candidate.ray for candidate in spec.candidates.values()):
            return super().open_scoring(spec, workers)
        from prefect_evals.tasks.ray_batches import RayBatches

        return RayBatches()

    def run_stage(self, name: str, work: Callable[[], T], *, candidate: str | None = None) -> T:
        title = (lambda: f"{name} {candidate}") if candidate else None

        @task(name=name, task_run_name=title, cache_policy=NO_CACHE, persist_result=False)
        def stage() -> T:
            return work()

        return stage()

    def report_progress(self, percent: float, description: str) -> None:
        self._progress.update(percent, description)

    def run_publication(self, plan: Plan, publish: Callable[[], Summary]) -> Summary:
        asset = versions_asset(plan.store, plan.spec.name)

        @materialize(asset, by="prefect-evals", name="publish", cache_policy=NO_CACHE, persist_result=False)
        def publish_version() -> Summary:
            summary = publish()
            add_asset_metadata(asset, facts_of(summary))
            announce_version(summary)
            announce_verdict(summary)
            return summary

        return publish_version()
