"""The ways in which hosts of OpenAI's API differ from it."""

import json

import pytest
from project import questions, rows_of
from scripted_api import Handler, ScriptedApi, refused, said

from prefect_evals import InputError
from prefect_evals.engines.openai.replies import Reply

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


def test_a_neutral_top_p_and_a_blank_stop_are_not_sent(project):
    with ScriptedApi(lambda call: said("ok\nmore")) as api:
        (row,) = rows_of(run_on(project, api, generation={"temperature": 0.5, "top_p": 1, "stop": ["\n", "."]}))
    assert "top_p" not in api.calls[0].body
    assert api.calls[0].body["stop"] == ["."]
    assert row["output"] == "ok"


def test_a_refused_limit_is_named_and_can_be_removed_unless_the_spec_sets_it(project):
    with ScriptedApi(lambda call: refused(400, "No max_tokens") if "max_tokens" in call.body else said("ok")) as api:
        assert "`extra_body: {max_tokens: null}`" in rows_of(run_on(project, api))[0]["error"]
        api.engine["extra_body"] = {"max_tokens": None}
        assert rows_of(run_on(project, api))[0]["output"] == "ok"
        with pytest.raises(InputError, match=r"cannot honour `max_tokens`.*`extra_body`"):
            run_on(project, api, generation={"max_tokens": 5})


def test_a_host_that_refuses_to_list_its_models_works_when_unlisted(project, monkeypatch):
    monkeypatch.setattr(Handler, "do_GET", lambda handler: handler.reply(*refused(400, "a header is required")))
    with ScriptedApi() as api:
        with pytest.raises(InputError, match="set `unlisted: true`"):
            run_on(project, api)
        api.engine["unlisted"] = True
        assert run_on(project, api)["complete"]


@pytest.mark.parametrize(
    ("parts", "reasoning"),
    [
        ({"reasoning_content": "Hm\n"}, "Hm"),
        ({"reasoning": "Hm", "reasoning_details": [{"type": "reasoning.text", "text": "Hm"}]}, "Hm"),
        ({"reasoning_details": [{"type": "reasoning.summary", "summary": "Hm"}]}, "Hm"),
        ({"reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}]}, None),
        ({"content": [THOUGHT, {"type": "text", "text": "ok"}]}, "no"),
    ],
)
def test_reasoning_is_read_in_each_hosts_shape_and_kept_as_it_came(parts, reasoning):
    reply = Reply(message(**{"content": "ok"} | parts)[1])
    assert reply.text == "ok"
    assert reply.reasoning == reasoning
    assert json.loads(reply.reasoning_fields) == parts


def test_a_stop_inside_the_reasoning_is_no_empty_answer(project):
    hidden = message("length", content="")
    hidden[1]["usage"] = {"completion_tokens_details": {"reasoning_tokens": 512}}
    stopped = [message(content=None, reasoning_content="The"), message(content=None), hidden]

    def respond(call):
        if "stop" in call.body:
            return stopped[int(call.asked[-1])]
        return message(content="\n\nok\nQ: more", reasoning_content="The Q: is easy")

    with ScriptedApi(respond) as api:
        first, again = (run_on(project, api, 3, generation={"stop": ["Q:", "\n"]}) for _ in range(2))
    assert [row["output"] for row in rows_of(first)] == ["ok", "ok", ""]
    assert [row["reasoning"] for row in rows_of(first)] == ["The Q: is easy", "The Q: is easy", None]
    assert first["rows"][0]["reasoning_ended_by"] == {"length": 1}
    assert again["version"] == first["version"]
    assert len(api.calls) == 5


def test_reasoning_goes_back_with_the_call_that_followed_it(project):
    call = {"id": "c1", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
    clock = {"name": "clock", "description": "The time.", "parameters": {"type": "object"}, "result": "noon"}
    steps = iter(
        [message("tool_calls", tool_calls=[call], reasoning_content="Ask"), message(content="ok", reasoning="Say")]
    )
    with ScriptedApi(lambda _: next(steps)) as api:
        (row,) = rows_of(run_on(project, api, tools={"functions": [clock]}))
    assert api.calls[1].body["messages"][-2]["reasoning_content"] == "Ask"
    assert row["reasoning"] == "Ask\n\nSay"
    assert [step["reasoning"] for step in json.loads(row["transcript"])["steps"]] == ["Ask", "Say"]


def test_the_model_that_answered_is_recorded_outside_the_id_and_a_change_is_warned_of(project):
    def run(*models):
        api.respond = lambda call: (200, said("ok")[1] | {"model": models[int(call.asked[-1])]}, {})
        spec = project.spec(questions(2), candidate={"model": "bot", "engine": api.engine})
        _, output, log = project.cli("run", spec, "--json")
        return json.loads(output), log

    with ScriptedApi() as api:
        changed, log = run("bot-may", "bot-june")
        steady, steady_log = run("bot-june", "bot-june")
    assert [row["served_model"] for row in rows_of(changed)] == ["bot-may", "bot-june"]
    assert "changed within this run's outputs: 'bot-june' gave 1, 'bot-may' gave 1" in log
    assert "changed" not in steady_log
    assert steady["rows"][0]["served_models"] == {"bot-june": 2}
    assert steady["version"] == changed["version"]


def test_a_prompt_that_the_server_cut_is_marked_and_warned_of(project):
    usage = {"usage": {"prompt_tokens": 512}}
    records = [{"q": "word " * count, "a": "ok"} for count in (500, 1000)]
    with ScriptedApi(lambda call: (200, said("ok")[1] | usage, {})) as api:
        _, _, log = project.cli("run", project.spec(records, candidate={"model": "bot", "engine": api.engine}))
    assert [row["truncated"] for row in rows_of(project.json("show", "demo"))] == [False, True]
    assert "the server cut 1 prompts" in log
