"""The points at which an orchestrator joins a run."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from prefect_evals.errors import InputError
from prefect_evals.execution.launchers import Launchers
from prefect_evals.planning.plan import Plan
from prefect_evals.spec import Spec
from prefect_evals.store.documents import Summary
from prefect_evals.utils.batches import Executor

T = TypeVar("T")


class Hooks:
    """These add nothing, so the run stays on this host and tells nobody. The flows pass `PrefectHooks`."""

    run_id: str | None = None
    """The orchestrator's name for the run, for its record."""

    def open_launchers(self, spec: Spec, store: str) -> AbstractContextManager[Launchers]:
        """The places other than this host that the spec's candidates name."""
        for name, candidate in spec.candidates.items():
            if candidate.place:
                raise InputError(f"candidate {name!r}: only the flow can reach {candidate.place}. Run that.")
        return nullcontext({})

    def open_scoring(self, spec: Spec, workers: Executor) -> AbstractContextManager[Executor]:
        """Where batches are scored. `workers` are those on this host."""
        return nullcontext(workers)

    def run_stage(self, name: str, work: Callable[[], T], *, candidate: str | None = None) -> T:
        return work()

    def report_progress(self, percent: float, description: str) -> None:
        pass

    def run_publication(self, plan: Plan, publish: Callable[[], Summary]) -> Summary:
        return publish()
