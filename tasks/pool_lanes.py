"""The statuses of a pool's lanes, read together, because Prefect Cloud limits the calls in a minute."""

import functools
import threading
from collections.abc import Callable
from uuid import UUID

from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.objects import StateType
from prefect.exceptions import ObjectNotFound
from prefect.states import State

from prefect_evals.execution.launchers import LaneStatus
from prefect_evals.tasks.client import ask

Obstacle = Callable[[], str | None]
"""Finds what keeps a scheduled lane from starting."""

_PAGE = 200


class PoolLanes:
    """A reading serves each lane once, so a look at all of them costs one call."""

    def __init__(self, obstacle: Obstacle) -> None:
        self._obstacle = obstacle
        self._watched: set[UUID] = set()
        self._unread: dict[UUID, LaneStatus] = {}
        self._lock = threading.Lock()

    def watch(self, run_id: UUID) -> None:
        with self._lock:
            self._watched.add(run_id)

    def status(self, run_id: UUID) -> LaneStatus:
        with self._lock:
            if run_id not in self._unread:
                self._read(list(self._watched | {run_id}))
            return self._unread.pop(run_id)

    def _read(self, run_ids: list[UUID]) -> None:
        states: dict[UUID, State | None] = {}
        for start in range(0, len(run_ids), _PAGE):
            states |= _listed_states(run_ids[start : start + _PAGE])
        obstacle = functools.cache(self._obstacle)
        for run_id in run_ids:
            # A server may be set to shorter pages, so a run that is not listed need not be deleted.
            status = self._unread[run_id] = _status(states.get(run_id) or _state(run_id), obstacle)
            if status.has_ended:
                self._watched.discard(run_id)


def _listed_states(run_ids: list[UUID]) -> dict[UUID, State | None]:
    wanted = FlowRunFilter(id=FlowRunFilterId(any_=run_ids))
    return {run.id: run.state for run in ask(lambda client: client.read_flow_runs(flow_run_filter=wanted))}


def _state(run_id: UUID) -> State | None:
    try:
        return ask(lambda client: client.read_flow_run(run_id)).state
    except ObjectNotFound:
        return None


def _status(state: State | None, obstacle: Obstacle) -> LaneStatus:
    if not state:
        return LaneStatus(has_ended=True, problem="was deleted")
    if state.is_final():
        problem = None if state.is_completed() else f"ended as {state.name}: {state.message}"
        return LaneStatus(has_ended=True, problem=problem)
    if state.type == StateType.SCHEDULED:
        return LaneStatus(problem=obstacle())
    if state.type == StateType.PENDING:
        return LaneStatus(is_starting=True, problem="a worker has taken the lane, but it has not started")
    return LaneStatus(is_running=True)
