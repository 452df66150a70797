"""The cron schedule that `deploy` keeps on a spec's deployment."""

import asyncio
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.server.schemas import schedules
from pydantic import ValidationError

from prefect_evals.errors import InputError

_SLUG = "prefect-evals"
_EXAMPLE = 'A schedule looks like --cron "0 2 * * *" --timezone Europe/Berlin.'


def own_schedule(deployment: DeploymentResponse | None) -> DeploymentSchedule | None:
    saved = deployment.schedules if deployment else []
    return next((schedule for schedule in saved if schedule.slug == _SLUG), None)


def checked_schedule(cron: str, timezone: str | None) -> CronSchedule:
    try:
        schedule = CronSchedule(cron=cron, timezone=timezone or "UTC")
        _next_run(schedule)
    except ValidationError as error:
        raise InputError(f"{error.errors()[0]['msg'].removeprefix('Value error, ').rstrip('.')}. {_EXAMPLE}") from None
    except ValueError:
        raise InputError(f"The schedule {cron!r} names no day that exists. {_EXAMPLE}") from None
    return schedule


def save_schedule(client: SyncPrefectClient, deployment: UUID, schedule: CronSchedule) -> None:
    if existing := own_schedule(client.read_deployment(deployment)):
        client.update_deployment_schedule(deployment, existing.id, schedule=schedule)
    else:
        client.create_deployment_schedules(deployment, [DeploymentScheduleCreate(schedule=schedule, slug=_SLUG)])


def schedules_as_text(deployment: DeploymentResponse) -> str:
    own = own_schedule(deployment)
    others = sum(schedule is not own for schedule in deployment.schedules)
    parts = [f"{others} of your own"] if others else []
    if own and isinstance(own.schedule, CronSchedule):
        cron = own.schedule
        state = f"next {_next_run(cron)}" if own.active and not deployment.paused else "paused"
        parts.insert(0, f"{cron.cron} ({cron.timezone}), {state}")
    return "; ".join(parts)


def _next_run(schedule: CronSchedule) -> str:
    (moment,) = asyncio.run(schedules.CronSchedule(**schedule.model_dump()).get_dates(n=1))
    return f"{moment:%Y-%m-%d %H:%M:%S}"
