"""The ways in which hosts of OpenAI's API differ from it."""

import json

from project import questions, rows_of
from scripted_api import Handler, ScriptedApi, refused, said

THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "no"}]}


def message(finish_reason="stop", **parts):
    return 200, {"choices": [{"finish_reason": finish_reason, "message": parts}]}, {}


def run_on(project, api, count=1, **keys):
    return project.run(questions(count), candidate={"model": "bot", "revision": "one", "engine": api.engine}, **keys)


def test_content_in_parts_from_a_host_whose_models_are_a_bare_list(project, monkeypatch):
    monkeypatch.setattr(Handler, "do_GET", lambda handler: handler.reply(200, [{"id": "bot"}], {}))
    with ScriptedApi(lambda call: said([THOUGHT, {"type": "text", "text": "o"}, {"type": "text", "text": "k"}])) as api:
        assert rows_of(run_on(project, api))[0]["output"] == "ok"


def test_a_busy_host_that_says_so_under_status_200(project):
    busy = (200, {"choices": None, "error": {"message": "busy", "code": 429}}, {})
    with ScriptedApi(lambda call: busy if len(api.calls) < 3 else said("ok")) as api:
        assert rows_of(run_on(project, api))[0]["output"] == "ok"


def test_reasoning_that_is_set_apart_and_never_ends_is_counted_also_when_reused(project):
    replies = [message("length", content=None, reasoning_content="Hm"), message("length", content=[THOUGHT]), said("")]
    with ScriptedApi(lambda call: replies[int(call.asked[-1])]) as api:
        for _ in range(2):
            (counts,) = run_on(project, api, 3)["rows"]
            assert counts["reasoning_ended_by"] == {"length": 2}
            assert counts["empty"] == 1
            assert len(api.calls) == 3


def test_a_call_with_blank_arguments_goes_back_as_json(project):
    call = {"id": "c1", "type": "function", "function": {"name": "clock", "arguments": ""}}
    clock = {"name": "clock", "description": "The time.", "parameters": {"type": "object"}, "result": "noon"}
    with ScriptedApi(lambda _: said("ok") if api.calls[1:] else message("tool_calls", tool_calls=[call])) as api:
        assert rows_of(run_on(project, api, tools={"functions": [clock]}))[0]["output"] == "ok"
    assert json.loads(api.calls[1].body["messages"][-2]["tool_calls"][0]["function"]["arguments"]) == {}


def test_vllm_gets_four_stops_and_the_fifth_still_cuts(project):
    stops = list("vwxyz")
    with ScriptedApi(lambda call: refused(400) if len(call.body["stop"]) > 4 else said("okz!")) as api:
        api.engine["dialect"] = "vllm"
        (row,) = rows_of(run_on(project, api, generation={"stop": stops}))
    assert row["output"] == "ok"
    assert row["stop"] == "z"


def test_a_refused_field_is_named_with_the_null_that_removes_it(project):
    unsupported = refused(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    with ScriptedApi(lambda call: unsupported if "temperature" in call.body else said("ok")) as api:
        assert "`extra_body: {temperature: null}`" in rows_of(run_on(project, api))[0]["error"]
        api.engine["extra_body"] = {"temperature": None}
        assert rows_of(run_on(project, api))[0]["output"] == "ok"


def test_an_account_without_credit_is_not_tried_again(project):
    with ScriptedApi(lambda call: refused(429, "You exceeded your quota", code="insufficient_quota")) as api:
        assert "Add credit" in rows_of(run_on(project, api))[0]["error"]
        assert len(api.calls) == 1
