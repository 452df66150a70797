"""What `check` says of the work pools that a spec names."""

import shlex

import httpx
from prefect.client.orchestration import get_client

from prefect_evals.errors import InputError
from prefect_evals.pipeline.preview import PoolStatus, unasked_pools
from prefect_evals.spec import Spec
from prefect_evals.tasks.pools import count_live_workers, needs_workers, read_pool, read_queue, require_lane_deployment
from prefect_evals.tasks.temporary_server import configured_url
from prefect_evals.utils.paths import redact


def pool_statuses(spec: Spec) -> list[PoolStatus]:
    pools = unasked_pools(spec, "A `pool` needs a Prefect server: set PREFECT_API_URL to it.")
    url = configured_url()
    if not (pools and url):
        return pools
    try:
        # Unlike a run, a check does not wait for a server that is down.
        with get_client(sync_client=True) as client:
            client.hello()
        return [_status(named["pool"], named["queue"]) for named in pools]
    except httpx.HTTPError as error:
        advice = "Start it, or check PREFECT_API_URL and PREFECT_API_AUTH_STRING."
        cause = str(error).partition("\n")[0] or type(error).__name__
        return unasked_pools(spec, redact(f"The Prefect server at {url} did not answer ({cause}). {advice}"))


def _status(name: str, queue_name: str | None) -> PoolStatus:
    status = PoolStatus(pool=name, queue=queue_name, exists=False, live_workers=None, problem=None)
    try:
        pool = read_pool(name)
        status["exists"] = True
        status["live_workers"] = count_live_workers(pool) if needs_workers(pool) else None
        deployment = require_lane_deployment(name)
        queue = read_queue(pool, queue_name or deployment.work_queue_name)
    except InputError as error:
        message = str(error).removeprefix(f"There is no work pool {name!r}. ")
        status["problem"] = message[0].upper() + message[1:] + ("" if message.endswith((".", "?")) else ".")
        return status
    if pool.is_paused or queue.is_paused:
        status["problem"] = f"{'It' if pool.is_paused else 'Its queue'} is paused, so a run would wait. Resume it."
    elif status["live_workers"] == 0:
        command = shlex.join(["prefect", "worker", "start", "--pool", name])
        status["problem"] = f"A run would wait for one: `{command}` starts it."
    return status
