"""A function as a candidate."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from loopback import free_port, start_server
from project import questions, rows_of, summary_of

from prefect_evals.engines.function.loading import arguments_of
from prefect_evals.errors import EngineError
from prefect_evals.execution.job import Job
from prefect_evals.planning.resolve import Resolver, pinned
from prefect_evals.spec import Candidate

EXAMPLE = Path(__file__).parents[2] / "examples/helpdesk"
APP = """
import asyncio, json, os, sys, threading, time

together = threading.Barrier(4)
tried = set()


def meet(prompt):
    together.wait(60)
    return "ok"


def echo(prompt, messages, record, other=None):
    print("noise")
    return {"output": "ok", "seen": [prompt, messages, record], "a": "mine", "prompt_tokens": 7, "output_tokens": 2}


def moody(prompt):
    if prompt == "flaky" and prompt not in tried:
        tried.add(prompt)
        raise ConnectionError
    if prompt == "raises":
        raise KeyError("lost")
    if prompt == "hangs":
        time.sleep(600)
    if prompt == "exits":
        sys.exit(4)
    return {"number": 5, "no output": {"text": "ok"}, "object": {"output": "ok", "it": object()}}.get(prompt, "ok")


async def fatal(prompt):
    await asyncio.sleep(0.05)
    if prompt == "dies":
        os._exit(7)
    if prompt == "blocks":
        time.sleep(600)
    return "ok"


def own_target(output, target, record):
    return record["a"] == "ok" and record["seen"][0] == record["q"]
"""


@pytest.fixture
def run(project):
    Path("app.py").write_text(APP)

    def run(function, records, keys=None, top=None, **benchmark):
        candidates = {"candidates": {"app": {"function": f"app:{function}"} | (keys or {})}}
        return project.run(records, top=candidates | (top or {}), **benchmark)

    return run


def errors_of(summary):
    return {row["prompt"]: row["error"] for row in rows_of(summary)}


def test_it_gets_what_it_names_and_its_extras_reach_rows_and_scorers(run):
    keys = {"revision": "1", "price": {"input": 1e6, "output": 2e6}}
    benchmark = {"system": "Be brief.", "scorers": ["exact", "app:own_target"], "generation": {"max_tokens": 1}}
    first = run("echo", questions(1), keys, **benchmark)
    (row,) = rows_of(first)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "question 0"}]
    assert json.loads(row["extras"]) == {"seen": ["question 0", messages, questions(1)[0]], "a": "mine"}
    assert list(row["scores"].values()) == [1, 1]
    assert first["cost"][0]["spent"] == 11

    again = run("echo", None, keys | {"concurrency": 2, "timeout": 9}, **benchmark)
    assert again["requests"]["generated"] == 0
    assert again["version"] == first["version"]
    assert again["cost"][0]["p95_seconds"] == row["seconds"]


def test_calls_run_together_and_without_a_revision_nothing_is_reused(run):
    for _ in range(2):
        summary = run("meet", questions(2), {"concurrency": 4}, generation={"repeats": 2})
        assert summary["requests"] == {"generated": 4, "reused": 0, "failed": 0}


def test_a_call_that_goes_wrong_fails_its_own_row(run):
    advice = "Return text, or a dict with text in `output`"
    expected = {
        "fine": None,
        "flaky": None,
        "raises": "the function raised KeyError: 'lost', on the last of 2 tries",
        "exits": "the function raised SystemExit: 4, on the last of 2 tries",
        "number": f"the function returned int. {advice}",
        "no output": f"the function returned a dict with no text in `output`. {advice}",
        "object": "the function returned a value of type object among its extras, which JSON cannot hold. Convert it",
    }
    assert errors_of(run("moody", [{"q": q, "a": "ok"} for q in expected], {"retries": 1})) == expected


@pytest.mark.parametrize(
    ("function", "prompt", "error"),
    [
        ("moody", "hangs", "gave no answer in 1 seconds (`timeout`)"),
        ("fatal", "blocks", "gave no answer in 1 seconds (`timeout`)"),
        ("fatal", "dies", "ended its process with status 7"),
    ],
)
def test_a_call_that_hangs_or_ends_the_process_costs_no_other(run, function, prompt, error):
    records = [*questions(2), {"q": prompt, "a": "ok"}, *questions(12)[2:]]
    errors = errors_of(run(function, records, {"retries": 0, "timeout": 1, "concurrency": 4}))
    assert {asked: found for asked, found in errors.items() if found} == {prompt: f"the function {error}"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"function": "app:ehco"}, "there is no app:ehco. Did you mean 'echo'?"),
        ({"function": "ap:echo"}, "Did you mean 'app'?"),
        ({"function": "app.py"}, "expected MODULE:FUNCTION"),
        ({"function": "app:echo", "generation": {"temperature": 1}}, "remove generation.temperature"),
        ({"function": "app:moody", "system": "Hi."}, "it would never see its `system`"),
        ({"model": "model", "concurrency": 2}, "`concurrency` is for a `function`"),
    ],
)
def test_what_cannot_be_called_is_refused(project, run, keys, message):
    assert message in project.refusal(questions(1), top={"candidates": {"app": keys}})


def test_a_parameter_that_would_not_be_passed_is_refused():
    with pytest.raises(EngineError, match="Did you mean 'prompt'"):
        arguments_of("app:answer", lambda promt: "")


def test_another_host_resolves_the_same_function_from_a_job(project, run):
    candidate = Candidate(function="app:echo", folder=str(project.folder), revision="1", pool="workers")
    planned = Resolver().resolve(candidate.as_a_model())
    posted = Job(kind="generate", store="-", candidates={"app": pinned(candidate, planned)}).model_dump_json()
    assert Resolver().resolve(Job.model_validate_json(posted).candidates["app"]).fingerprint == planned.fingerprint


def test_the_example_service_answers_as_its_application_does(project, monkeypatch):
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True)
    port = free_port()
    monkeypatch.setenv("HELPDESK_URL", f"http://127.0.0.1:{port}")
    spec = Path("helpdesk.yaml")
    spec.write_text(spec.read_text().replace("candidates:", 'candidates:\n  service: {function: "client:ask"}'))
    service = start_server([sys.executable, "service.py", str(port)], port, project.folder / "service.log")
    try:
        summary = summary_of(spec)
    finally:
        service.end()
    assert [metric["value"] for metric in summary["metrics"]] == pytest.approx([5 / 6, 5 / 6])
