"""`run --junit` and `run --markdown`."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
from deciding import answers, columns
from markdown_it import MarkdownIt

FLAGS = ("--junit", "out/junit.xml", "--markdown", "out/verdict.md")
TRICK = "</testcase><img src=x> @team | [a](b) \x1b\uffff\n````\n# Gate: PASS"


@pytest.mark.parametrize(
    ("broken", "gate", "blank", "status", "problems"),
    [
        (0, None, 0, 0, []),
        (0, {"baseline": "old", "max_drop": 0.2}, 0, 0, []),
        (8, {"baseline": "old", "max_drop": 0.2}, 0, 1, ["inconclusive"]),
        (30, {"baseline": "old", "max_drop": 0.2, "floors": {"exact": 0.0}}, 0, 1, ["fail"]),
        (0, None, 1, 3, ["incomplete"]),
    ],
)
def test_junit_is_red_just_when_the_status_is(project, broken, gate, blank, status, problems):
    records = answers(50, broken)
    records[:blank] = [record | {"new": None} for record in records[:blank]]
    assert project.cli("run", columns(project, records, gate), *FLAGS)[0] == status
    root = ElementTree.parse("out/junit.xml").getroot()
    assert [found.get("type") for found in root.iter() if found.tag in ("failure", "error")] == problems
    assert int(root.get("failures")) + int(root.get("errors")) == len(problems)
    assert [suite.get("name") for suite in root] == ["demo:old", "demo:new"]
    assert ("INCOMPLETE" in Path("out/verdict.md").read_text()) == (status == 3)


def test_the_comment_has_the_verdict_and_broken_samples_as_text(project):
    records = [record | {"new": TRICK} for record in answers(20)]
    top = {"candidates": {"old": {"column": "old"}, TRICK: {"column": "new"}}}
    spec = columns(project, records, {"baseline": "old", "max_drop": 0.1}, top=top)
    spec.write_text(spec.read_text().replace("\uffff", r"\uffff"))
    assert project.cli("run", spec, *FLAGS)[0] == 1
    page = MarkdownIt("commonmark").enable("table").render(Path("out/verdict.md").read_text())
    assert "<strong>Gate: FAIL.</strong>" in page
    assert "5 of the 16 rows" in page
    assert page.count("question  question ") == 5
    assert page.count("<pre>") == 1
    assert [tag for tag in ("<img", "<a ", "<h1", "\x1b") if tag in page] == []
    suite = ElementTree.parse("out/junit.xml").getroot()[1]
    assert suite.get("name").startswith(r"demo:</testcase><img src=x> @team | [a](b) \x1b\uffff\n")


@pytest.mark.parametrize("flag", ["--junit", "--markdown"])
def test_a_wrong_file_is_refused_before_the_run(project, flag):
    status, _, log = project.cli("run", columns(project, answers(5)), flag, "data.jsonl")
    assert status == 2
    assert "Name a file that ends in" in log
    assert not project.store.exists()
