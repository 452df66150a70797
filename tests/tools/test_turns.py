"""Conversations whose user turns are scripted."""

import json

import pytest
from project import rows_of
from scripted_api import ScriptedApi, said

TALKS = [{"asks": ["one", "two"], "a": "second"}, {"asks": ["one", "three"], "a": "second"}]
TURNS = {"turns": "asks", "prompt": None}
TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}|{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
CHAT = {"chat_template": TEMPLATE}


def steps_of(row):
    return json.loads(row["transcript"])["steps"]


def test_each_turn_follows_the_models_own_answer_without_its_reasoning(project):
    replies = {"one|assistant: first|user: two": "second", "three": "third", "one": "<think>hm</think>first"}
    project.model(replies=replies)
    summary = project.run(TALKS, candidate=CHAT, **TURNS)
    rows = rows_of(summary)
    assert [row["output"] for row in rows] == ["second", "third"]
    assert [(step["user"], step.get("answer")) for step in steps_of(rows[0])] == [("one", "first"), ("two", None)]
    assert rows[0]["reasoning"] == "hm"
    assert summary["metrics"][0]["value"] == 0.5
    assert summary["metrics"][0]["stderr"] == pytest.approx(0.5), "a shared first turn does not make them copies"
    loads = project.engine_pids
    assert project.run(candidate=CHAT, **TURNS)["version"] == summary["version"]
    assert project.engine_pids == loads

    # Its turns are all in the store, so the model is not asked again.
    shorter = project.run([{"asks": ["one"], "a": "first"}], candidate=CHAT, **TURNS)
    assert rows_of(shorter)[0]["output"] == "first"
    assert not any(lane["tokens_per_second"] for lane in shorter["timing"])


def test_a_conversation_costs_as_much_as_its_turns(project):
    project.model(replies={"two": "second", "one": "first"})
    candidate = CHAT | {"price": {"input": 1e6, "output": 0}}
    asks = [{"asks": ["one"], "a": "first"}, TALKS[0]]
    summary = project.run(asks, candidate=candidate, **TURNS)
    short, long = rows_of(summary)
    assert long["prompt_tokens"] == short["prompt_tokens"], "a row's count is part of the version's id"
    assert long["seconds"] > short["seconds"]
    # The stand-in has a token for each character.
    prompts = [short["prompt"], long["prompt"], "user: one|assistant: first|user: two|assistant:"]
    assert summary["cost"][0]["cost"] == sum(map(len, prompts))
    assert project.run(asks, candidate=candidate, **TURNS)["cost"][0]["saved"] == summary["cost"][0]["cost"]


def test_a_judge_sees_every_turn_and_answer(project):
    project.model(replies={"two": "second", "one": "<think>hm</think>first"})
    project.model("judge", replies={"user: one\n\nassistant: first\n\nuser: two\n\nassistant: second": "Grade: 5"})
    candidates = {"tiny": {"model": "model", **CHAT}, "judge": {"model": "judge"}}
    top = {"candidates": {name: keys | {"engine": project.engine} for name, keys in candidates.items()}}
    judge = {"name": "judge", "candidate": "judge", "rubric": "Be right."}
    rows = project.rows(TALKS[:1], top=top, scorers=[judge], target=None, **TURNS)
    assert rows[0]["scores"] == {"judge": 1}


def test_a_server_that_takes_messages_holds_turns_and_takes_no_prefill(project):
    with ScriptedApi(lambda call: said("+".join(message["content"] for message in call.body["messages"]))) as api:
        candidate = {"model": "bot", "engine": api.engine | {"api": "chat"}}
        assert project.rows(TALKS[:1], candidate=candidate, **TURNS)[0]["output"] == "one+one+two"
        assert "`prefill` cannot start" in project.refusal(candidate=candidate, prompt="{{ a }}", prefill="So")


def test_what_stops_a_conversation_shows_in_its_row(project):
    project.model(replies={"ponder": "<think>hm", "one": "first"})
    asks = [["ponder", "two"], ["one", "x " * 3000], "one"]
    top = {"max_failed": 0.5}
    summary = project.run([{"asks": turns, "a": "first"} for turns in asks], candidate=CHAT, top=top, **TURNS)
    pondered, long, wrong = rows_of(summary)
    assert summary["rows"][0]["unfinished_reasoning"] == 1
    assert len(steps_of(pondered)) == 1
    assert (long["finish_reason"], long["scores"]) == ("context", {"exact": 0})
    assert "not a list of texts" in wrong["error"]


@pytest.mark.parametrize("key", [{"prompt": "{{ a }}"}, {"prefill": "So"}, {"truncate": "left"}, {"chat": False}])
def test_keys_that_turns_cannot_honour_are_refused(project, key):
    assert "beside `turns`" in project.refusal(TALKS, **TURNS | key)
