"""Two example automations. `python deployments/automations.py DEPLOYMENT` creates or updates both.

DEPLOYMENT is one that has its spec already, such as evaluate/nightly.
"""

import sys
from datetime import timedelta
from uuid import UUID

from prefect import get_client
from prefect.automations import Automation, ChangeFlowRunState, EventTrigger, Posture, RunDeployment
from prefect.exceptions import ObjectNotFound


def evaluate_new_checkpoints(deployment: UUID) -> Automation:
    """With a glob of adapters in the spec, a run generates for the new checkpoint only.

    Training announces one, once it is written whole:

        emit_event("checkpoint.announced", {"prefect.resource.id": "checkpoint.step-400"})
    """
    return Automation(
        name="prefect-evals: evaluate when a checkpoint is announced",
        trigger=EventTrigger(expect={"checkpoint.announced"}, posture=Posture.Reactive),
        actions=[RunDeployment(source="selected", deployment_id=deployment)],
    )


def mark_dead_lanes(silence: timedelta = timedelta(minutes=10)) -> Automation:
    """A flow marks its own dead lanes. This is for those that died together with it, which would stay Running.

    `silence` must exceed the lanes' PREFECT_FLOWS_HEARTBEAT_FREQUENCY, by default 180 seconds.
    """
    heartbeat = "prefect.flow-run.heartbeat"
    ends = {f"prefect.flow-run.{state}" for state in ("Completed", "Failed", "Cancelled", "Crashed")}
    return Automation(
        name="prefect-evals: mark a dead lane",
        trigger=EventTrigger(
            posture=Posture.Proactive,
            match={"prefect.resource.id": "prefect.flow-run.*"},
            match_related={"prefect.resource.id": "prefect.tag.prefect-evals-lane"},
            for_each={"prefect.resource.id"},
            after={heartbeat},
            expect={heartbeat, *ends},
            within=silence,
        ),
        actions=[ChangeFlowRunState(state="CRASHED", message="It sent no heartbeat.")],
    )


def save(automation: Automation) -> None:
    with get_client(sync_client=True) as client:
        if existing := client.read_automations_by_name(automation.name):
            automation.id = existing[0].id
            automation.update()
        else:
            automation.create()


if __name__ == "__main__":
    with get_client(sync_client=True) as client:
        try:
            deployment = client.read_deployment_by_name(sys.argv[1])
        except (IndexError, ObjectNotFound, ValueError):
            sys.exit(f"Name a deployment that exists.\n\n{__doc__}")
    if "spec" not in deployment.parameters:
        sys.exit("That deployment has no spec. Make one that has with `prefect-evals deploy --spec`.")
    for automation in (evaluate_new_checkpoints(deployment.id), mark_dead_lanes()):
        save(automation)
        print(f"Saved {automation.name!r}.")
