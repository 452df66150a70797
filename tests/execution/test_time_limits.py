"""Runs that end: engines, scorers and patterns that would hang, and memory that runs out."""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from project import questions, rows_of, summary_of

STORED = {"candidates": {"old": {"column": "q"}}, "scorer_timeout": 1}
BACKTRACKS = "(?:a+)+$"
RECORDS = [{"q": "aa", "a": "aa"}, {"q": "a" * 60 + "!", "a": "aa"}, {"q": "aa", "a": "aa"}]
SLEEPER = """import time
def score(output, target):
    try:
        time.sleep(600 * ("!" in output))
    except Exception:
        pass
    return 1
"""


@pytest.mark.parametrize("in_a_thread", [False, True])
@pytest.mark.parametrize(
    "keys",
    [
        {"scorers": ["own:score"]},
        {"scorers": [{"name": "regex", "pattern": BACKTRACKS}]},
        {"scorers": [{"name": "exact", "remove": f"{BACKTRACKS}b"}]},
        {"target": f"{{{{ q | regex_replace('{BACKTRACKS}', 'aa') }}}}"},
    ],
)
def test_a_row_that_takes_too_long_fails_alone(project, keys, in_a_thread):
    (project.folder / "own.py").write_text(SLEEPER)
    spec = project.spec(RECORDS, top=STORED, **keys)
    with ThreadPoolExecutor() as pool:
        rows = rows_of(pool.submit(summary_of, spec).result() if in_a_thread else summary_of(spec))
    assert [list(row["scores"].values()) for row in rows] == [[1], [0], [1]]
    assert "did not end in 1 seconds" in rows[1]["error"]


def test_a_scorer_that_always_hangs_is_given_up(project):
    (project.folder / "own.py").write_text(SLEEPER)
    rows = project.rows(RECORDS[1:2] * 500, top=STORED | {"scorer_timeout": 0.05}, scorers=["own:score"])
    assert ["given up" in row["error"] for row in rows] == [False] * 10 + [True] * 490


def test_a_scorer_in_main_keeps_its_state_and_the_caller_its_alarm(project, monkeypatch):
    seen, rung = [], []
    monkeypatch.setattr(
        sys.modules["__main__"], "score", lambda output, target: seen.append(output) or 1, raising=False
    )
    handler = signal.signal(signal.SIGALRM, lambda *_: rung.append(time.monotonic()))
    try:
        signal.alarm(500)
        assert project.run(questions(2), top=STORED, scorers=["__main__:score"])["complete"]
        assert signal.alarm(0) > 100
        signal.raise_signal(signal.SIGALRM)
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert seen == ["question 0", "question 1"]
    assert len(rung) == 1


def test_an_engine_that_hangs_is_started_again_and_the_row_fails_with_the_cause(project):
    (project.folder / "model/hang").write_text("question 1")
    rows = project.rows(questions(3), top={"engine_timeout": 2})
    assert [row["output"] for row in rows] == ["ok", None, "ok"]
    assert "made no progress for 2 seconds" in rows[1]["error"]


@pytest.mark.parametrize(
    ("error", "words"), [("MemoryError", "out of memory"), ("RuntimeError('no thread')", "no thread")]
)
def test_running_out_of_memory_is_one_line_and_never_the_gates_status(project, monkeypatch, error, words):
    (project.folder / "own.py").write_text("def score(output, target): raise MemoryError")
    if error != "MemoryError":
        monkeypatch.setattr("prefect_evals.pipeline.stages.start_plan", lambda *_, **__: exec(f"raise {error}"))
    status, _, log = project.cli("run", project.spec(questions(1), top=STORED, scorers=["own:score"]))
    assert status == 3
    assert words in log.splitlines()[-1]
    assert "Traceback" not in log
