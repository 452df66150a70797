"""How often a pool's lanes are asked about, and which of the server's errors are waited out."""

import contextlib
import uuid
from types import SimpleNamespace
from unittest.mock import Mock

import httpx
import pytest
from prefect.exceptions import ObjectNotFound
from prefect.states import Completed, Running, Scheduled

from prefect_evals.tasks import client
from prefect_evals.tasks.pool_lanes import PoolLanes


@pytest.fixture
def server(monkeypatch):
    def listed(flow_run_filter):
        wanted = [run_id for run_id in flow_run_filter.id.any_ if run_id in server.states]
        return [SimpleNamespace(id=run_id, state=server.states[run_id]) for run_id in wanted[: server.page]]

    def found(run_id):
        if run_id not in server.states:
            raise ObjectNotFound(Exception())
        return SimpleNamespace(state=server.states[run_id])

    server = Mock(states={}, page=200)
    server.read_flow_runs.side_effect = listed
    server.read_flow_run.side_effect = found
    monkeypatch.setattr(client, "get_client", lambda sync_client: contextlib.nullcontext(server))
    monkeypatch.setattr(client.ask.retry, "sleep", lambda seconds: None)
    return server


def watching(server, states):
    lanes = PoolLanes(server.obstacle)
    server.states = {uuid.uuid4(): state for state in states}
    for run_id in server.states:
        lanes.watch(run_id)
    return lanes


def test_a_look_at_all_lanes_is_one_call_and_the_next_look_is_fresh(server):
    lanes = watching(server, [Scheduled()] * 8)
    assert not any(lanes.status(run_id).has_ended for run_id in server.states)
    assert [name for name, *_ in server.method_calls] == ["read_flow_runs", "obstacle"]
    server.states = dict.fromkeys(server.states, Completed())
    assert all(lanes.status(run_id).has_ended for run_id in server.states)


def test_a_lane_beyond_a_short_page_is_not_taken_for_deleted(server):
    server.page = 1
    lanes = watching(server, [Running()] * 3)
    deleted, _ = server.states.popitem()
    assert all(lanes.status(run_id).is_running for run_id in server.states)
    assert lanes.status(deleted).problem == "was deleted"


def refusal(status):
    return httpx.HTTPStatusError("refused", request=Mock(), response=httpx.Response(status))


def test_a_rate_limit_is_waited_out(server):
    assert client.ask(Mock(side_effect=[refusal(429), refusal(429), "answer"])) == "answer"


def test_a_wrong_password_is_not(server):
    with pytest.raises(httpx.HTTPStatusError):
        client.ask(Mock(side_effect=[refusal(401), "answer"]))
