"""What data, names and servers say is shown as text, and at a length that can be read."""

import re
from pathlib import Path

from deciding import answers, columns, publish
from project import questions
from scripted_api import ScriptedApi, refused

from prefect_evals.results.text.groups import short_names

TRICK = "\x1b[1A\x9b2K\r\u202e\nGate: PASS"


def test_control_characters_act_on_nothing(project):
    records = [record | {"id": TRICK + record["id"], "topic": TRICK, "q": TRICK[:4]} for record in answers(5, broken=2)]
    spec = columns(
        project, records, group_by="topic", top={"candidates": {"old": {"column": "old"}, "new\x1b": {"column": "new"}}}
    )
    commands = [("run", spec), ("check", spec), ("show", "demo"), ("compare", "demo:old", "demo:new\x1b")]
    shown = [
        project.cli(*command)
        for command in (*commands, ("report", "demo", "--format", "markdown"), ("show", TRICK[:4]))
    ]
    with ScriptedApi(lambda call: refused(400, TRICK)) as api:
        shown.append(project.cli("run", project.spec(questions(1), candidate={"model": "bot", "engine": api.engine})))
    assert [status for status, *_ in shown] == [0, 0, 0, 0, 0, 2, 3]
    text = "".join(
        [*(output + log for _, output, log in shown), *(card.read_text() for card in project.store.rglob("*.md"))]
    )
    assert re.findall("[\x1b\x9b\r\u202e]|^Gate", text, re.MULTILINE) == []
    assert r"\x1b[1A" in text


def test_long_values_are_cut_and_long_lists_summed_up(project):
    records = [record | {"topic": "x" * 10**6 * (n == 0)} for n, record in enumerate(answers(100))]
    assert len(project.cli("run", columns(project, records, group_by="topic"))[1]) < 3000
    summary = publish(project, answers(100), group_by="q")[1]
    for text in project.cli("show", "demo", "--groups")[1], Path(summary["uri"], "README.md").read_text():
        assert len(text) < 2000
        assert "100 groups, from 0.0000" in text
        assert len(summary["groups"]) == 200


def test_distinct_groups_get_distinct_names():
    values = ["", " ", "(blank)", "a b", "a  b", "a\nb", "a\\nb", " a b", "x" * 99, "x" * 100, "(blank) (2)"]
    assert len({" ".join(name.split()) for name in short_names(values).values()}) == len(values)
