import io
import re

import pytest
import tiny
from project import questions

from prefect_evals.engines.worker.detokenizer import Detokenizer
from prefect_evals.engines.worker.protocol import Request
from prefect_evals.engines.worker.stopping import Watcher


@pytest.fixture
def chat(project, monkeypatch):
    def talk(typed, *arguments):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        return project.cli("chat", *arguments)

    return talk


def test_history_and_durations(project, chat):
    project.model(replies={"[system]be brief[user]one[assistant]ok[user]two": "I remember"})
    typed = "one\n\ntwo\n/reset\ntwo\n/exit\nunread\n"
    status, output, log = chat(typed, *project.engine_flags, "--system", "be brief")
    assert status == 0
    assert output == "ok\nI remember\nok\n"
    assert len(re.findall(r"\(\d+\.\d\d s, \d+ tokens, ended by eos\)", log)) == 3
    assert len(project.engine_pids) == 1
    assert not project.store.exists()


def test_a_candidate_answers_as_it_does_in_a_run(project, chat):
    project.model(replies={"[system]terse[user]question 0[assistant]": " a. b"})
    project.adapter("steps/1")
    project.adapter("steps/2", 2)
    rows = project.rows(questions(1), candidate={"adapter": "steps/*"}, system="terse", generation={"stop": "1"})
    assert [row["output"] for row in rows] == [" a. b ", " a. b 2"]
    for row in rows:
        assert (
            chat("", "spec.yaml", "--candidate", row["candidate"], "--prompt", "question 0")[1] == row["output"] + "\n"
        )
    assert chat("question 0", "spec.yaml", "--candidate", "tiny/1", "--stop", ".")[1] == " a\n"
    status, _, log = chat("", "spec.yaml")
    assert status == 2
    assert "'tiny/1', 'tiny/2'" in log


def test_an_adapter_is_checked(project, chat):
    project.adapter()
    assert chat("hi", *project.engine_flags, "--adapter", "adapter")[:2] == (0, "ok 1\n")
    project.adapter(update=0)
    status, output, log = chat("hi", *project.engine_flags, "--adapter", "adapter")
    assert status == 3
    assert output == ""
    assert "the adapter changes nothing" in log


def test_a_turn_that_does_not_fit_is_forgotten(project, chat):
    status, output, log = chat(f"{'x' * 99}\nhi", *project.engine_flags, "--context", 64)
    assert status == 3
    assert output == "ok\n"
    assert "context" in log


def test_streamed_text_holds_back_half_a_stop_and_half_a_character(project):
    tokenizer = tiny.byte_tokenizer()
    request = Request("", tiny.ids_of(tokenizer, "q"), 99, stop=["END"])
    watcher, shown = Watcher(request, Detokenizer(str(project.folder / "model/tokenizer.json"))), []
    for token in tiny.ids_of(tokenizer, "aéEbEN"):
        watcher.feed([token])
        shown.append(watcher.settled_text())
    assert shown == ["a", "a", "aé", "aé", "aéEb", "aéEb", "aéEb"]
