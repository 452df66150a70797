"""Register the deployments that `deployments/prefect.yaml` describes, from an installed package."""

from typing import Any, NamedTuple

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect_evals.flows import build, evaluate
from prefect_evals.flows.lanes import lane
from prefect_evals.tasks.pools import lane_deployment, read_pool
from pydantic import ValidationError

from prefect_evals.errors import InputError
from prefect_evals.locations import absolute, redact
from prefect_evals.spec import load_spec
from prefect_evals.store.store import slug

_SCHEDULE = "prefect-evals"


class Wanted(NamedTuple):
    flow: Flow
    name: str
    pool: str
    parameters: dict[str, Any] | None = None
    schedule: CronSchedule | None = None


def deploy(
    pool: str, lane_pools: list[str], spec: str | None, store: str | None, cron: str | None, timezone: str | None
) -> list[Wanted]:
    """All is checked before anything is registered."""
    if not get_current_settings().api.url:
        raise InputError("Deployments need a Prefect server. Set PREFECT_API_URL to it.")
    if not spec and (cron or store):
        raise InputError(f"--{'cron' if cron else 'store'} applies to the deployment of one spec. Name it with --spec.")
    if timezone and not cron:
        raise InputError("--timezone applies to a schedule. Give one with --cron, or leave it out.")
    wanted = [Wanted(evaluate, "evaluate", pool), Wanted(build, "build", pool)]
    wanted += [Wanted(lane, lane_deployment(each).partition("/")[2], each) for each in dict.fromkeys(lane_pools)]
    if spec:
        wanted.append(_for_spec(pool, absolute(spec), store and absolute(store), _schedule(cron, timezone)))
    with get_client(sync_client=True) as client:
        client.hello()
        for each in wanted:
            read_pool(each.pool)
        for each in wanted:
            _register(client, each)
    return wanted


def _schedule(cron: str | None, timezone: str | None) -> CronSchedule | None:
    try:
        return CronSchedule(cron=cron, timezone=timezone or "UTC") if cron is not None else None
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ").rstrip(".")
        raise InputError(f'{problem}. A schedule looks like --cron "0 2 * * *" --timezone Europe/Berlin.') from None


def _for_spec(pool: str, location: str, store: str | None, schedule: CronSchedule | None) -> Wanted:
    parameters = {"spec": location} | ({"store": store} if store else {})
    for key, url in parameters.items():
        if redact(url) != url:
            advice = "Put the credentials in the workers' environment, or in a block."
            raise InputError(f"--{key} has a login or a query in its URL, which the deployment would show. {advice}")
    spec = load_spec(location)
    if not (store or spec.store):
        raise InputError("A deployed run has no default store. Give --store, or set `store` in the spec.")
    name = slug(spec.name)
    return Wanted(evaluate, f"{name}-spec" if name == "evaluate" else name, pool, parameters, schedule)


def _register(client: SyncPrefectClient, wanted: Wanted) -> None:
    """What a team has added to a deployment, such as job variables, schedules or a pause, stays."""
    flow = wanted.flow
    fields: dict[str, Any] = {
        "entrypoint": f"{flow.fn.__module__}.{flow.fn.__name__}",
        "work_pool_name": wanted.pool,
        "description": (flow.description or "").partition("\n")[0],
        "parameter_openapi_schema": flow.parameters.model_dump_for_openapi(),
    }
    try:
        deployment = client.read_deployment_by_name(f"{flow.name}/{wanted.name}")
    except ObjectNotFound:
        flow_id = client.create_flow_from_name(flow.name)
        made = client.create_deployment(flow_id, wanted.name, parameters=wanted.parameters, pull_steps=[], **fields)
        deployment = client.read_deployment(made)
    else:
        if deployment.work_pool_name == wanted.pool:
            del fields["work_pool_name"]  # Sending it would move the deployment to the pool's default queue.
        if wanted.parameters:
            kept = {key: value for key, value in deployment.parameters.items() if key not in ("spec", "store")}
            fields["parameters"] = kept | wanted.parameters
        client.update_deployment(deployment.id, DeploymentUpdate(**fields))
    if not wanted.schedule:
        return
    if ours := [each for each in deployment.schedules if each.slug == _SCHEDULE]:
        client.update_deployment_schedule(deployment.id, ours[0].id, schedule=wanted.schedule)
    else:
        client.create_deployment_schedules(
            deployment.id, [DeploymentScheduleCreate(schedule=wanted.schedule, slug=_SCHEDULE)]
        )
