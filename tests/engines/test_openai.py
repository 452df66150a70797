"""The `openai` engine, and what all servers share, against a scripted server."""

import datetime
import email.utils
import itertools
import json
import random
import threading
import time

import pytest
from project import questions, read_jsonl, rows_of, wait_for, write_jsonl
from scripted_api import ScriptedApi, refused, said

from prefect_evals.engines.openai.runner import seconds_to_wait
from prefect_evals.engines.worker.stop_strings import first_stop, safe_to_delegate

KEY = "sk-not-for-any-log"


def echo(call):
    return said(call.asked.upper())


@pytest.fixture
def api(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ScriptedApi(echo) as server:
        yield server


def live(api, revision=None, /, **options):
    return {"model": "bot", "revision": revision, "engine": api.engine | options}


def outputs(summary):
    return [row["error"] or row["output"] for row in rows_of(summary)]


def test_a_chat_is_sent_as_messages_with_no_tokenizer(project, api):
    shots = {"data": str(write_jsonl(project.folder / "shots.jsonl", [{"q": "one", "a": "1"}])), "count": 1}
    (row,) = project.rows(questions(1), candidate=live(api), system="Be brief.", shots=shots)
    turns = [("system", "Be brief."), ("user", "one"), ("assistant", "1"), ("user", "question 0")]
    messages = [{"role": role, "content": content} for role, content in turns]
    assert [call.body for call in api.calls] == [
        {"model": "bot", "messages": messages, "max_tokens": 512, "temperature": 0}
    ]
    assert json.loads(row["prompt"]) == messages
    assert row["output"] == "QUESTION 0"
    assert row["finish_reason"] == "eos"
    assert row["prompt_tokens"] == 7
    assert row["output_tokens"] == 3


@pytest.mark.parametrize(
    ("reply", "stops", "text", "finish_reason", "stop"),
    [
        (said("abcde"), ["bcde", "cd"], "ab", "stop", "cd"),
        (said("ab"), ["."], "ab", "unknown", None),
        (said("ab", stop_reason="."), ["."], "ab", "stop", "."),
        (said("ab", stop_reason=None), ["."], "ab", "eos", None),
        (said("ab", None), [], "ab", "unknown", None),
        (said(None, "length"), [], "", "length", None),
        (said("ab", "model_length"), [], "ab", "length", None),
        (said("", "content_filter"), [], None, "error", None),
    ],
)
def test_the_stop_rule_and_an_honest_finish_reason(project, api, reply, stops, text, finish_reason, stop):
    api.respond = lambda call: reply
    status, output, _ = project.cli("run", project.spec(questions(1), candidate=live(api), generation={"stop": stops}))
    (row,) = rows_of(project.json("show", "demo"))
    assert row["output"] == text
    assert row["finish_reason"] == finish_reason
    assert row["stop"] == stop
    assert ("did not say why 1 " in output) == (reply[1]["choices"][0]["finish_reason"] is None)
    assert status == (3 if row["finish_reason"] == "error" else 0)


def test_a_server_that_cuts_at_any_delegated_stop_gives_the_rules_text():
    draw = random.Random(0)
    delegated = 0
    for _ in range(20_000):
        text, *stops = ("".join(draw.choices("abc", k=length)) for length in (12, *draw.choices(range(1, 5), k=3)))
        stops = sorted(set(stops))
        for stop in safe_to_delegate(stops):
            delegated += 1
            kept = text.partition(stop)[0]
            assert kept[: (first_stop(kept, stops) or [None])[0]] == text[: (first_stop(text, stops) or [None])[0]]
    assert delegated > 5000
    assert safe_to_delegate(["\n", "\n\n", "Question:"]) == ["\n", "Question:"]


@pytest.mark.parametrize("status", [429, 500])
def test_a_fifth_of_calls_fail_and_the_rows_are_the_same(project, api, status):
    clean = project.run(questions(100), candidate=live(api))
    count = itertools.count()
    api.respond = lambda call: refused(status) if next(count) % 5 == 0 else echo(call)
    shaken = project.run(candidate=live(api))
    assert shaken["version"] == clean["version"]
    assert shaken["requests"]["generated"] == 100
    assert len(api.calls) == 225


def test_a_restart_in_mid_run(project, api):
    def respond(call):
        time.sleep(0.02)
        return echo(call)

    def restart():
        wait_for(lambda: len(api.calls) > 20, every=0.01)
        api.__exit__()
        time.sleep(0.5)
        calls_before.append(len(api.calls))
        api.__enter__()

    api.respond = respond
    calls_before = []
    threading.Thread(target=restart).start()
    summary = project.run(questions(200), candidate=live(api, concurrency=4))
    assert outputs(summary) == [f"QUESTION {index}" for index in range(200)]
    assert calls_before[0] < 200


def test_retry_after_is_respected(project, api):
    api.respond = lambda call: refused(429, headers={"Retry-After": "2"}) if len(api.calls) == 1 else echo(call)
    assert project.run(questions(1), candidate=live(api))["complete"]
    assert api.calls[1].moment - api.calls[0].moment >= 2
    later = email.utils.formatdate(time.time() + 1000, usegmt=True)
    waits = [seconds_to_wait({"retry-after": value}) for value in (later, "-1", "soon", "")]
    assert waits == pytest.approx([1000, 0, 0, 0], abs=100)


def test_a_wrong_request_is_not_retried_and_a_late_one_is(project, api):
    def respond(call):
        if call.asked == "question 1" and [earlier.asked for earlier in api.calls].count(call.asked) == 1:
            time.sleep(30)
        return refused(400, "too long") if call.asked == "question 0" else echo(call)

    api.respond = respond
    first, *rest = outputs(project.run(questions(3), candidate=live(api, timeout=3)))
    assert "refused the request" in first
    assert "too long" in first
    assert rest == ["QUESTION 1", "QUESTION 2"]
    assert sorted(call.asked[-1] for call in api.calls) == ["0", "1", "1", "2"]


def test_concurrency_is_bounded_and_used(project, api):
    together = threading.Barrier(5, timeout=60)
    inside, most = [], []

    def respond(call):
        inside.append(call)
        most.append(len(inside))
        together.wait()
        inside.pop()
        return echo(call)

    api.respond = respond
    assert project.run(questions(40), candidate=live(api, concurrency=5))["complete"]
    assert max(most) == 5


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (refused(503), "`patience` is 1 seconds"),
        (refused(429, headers={"Retry-After": "3600"}), "asks for a wait of 3600 seconds"),
        (refused(401), "Check `api_key`"),
    ],
)
def test_a_server_that_stays_down_is_given_up_and_the_next_run_resumes(project, api, error, message):
    api.respond = lambda call: error if len(api.calls) > 3 else echo(call)
    summary = project.run(questions(50), candidate=live(api, concurrency=1, patience=1))
    assert summary["requests"] == {"generated": 3, "reused": 0, "failed": 47}
    assert len(api.calls) < 30
    assert message in summary["rows"][0]["first_error"]
    api.respond = echo
    assert project.run(candidate=live(api))["requests"] == {"generated": 47, "reused": 3, "failed": 0}
    assert project.run(candidate=live(api))["requests"] == {"generated": 50, "reused": 0, "failed": 0}


def test_without_a_revision_nothing_outlasts_its_run(project, api):
    assert outputs(project.run(questions(2), candidate=live(api))) == ["QUESTION 0", "QUESTION 1"]
    api.respond = lambda call: said("new") if call.asked == "question 0" else refused(400)
    assert outputs(project.run(candidate=live(api)))[0] == "new"
    assert project.json("check", project.spec(candidate=live(api)))["requests"]["reuse"] == 1
    assert project.json("check", project.spec(candidate=live(api), top={"name": "other"}))["requests"]["reuse"] == 0
    # That run was left unfinished yesterday.
    (note,) = project.store.glob("work/*/occasion.json")
    yesterday = datetime.datetime.now(datetime.UTC) - datetime.timedelta(hours=23)
    note.write_text(json.dumps(json.loads(note.read_text()) | {"started": yesterday.isoformat()}))
    api.respond = lambda call: said("newer")
    assert outputs(project.run(candidate=live(api))) == ["newer", "newer"]


def test_with_a_revision_completions_are_reused_even_once_the_server_has_gone(project):
    with ScriptedApi() as api:
        first = project.run(questions(2), candidate=live(api, "v1"))
        for other in (live(api, "v2"), live(api, "v1", headers={"X-Route": "canary"})):
            assert project.run(candidate=other)["requests"]["generated"] == 2
    again = project.run(candidate=live(api, "v1", concurrency=2))
    assert again["version"] == first["version"]
    assert again["requests"]["reused"] == 2
    assert "cannot reach" in project.refusal(questions(3), candidate=live(api, "v1"))
    assert "cannot reach" in project.refusal(questions(2), candidate=live(api))


@pytest.mark.server
def test_keys_come_from_the_environment_or_a_block_and_show_nowhere(project, api, monkeypatch):
    from prefect.blocks.system import Secret

    from prefect_evals.tasks.temporary_server import on_a_server

    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
    monkeypatch.setenv("TEAM_TOKEN", f"{KEY}-team")
    api.respond = lambda call: refused(400, f"bad {call.headers['authorization']} {call.headers.get('x-token')}")
    spec = project.spec(questions(1), candidate=live(api, headers={"X-Token": "env://TEAM_TOKEN", "X-Team": "evals"}))
    _, output, log = project.cli("run", spec, "--verbose")
    monkeypatch.delenv("OPENAI_API_KEY")
    with on_a_server():
        Secret(value=KEY).save("api-key", overwrite=True)
    project.cli("run", project.spec(candidate=live(api, api_key="block://api-key")))
    sent = [[call.headers.get(name) for name in ("authorization", "x-token", "x-team")] for call in api.calls]
    assert sent == [[f"Bearer {KEY}", f"{KEY}-team", "evals"], [f"Bearer {KEY}", None, None]]
    stored = b"".join(path.read_bytes() for path in project.store.rglob("*") if path.is_file())
    assert "bad Bearer ***" in output
    assert KEY not in output + log
    assert KEY.encode() not in stored


def test_a_key_typed_into_a_spec_reaches_no_flow_parameter():
    from prefect_evals.flows import evaluate

    engine = {"name": "openai", "url": f"http://me:{KEY}@host/v1", "api_key": KEY, "headers": {"Authorization": KEY}}
    for flow in (evaluate, evaluate.with_options(retries=1)):
        assert KEY not in json.dumps(flow.serialize_parameters({"spec": {"candidates": {"it": {"engine": engine}}}}))


@pytest.mark.parametrize(
    ("candidate", "options", "benchmark", "message"),
    [
        ({"model": "boot"}, {}, {}, "lists no model 'boot'. Did you mean 'bot'?"),
        ({}, {"api_key": KEY}, {}, "Write env://NAME"),
        ({}, {"headers": {"X-Api-Key": KEY}}, {}, "cannot hold the value of X-Api-Key"),
        ({}, {"headers": {"X-Team": "a\r\nb: c"}}, {}, "one line of plain ASCII"),
        ({}, {"api_key": "env://NO_SUCH_KEY"}, {}, "env://NO_SUCH_KEY is unset"),
        ({}, {"url": f"http://127.0.0.1/v1?key={KEY}"}, {}, "no login or query"),
        ({}, {"url": "http://127.0.0.1/v1/chat/completions"}, {}, "Remove /chat/completions"),
        ({}, {"extra_body": {"max_tokens": 1}}, {}, "comes from the candidate"),
        ({"adapter": "adapter"}, {}, {}, "give its name as the `model`"),
        ({"context": 100}, {}, {}, "Remove context"),
        ({}, {"api": "completions"}, {}, "also needs its `tokenizer`"),
        ({}, {}, {"chat": False}, "Remove `chat: false`"),
        ({}, {}, {"generation": {"repetition_penalty": 1.1}}, "`extra_body` if the server has it"),
        ({"tokenizer": "model"}, {"api": "completions"}, {"generation": {"stop": "<sep>"}}, "special token"),
    ],
)
def test_what_cannot_be_honoured_is_refused(project, api, candidate, options, benchmark, message):
    log = project.refusal(questions(1), candidate=live(api, **options) | candidate, **benchmark)
    assert message in log
    assert KEY not in log
    assert api.calls == []


def test_a_hosted_api_with_rules_of_its_own(project, api):
    def respond(call):
        if "max_tokens" in call.body:
            return refused(400, param="max_tokens", code="unsupported_parameter")
        return said(json.dumps(sorted(call.body)))

    api.respond = respond
    api.models = []
    candidate = live(api, unlisted=True, extra_body={"temperature": None, "top_p": None, "reasoning_effort": "low"})
    (sent,) = outputs(project.run(questions(1), candidate=candidate))
    assert json.loads(sent) == ["max_completion_tokens", "messages", "model", "reasoning_effort"]


def test_generate_and_chat(project, api):
    flags = ["--model", "bot", "--engine", "openai", "--engine-option", f"url={api.engine['url']}"]
    write_jsonl(project.folder / "in.jsonl", [{"prompt": "hi"}])
    for _ in range(2):
        assert project.cli("generate", *flags, "--input", "in.jsonl", "--output", "out.jsonl")[0] == 0
    assert read_jsonl(project.folder / "out.jsonl") == [{"prompt": "hi", "answer": "HI"}]
    assert len(api.calls) == 2
    status, output, _ = project.cli("chat", *flags, "--engine-option", "headers.X-Team=7", "--prompt", "yo")
    assert status == 0
    assert output == "YO\n"
    assert api.calls[-1].headers["x-team"] == "7"


def test_odd_replies_are_stored_or_tried_again_and_the_retry_is_logged(project, api):
    empty = [{"choices": [{"finish_reason": "stop"}]}, {"choices": ["x"]}, said(None)[1]]
    odd = said("half \ud83d")[1] | {"usage": {"prompt_tokens": "7", "completion_tokens": 1.5}}
    replies = iter([*empty, odd])
    api.respond = lambda call: (200, next(replies), {})
    status, _, log = project.cli("run", project.spec(questions(1), candidate=live(api)))
    (row,) = rows_of(project.json("show", "demo"))
    assert status == 0
    assert row["output"] == "half \\ud83d"
    assert row["prompt_tokens"] is None
    assert row["output_tokens"] is None
    assert log.count("is tried again: the reply holds no answer") == 1
