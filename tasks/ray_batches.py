"""Ray as the executor of scoring. Its tasks are Ray's own, since Prefect carries no rows."""

from concurrent.futures import Future
from typing import Any, Self

import ray

from prefect_evals.utils.batches import Job, Timed
from prefect_evals.utils.workers import run_job

_MOST_AT_ONCE = 32


@ray.remote(num_cpus=0, scheduling_strategy="SPREAD")
def score_batch(job: Job, batch: object) -> Timed[Any]:
    """It reserves no CPU, since lanes that wait for its scores may hold them all."""
    return run_job(job, batch)


class RayBatches:
    def __init__(self) -> None:
        self.size = max(1, min(int(ray.cluster_resources().get("CPU", 1)), _MOST_AT_ONCE))
        self._unfinished: set[Any] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for reference in list(self._unfinished):
            ray.cancel(reference, force=True)

    def is_worth_using(self, seconds_spent: float, seconds_left: float) -> bool:
        return True

    def submit(self, job: Job, batch: object) -> Future[Timed[Any]]:
        reference = score_batch.remote(job, batch)
        self._unfinished.add(reference)
        future: Future[Timed[Any]] = reference.future()
        future.add_done_callback(lambda _: self._unfinished.discard(reference))
        return future
