"""Register the deployments that `deployments/prefect.yaml` describes, from an installed package."""

import logging
from typing import NamedTuple
from uuid import UUID

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.schedules import CronSchedule
from prefect.settings import get_current_settings

from prefect_evals.errors import InputError, within
from prefect_evals.flows import build, evaluate
from prefect_evals.flows.lanes import lane
from prefect_evals.flows.schedules import checked_schedule, own_schedule, save_schedule, schedules_as_text
from prefect_evals.flows.server import PrefectArguments
from prefect_evals.results.text.tables import Table
from prefect_evals.spec import Spec, load_spec, typed_spec
from prefect_evals.store.store import slug
from prefect_evals.tasks.pools import read_deployment, read_pool, read_queue, require_lane_deployment
from prefect_evals.utils.paths import absolute, redact

logger = logging.getLogger(__name__)


class _Deployment(NamedTuple):
    flow: Flow
    name: str
    pool: str
    parameters: PrefectArguments | None = None
    schedule: CronSchedule | None = None


def deploy(
    pool: str, lane_pools: list[str], spec: str | None, store: str | None, cron: str | None, timezone: str | None
) -> Table:
    """Check everything, register it, and return what the server then has."""
    if not get_current_settings().api.url:
        raise InputError("Deployments need a Prefect server. Set PREFECT_API_URL to it.")
    spec = None if spec is None else str(typed_spec(spec))
    store = store and store.strip()
    if not spec and (cron is not None or store):
        raise InputError(
            f"--{'store' if store else 'cron'} applies to the deployment of one spec. Name it with --spec."
        )
    if timezone and cron is None:
        raise InputError("--timezone applies to a schedule. Give one with --cron, or leave it out.")
    wanted = [_Deployment(evaluate, "evaluate", pool), _Deployment(build, "build", pool)]
    wanted += [_Deployment(lane, slug(name), name) for name in dict.fromkeys(lane_pools)]
    table = [["deployment", "pool", "spec", "schedule"]]
    with get_client(sync_client=True) as client:
        client.hello()
        for deployment in wanted:
            read_pool(deployment.pool)
        if spec:
            wanted.append(_for_spec(pool, lane_pools, {"spec": spec, "store": store}, cron, timezone))
        for deployment in wanted:
            saved = client.read_deployment(_register(client, deployment))
            source = saved.parameters.get("spec", "")
            shown = redact(source) if isinstance(source, str) else "JSON"
            name = f"{deployment.flow.name}/{deployment.name}"
            table.append([name, deployment.pool, shown, schedules_as_text(saved)])
    return table


def _for_spec(
    pool: str, lane_pools: list[str], places: dict[str, str | None], cron: str | None, timezone: str | None
) -> _Deployment:
    """What is not given stays as it was."""
    given = {key: absolute(place) for key, place in places.items() if place}
    for key, url in given.items():
        if redact(url) != url:
            advice = "Put the credentials in the workers' environment, or in a block."
            raise InputError(f"--{key} has a login or a query in its URL, which the deployment would show. {advice}")
    spec = load_spec(given["spec"])
    name = "evaluate-spec" if spec.name == "evaluate" else slug(spec.name)
    existing = read_deployment(f"evaluate/{name}")
    earlier = existing.parameters if existing else {}
    own = own_schedule(existing)
    earlier_zone = own.schedule.timezone if own and isinstance(own.schedule, CronSchedule) else None
    schedule = None if cron is None else checked_schedule(cron, timezone or earlier_zone)
    if not ((earlier | given).get("store") or spec.store):
        raise InputError("A deployed run has no default store. Give --store, or set `store` in the spec.")
    _check_pools(spec, lane_pools)
    if earlier.get("spec", given["spec"]) != given["spec"]:
        logger.warning("evaluate/%s had another spec of the same `name`, which this one replaces.", name)
    return _Deployment(evaluate, name, pool, earlier | given, schedule)


def _check_pools(spec: Spec, lane_pools: list[str]) -> None:
    """Now, and not in the night of its first run."""
    for name, candidate in spec.candidates.items():
        if candidate.pool:
            with within(f"candidate {name!r}"):
                read_queue(read_pool(candidate.pool), candidate.queue)
                if candidate.pool not in lane_pools:
                    require_lane_deployment(candidate.pool)


def _register(client: SyncPrefectClient, wanted: _Deployment) -> UUID:
    """What a team has added to a deployment, such as job variables, schedules or a pause, stays."""
    flow = wanted.flow
    fields: PrefectArguments = {
        "entrypoint": f"{flow.fn.__module__}.{flow.fn.__name__}",
        "description": (flow.description or "").partition("\n")[0],
        "parameter_openapi_schema": flow.parameters.model_dump_for_openapi(),
    }
    if wanted.parameters:
        fields["parameters"] = wanted.parameters
    existing = read_deployment(f"{flow.name}/{wanted.name}")
    # Sending the pool again would move the deployment to its default queue.
    if not existing or existing.work_pool_name != wanted.pool:
        fields["work_pool_name"] = wanted.pool
    # Runs then take turns. A limit that the team has set stays.
    if (wanted.schedule or own_schedule(existing)) and not (existing and existing.global_concurrency_limit):
        fields["concurrency_limit"] = 1
    if existing:
        deployment = existing.id
        client.update_deployment(deployment, DeploymentUpdate(**fields))
    else:
        deployment = client.create_deployment(
            client.create_flow_from_name(flow.name), wanted.name, pull_steps=[], **fields
        )
    if wanted.schedule:
        save_schedule(client, deployment, wanted.schedule)
    return deployment
