"""The report as Markdown, and what lies behind the page."""

import re
from pathlib import Path

import pytest
from deciding import answers, publish, version_of
from markdown_it import MarkdownIt
from project import questions
from reporting import GATE, hostile_run

from prefect_evals.results.report import charts
from prefect_evals.results.report.markdown import gate_as_markdown

pytestmark = pytest.mark.charts


def test_markdown_opens_with_the_verdict_and_keeps_text_as_text(project):
    hostile_run(project)
    text = project.cli("report", "demo", "--format", "markdown")[1]
    page = MarkdownIt("gfm-like", {"linkify": False}).render(text)
    assert text.split("\n\n")[1].startswith("**Gate: INCONCLUSIVE.** ")
    assert set(re.findall(r"<(\w+)", page)) == {
        "h2",
        "h3",
        "p",
        "strong",
        "ul",
        "li",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert "<td>&lt;/script&gt;&lt;img src=x onerror=&quot;document.title=1&quot;&gt;&lt;!-- $\\frac{$ | [a](" in page


def test_the_command_writes_what_the_run_wrote(project):
    summary = publish(project, answers(20, broken=9), GATE)[1]
    written = Path(project.cli("report", "demo")[1].strip())
    assert written.read_text().strip() == Path(summary["report"]).read_text()
    project.cli("report", "demo", "--output", "pr.md", "--baseline", "new")
    assert "### Against new" in Path("pr.md").read_text()
    assert project.cli("report", "demo", "--output", "data.jsonl")[0] == 2


def table_under(title, text):
    lines = text.partition(f"### {title}\n\n")[2].partition("\n\n")[0].splitlines()
    header, _, *rows = (line.strip("|").split("|") for line in lines)
    return [{name.strip(): cell.strip() for name, cell in zip(header, row, strict=True)} for row in rows]


def test_an_unusable_record_is_not_called_an_error(project):
    records = answers(20)
    records[5] |= {"new": None}
    summary = publish(project, records, top={"max_failed": 0.5})[1]
    health = table_under("Health", project.cli("report", "demo", "--format", "markdown")[1])[-1]
    assert (health["unusable"], health["with errors"]) == ("1", "0")
    assert '"failed": 0, "unusable": 1}' in Path(summary["report"]).read_text()


def test_it_says_that_its_samples_use_the_baselines_stored_scores(project):
    baseline = version_of(project, answers(20), names=["old"])
    gate = GATE | {"baseline": f"{baseline}:old"}
    publish(project, answers(20, broken=2), gate, ["new"], scorers=[{"name": "exact", "ignore_case": True}])
    assert "counts may differ from the gate's" in project.cli("report", "demo", "--format", "markdown")[1]


def test_a_sample_shows_control_characters_as_escapes(project):
    summary = publish(project, [record | {"new": "\u202eyes"} for record in answers(2)])[1]
    assert r'"output": "\\u202eyes"' in Path(summary["report"]).read_text()


def by_topic():
    """Of ten samples, `new` breaks none in a, four in b and two in c. `old` is wrong on two in c."""
    topics = "bbbbccaaaaaaaabbbbbbccccccaacc"
    records = answers(30, broken=6)
    olds = ["yes"] * 28 + ["no"] * 2
    news = ["no"] * 6 + olds[6:]
    return [
        record | {"topic": t, "old": o, "new": n} for record, t, o, n in zip(records, topics, olds, news, strict=True)
    ]


def group_lines(project, *flags):
    rows = table_under("Groups", project.cli("report", "demo", "--format", "markdown", *flags)[1])
    return [(row["group"], row["baseline"], row["difference"], row["rows"]) for row in rows]


def test_groups_differ_from_the_baseline_worst_first(project):
    publish(project, by_topic(), GATE, group_by="topic")
    assert group_lines(project) == [
        ("b", "1.0000", "-0.4000", "10"),
        ("c", "0.8000", "-0.2000", "10"),
        ("a", "1.0000", "+0.0000", "10"),
    ]


def test_a_group_is_compared_on_the_samples_that_both_versions_have(project):
    earlier = version_of(project, by_topic()[2:], names=["old"], group_by="topic")
    publish(project, by_topic(), names=["new"], group_by="topic")
    assert group_lines(project, "--baseline", earlier)[0] == ("b", "1.0000", "-0.2500", "8")


def test_markdown_puts_verdicts_on_the_left(project):
    gate = publish(project, answers(50, broken=20), GATE)[1]["gate"]
    assert "| fail | quiz, new, exact | 0.4000 | -0.4000 | baseline 0.8000, " in gate_as_markdown(gate)
    assert "| fail | quiz | new | exact |" in project.cli("report", "demo", "--format", "markdown")[1]


def test_a_line_is_thicker_than_those_that_lie_on_it():
    def line(*values):
        return [charts._Point(place, value) for place, value in enumerate(values)]

    lines = [line(0.5, 0.5), line(0.5, 0.5), line(0.5, 0.9)]
    assert charts._covers(lines, in_a_row=1) == [2, 1, 0]
    assert charts._covers(lines, in_a_row=2) == [1, 0, 0]


@pytest.mark.parametrize(
    "url", ["file:///evals", "s3://evals", "https://me:hunter2@a.test", "https://a.test?k=hunter2"]
)
def test_a_public_url_that_suits_no_link_is_refused(project, monkeypatch, url):
    monkeypatch.setenv("PREFECT_EVALS_PUBLIC_URL", url)
    log = project.refusal(questions(1))
    assert "PREFECT_EVALS_PUBLIC_URL must be" in log
    assert "hunter2" not in log
