"""The report: as Markdown, and as a page in a real browser."""

import contextlib
import re
import shutil
from pathlib import Path

import pytest
from deciding import answers, publish
from markdown_it import MarkdownIt
from project import questions

pytestmark = pytest.mark.charts

GATE = {"baseline": "old", "max_drop": 0.03}
HOSTILE = '</script><img src=x onerror="document.title=1"><!-- $\\frac{$ | [a](http://a.test) **b** `c` @d'


@contextlib.contextmanager
def opened(path, **options):
    """It requires that the page fetches nothing and logs no error."""
    from playwright.sync_api import sync_playwright

    assert shutil.which("chromium"), "Install chromium, as .ci/run does."
    with sync_playwright() as playwright:
        page, noted = (
            playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True, **options),
            [],
        )
        for event in ("console", "pageerror", "request"):
            page.on(event, lambda item: noted.append(getattr(item, "url", item)))
        page.goto(url := Path(path).as_uri())
        yield page
        assert noted == [url]


def hostile_run(project):
    records = [record | {HOSTILE: HOSTILE, "kind": HOSTILE, "id": HOSTILE + record["id"]} for record in answers(5)]
    records[0][HOSTILE] = None
    return publish(project, records, GATE, ("old", HOSTILE), group_by="kind", top={"max_failed": 0.5})[1]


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


@pytest.mark.browser
def test_the_page_and_its_sample_browser(project):
    project.model(replies={"question 1": "ok it is a fine day", "question 2": "no", "question 3": "ok" + " on" * 30})
    (project.model("next", replies={"question 1": "no it is a dull day"}) / "refuse").write_text("question 4")
    shared = {"engine": project.engine}
    candidates = {"old": shared | {"model": "model"}, "new": shared | {"model": "next"}}
    keys = {"scorers": ["contains"], "generation": {"max_tokens": 30}, "group_by": "a"}
    for rows in (9, 10):
        report = project.run(questions(rows), top={"candidates": candidates, "gate": GATE, "max_failed": 0.2}, **keys)[
            "report"
        ]
    with opened(report) as page:
        assert page.inner_text("#verdict").startswith("Inconclusive")
        drawn = [
            page.locator(f"#{name} svg").count() for name in ("scores", "differences", "history", "speed", "groups")
        ]
        assert drawn == [1, 1, 1, 1, 0]

        def shown():
            return [int(re.search(r"question (\d)", text)[1]) for text in page.locator(".record").all_inner_texts()]

        for mark, wanted in {"fixed": [2], "cut off": [3], "failed": [4], "broken": [1, 4]}.items():
            page.select_option("#mark", mark)
            assert shown() == wanted
        page.fill("#search", "DULL")
        assert shown() == [1]
        assert [page.locator(tag).all_inner_texts() for tag in ("del", "ins")] == [["ok", "fine"], ["no", "dull"]]
    with opened(report, viewport={"width": 360, "height": 700}, color_scheme="dark") as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.browser
def test_markup_shows_as_text(project):
    with opened(hostile_run(project)["report"]) as page:
        assert page.locator("img, a").count() == 0
        assert page.locator("script").count() == 2
        assert page.title()[:5] == "demo@"
        assert page.locator(".answers pre").all_inner_texts().count(HOSTILE) == 4
        assert HOSTILE in page.inner_text("#verdict")


@pytest.mark.browser
def test_a_large_run_stays_small_and_says_what_it_shows(project):
    rows, length = 1100, 5000
    records = [record | {"q": record["q"] + "<" * length} for record in answers(rows, fixed=3)]
    report = Path(publish(project, records, GATE)[1]["report"])
    assert report.stat().st_size < 20e6
    with opened(report) as page:
        assert re.search(rf"holds [\d,]+ of {rows:,} samples.* 3 of 3 fixed", page.inner_text("#scope"))
        page.select_option("#mark", "fixed")
        assert page.locator("article").count() == 3
