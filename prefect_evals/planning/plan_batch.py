"""Plan a batch of samples for all a benchmark's candidates. It is a pure function, so any process can run it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from prefect_evals.dataset.prompts.samples import Sample
from prefect_evals.dataset.sources import Record
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.rows import Draft, RowPlanner
from prefect_evals.planning.run_records import PlannedBatch, RowId, StoredSample
from prefect_evals.spec import Benchmark, Candidate


class ToPlan(NamedTuple):
    sample: StoredSample
    shots: list[Record]
    candidate: str | None
    """The only one that answers it, where records are routed."""


class BatchPlanner:
    def __init__(self, benchmark: str, planners: Mapping[str, RowPlanner]) -> None:
        """`planners` are by candidate."""
        self._benchmark = benchmark
        self._planners = planners
        self._prompting = {candidate: planner.prompting for candidate, planner in planners.items()}

    @property
    def is_portable(self) -> bool:
        """Tools and lm-eval's tasks are live objects, which no worker could make again."""
        return all(type(planner) is RowPlanner for planner in self._planners.values())

    def __reduce__(self) -> tuple[Callable[..., "BatchPlanner"], tuple[object, ...]]:
        return _made_again, (self._benchmark, {name: planner.recipe for name, planner in self._planners.items()})

    def __call__(self, batch: Sequence[ToPlan]) -> PlannedBatch:
        planned = PlannedBatch()
        for stored, shots, only_candidate in batch:
            sample = Sample(stored.id, stored.record, shots, stored.position)
            drafts: dict[str, Draft] = {}
            for candidate in [only_candidate] if only_candidate else self._planners:
                planner, prompting = self._planners[candidate], self._prompting[candidate]
                if prompting not in drafts:
                    drafts[prompting] = planner.draft(sample)
                for repeat, (row, request) in enumerate(planner.finish(drafts[prompting], sample)):
                    planned.add_row(RowId(self._benchmark, candidate, sample.position, repeat), row)
                    if request:
                        planned.add_request(planner.fingerprint, request)
        return planned


def _made_again(
    benchmark: str, recipes: Mapping[str, tuple[Benchmark, Candidate, int, ResolvedModel | None]]
) -> BatchPlanner:
    planners = {}
    for name, (definition, candidate, seed, resolved) in recipes.items():
        planners[name] = RowPlanner(definition, candidate, seed)
        if resolved:
            planners[name].bind(resolved)
    return BatchPlanner(benchmark, planners)
