"""The `code` scorer, in whichever sandbox this host has."""

import psutil
import pytest
from project import rows_of, summary_of

from prefect_evals.errors import SandboxError
from prefect_evals.results.programs import ProgramCache
from prefect_evals.sandbox.sandbox import SHARED
from prefect_evals.scoring.base import ProgramKey
from prefect_evals.scoring.code import Code
from prefect_evals.scoring.fences import fenced_code
from prefect_evals.store.store import Store

CODE = {"name": "code", "program": "{{ output }}\n{{ test }}"}
DOUBLE = "def double(x):\n    return 2 * x\n"
STORED = {"candidates": {"given": {"column": "answer"}}}


def problems(*answers):
    return [{"q": f"q{n}", "answer": answer, "test": "assert double(2) == 4"} for n, answer in enumerate(answers)]


def run(project, records=None, scorer=CODE, top=STORED, **keys):
    return project.run(records, target=None, scorers=[scorer], top=top, **keys)


@pytest.fixture
def programs_run(monkeypatch):
    sources, run_one = [], SHARED.run
    monkeypatch.setattr(SHARED, "run", lambda source, limits: sources.append(source) or run_one(source, limits))
    return sources


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(DOUBLE, id="bare"),
        pytest.param(f"Here:\n```python\n{DOUBLE}```\nDone.", id="fenced"),
        pytest.param(f"Here:\n```\n{DOUBLE}```", id="no-language"),
        pytest.param(f"Here it is: ```python\n{DOUBLE}```", id="opened-after-text"),
        pytest.param(f"```python\n{DOUBLE.rstrip()}```\nDone.", id="closed-after-code"),
        pytest.param(f"Here: ```python\n{DOUBLE.rstrip()}```", id="both-after-text"),
        pytest.param(f"```Python3\n{DOUBLE}", id="cut-off"),
        pytest.param(f"{DOUBLE}```\nThat is all.", id="opened-by-the-prompt"),
        pytest.param(f"```sh\npip install x\n```\n```py\n{DOUBLE}```\n```py\nprint(double(1))\n```", id="several"),
        pytest.param(f"For\n```python\ndouble(1)\n```\nwrite\n```python\n{DOUBLE}```", id="usage-first"),
        pytest.param("1. Write:\n   ```python\n   def double(x):\n       return 2 * x\n   ```", id="in-a-list"),
    ],
)
def test_the_code_in_an_answer(answer):
    assert fenced_code(answer) == DOUBLE


def test_ticks_that_end_a_line_inside_a_block_are_code():
    code = "fence = 3  # as in ```\nprint(fence)\n"
    assert fenced_code(f"```python\n{code}```") == code


def test_a_longer_fence_can_hold_a_shorter():
    code = 'text = """\n```\n"""\n'
    assert fenced_code(f"````python\n{code}````") == code


def test_rows_say_why_a_program_failed(project):
    answers = [f"```python\n{DOUBLE}```", "def double(x): return x", "print('passed'); exit(0)", " "]
    # Were the record's own `output` run, all would pass.
    summary = run(project, [record | {"output": DOUBLE} for record in problems(*answers)])
    assert [(row["scores"]["code"], row["extracted"]["code"]) for row in rows_of(summary)] == [
        (1, "passed"),
        (0, "failed: AssertionError, at line 2: assert double(2) == 4"),
        (0, "failed: it exited before its end, with status 0"),
        (0, None),
    ]
    assert summary["complete"]
    assert not [child for child in psutil.Process().children(recursive=True) if "sandbox" in str(child.cmdline())]


def test_a_program_runs_once_and_its_result_is_kept_with_its_version(project, programs_run):
    coin = f"{DOUBLE}import os; assert False, os.urandom(8).hex()"
    first = run(project, problems(DOUBLE, DOUBLE, coin))
    assert len(programs_run) == 2
    assert run(project)["version"] == first["version"]
    assert len(programs_run) == 2

    summary_of(project.folder / "spec.yaml", fresh=True)
    assert len(programs_run) == 4
    assert run(project)["version"] == first["version"]

    (kept,) = project.store.glob("generations/*/*.parquet")
    run(project, scorer=CODE | {"sandbox": {"cpu_seconds": 3}})
    assert len(programs_run) == 6
    assert project.json("prune", "--grace-hours", "0")["items"] == []
    kept.write_bytes(b"damaged")
    status, report, _ = project.cli("verify")
    assert status == 3
    assert kept.name in report
    project.json("prune", "--keep", "1", "--grace-hours", "0", "--yes")
    assert not kept.exists()
    assert len(list(project.store.glob("generations/*/*.parquet"))) == 1


def test_installing_a_package_runs_programs_again(project, programs_run, monkeypatch):
    run(project, problems(DOUBLE))
    (project.folder / "site-packages/new-1.0.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(project.folder / "site-packages")
    run(project)
    assert len(programs_run) == 2


def test_the_first_of_two_results_stands(tmp_path):
    scorer = Code(program="{{ output }}")
    key = ProgramKey(scorer.programs_key, "a program")
    cache = ProgramCache(Store(str(tmp_path)), [scorer], is_fresh=False)
    assert cache.add({key: "it did not end"})
    assert not cache.add({key: None})
    cache.save()
    assert ProgramCache(Store(str(tmp_path)), [scorer], is_fresh=False).failures == {key: "it did not end"}


def test_workers_run_programs_and_their_results_are_stored(project, programs_run, monkeypatch):
    monkeypatch.setenv("PREFECT_EVALS_WORKERS", "1")
    with monkeypatch.context() as patch:
        patch.setattr("prefect_evals.utils.workers.Workers.is_worth_using", lambda *_: True)
        in_a_worker = run(project, problems(DOUBLE, "double = abs"))
    assert in_a_worker["metrics"][0]["value"] == 0.5
    assert run(project)["version"] == in_a_worker["version"]
    assert programs_run == []


def test_a_failed_sandbox_fails_the_row_and_is_not_remembered(project, monkeypatch):
    def broken(source, limits):
        raise SandboxError("the sandbox failed: no room")

    with monkeypatch.context() as patch:
        patch.setattr(SHARED, "run", broken)
        summary = run(project, problems(DOUBLE))
    assert not summary["complete"]
    assert "the sandbox failed: no room" in rows_of(summary)[0]["error"]
    assert run(project)["metrics"][0]["value"] == 1


def test_its_own_limits_decide_and_not_the_scorers_time_out(project):
    summary = run(project, problems(f"{DOUBLE}import time; time.sleep(0.3)"), top=STORED | {"scorer_timeout": 0.1})
    assert summary["metrics"][0]["value"] == 1


def test_pass_at_k_on_a_models_answers(project, programs_run):
    project.model(
        replies={
            "q0": f"<think>```python\ndef double(x): 0\n```</think>```python\n{DOUBLE}```\n",
            "q1": "```\npass\n```\n",
        }
    )
    scorer = {"name": "pass_at_k", "k": 2, "of": CODE}
    summary = run(project, problems("", ""), scorer, top={}, generation={"temperature": 1, "repeats": 3})
    assert summary["metrics"][0]["value"] == 0.5
    assert rows_of(summary)[-1]["extracted"]["pass_at_k"].startswith("failed: NameError")
    summary_of(project.folder / "spec.yaml")
    assert len(programs_run) == 2


def test_a_stored_baseline_is_scored_by_todays_tests(project):
    baseline = run(project, problems(DOUBLE, "def double(x): return 4"))["version"]
    stricter = CODE | {"program": CODE["program"] + "\nassert double(3) == 6"}
    gate = {"baseline": f"demo@{baseline}", "max_drop": 0, "rule": "observed"}
    summary = run(project, scorer=stricter, top=STORED | {"gate": gate})
    assert summary["metrics"][0]["value"] == 0.5
    assert summary["gate"]["verdict"] == "pass"


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        ({"name": "code", "program": "{{ test }}"}, "does not hold the answer"),
        ({"name": "code", "program": "{{ output }}{{ tests }}"}, "no field 'tests'. Did you mean 'test'?"),
        (CODE | {"sandbox": False}, "sandbox"),
        (CODE | {"sandbox": {"memory": 1}}, "Did you mean 'memory_mb'?"),
        ({"name": "majority", "of": CODE}, "no answer to vote on"),
    ],
)
def test_refusals(project, scorer, message):
    assert message in project.refusal(problems(DOUBLE), target=None, scorers=[scorer])


def test_with_no_sandbox_nothing_is_generated(project, monkeypatch):
    monkeypatch.setenv("PREFECT_EVALS_SANDBOX", "bubblewrap")
    monkeypatch.setenv("PATH", str(project.folder))
    message = project.refusal(problems(DOUBLE), target=None, scorers=[CODE])
    assert "bwrap is not on the PATH" in message
    assert "Install bubblewrap" in message


def test_an_answers_main_guard_is_skipped_and_that_of_the_tests_is_not(project):
    guard = 'if __name__ == "__main__":\n    '
    records = [{"said": f"value = {value}\n{guard}input()"} for value in (1, 2)]
    scorer = {"name": "code", "program": "{{ output }}\n" + guard + "assert value == 1"}
    top = {"candidates": {"old": {"column": "said"}}}
    rows = project.rows(records, top=top, prompt=None, target=None, scorers=[scorer])
    assert [row["scores"]["code"] for row in rows] == [1, 0]
