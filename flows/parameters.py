"""The flows' parameters. Their schema is the form in Prefect's UI, so it shows only what can be typed there."""

import os
from pathlib import Path
from typing import Annotated

from prefect.context import FlowRunContext
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from prefect_evals.blocks import forget_blocks
from prefect_evals.pipeline.preflight import preflight
from prefect_evals.spec import Spec
from prefect_evals.spec.trial import Trial
from prefect_evals.store.documents import SpecDump
from prefect_evals.tasks.logs import send_logs_to_prefect

SpecParameter = (
    Annotated[str, Field(title="URL or path")]
    | SkipJsonSchema[Path]
    | Annotated[SpecDump, Field(title="JSON")]
    | SkipJsonSchema[Spec]
)
StoreParameter = str | SkipJsonSchema[Path] | None


def begin(
    spec: SpecParameter, store: StoreParameter, limit: int | None, trial: Trial | None = None
) -> tuple[Spec, str]:
    """Return the checked spec, and the place of its store."""
    send_logs_to_prefect()
    # Their credentials may have changed since this process last ran a flow.
    forget_blocks()
    context = FlowRunContext.get()
    is_deployed = bool(context and context.flow_run and context.flow_run.deployment_id)
    return preflight(spec, os.fspath(store) if store else None, limit, is_deployed=is_deployed, trial=trial)
