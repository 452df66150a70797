"""Read work pools, queues and deployments from the Prefect server, and explain one that is missing."""

import contextlib
import shlex

from prefect.client.schemas.objects import WorkerStatus, WorkPool, WorkQueue
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound

from prefect_evals.errors import InputError, suggest
from prefect_evals.store.store import slug
from prefect_evals.tasks.client import ask


def read_pool(name: str) -> WorkPool:
    pools = {pool.name: pool for pool in ask(lambda client: client.read_work_pools())}
    with contextlib.suppress(ObjectNotFound):
        return pools.get(name) or ask(lambda client: client.read_work_pool(name))
    command = shlex.join(["prefect", "work-pool", "create", name, "--type", "process"])
    raise InputError(f"There is no work pool {name!r}. {suggest(name, pools)} `{command}` would make it.")


def read_queue(pool: WorkPool, name: str | None) -> WorkQueue:
    """Prefect would create a misspelt one, and the lanes would wait in it."""
    queues = ask(lambda client: client.read_work_queues(work_pool_name=pool.name))
    for queue in queues:
        if queue.name == name or (not name and queue.id == pool.default_queue_id):
            return queue
    hint = suggest(str(name), [queue.name for queue in queues])
    raise InputError(f"the pool {pool.name!r} has no queue {name!r}. {hint}")


def count_live_workers(pool: WorkPool) -> int:
    workers = ask(lambda client: client.read_workers_for_work_pool(pool.name))
    return sum(worker.status == WorkerStatus.ONLINE for worker in workers)


def needs_workers(pool: WorkPool) -> bool:
    return not (pool.is_push_pool or pool.is_managed_pool)


def read_deployment(name: str) -> DeploymentResponse | None:
    try:
        return ask(lambda client: client.read_deployment_by_name(name))
    except ObjectNotFound:
        return None


def lane_deployment(pool: str) -> str:
    return f"lane/{slug(pool)}"


def require_lane_deployment(pool: str) -> DeploymentResponse:
    name = lane_deployment(pool)
    deployment = read_deployment(name)
    if not deployment or deployment.work_pool_name != pool:
        flag = shlex.join(["--lane-pool", pool])
        raise InputError(f"the pool {pool!r} has no deployment {name}. Run `prefect-evals deploy` with `{flag}`")
    return deployment
