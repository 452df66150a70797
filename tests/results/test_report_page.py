"""The report as a page in a real browser."""

import contextlib
import re
import shlex
from pathlib import Path

import pytest
from deciding import answers, columns, publish
from project import Project, rows_of, summary_of
from reporting import GATE, HOSTILE, chromium, hostile_run, troubled_spec

pytestmark = [pytest.mark.browser, pytest.mark.charts]

ROWS = 1200


@pytest.fixture(scope="module")
def opened():
    """It requires that the page fetches nothing and logs no error."""

    @contextlib.contextmanager
    def open_page(path, view="", **options):
        with browser.new_page(offline=True, **options) as page:
            noted = set()
            for event in ("console", "pageerror", "request"):
                page.on(event, lambda item: noted.add(getattr(item, "url", item)))
            page.goto(Path(path).as_uri() + view)
            yield page
            assert noted <= {Path(path).as_uri()}

    with chromium() as browser:
        yield open_page


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A report on more samples than it holds. `good` passes, and `new` fails one check and leaves one open."""
    project = Project(tmp_path_factory.mktemp("mixed"))
    records = [
        record | {"good": record["old"], "q": f"{record['q']}\nand more"}
        for record in answers(ROWS, broken=175, fixed=3)
    ]
    gate = GATE | {"floors": {"exact": 0.655}}
    return summary_of(columns(project, records, gate, ("old", "good", "new")), project.store)["report"]


def ids(page):
    return page.locator("article .id").all_inner_texts()


def view(page):
    return [page.input_value(f"#{name}") for name in ("candidate", "benchmark", "filter", "search")], ids(page)


def test_the_banner_says_which_may_ship(opened, mixed):
    with opened(mixed) as page:
        assert page.inner_text("#verdict > p") == "Fail Of 4 checks, 1 fails, 1 is inconclusive and 2 pass."
        assert page.locator(".candidate > p b").all_inner_texts() == ["good may ship.", "new may not ship."]
        assert page.locator(".candidate li").count() == 2


def test_samples_open_on_the_candidate_that_failed_and_count_its_own(opened, mixed):
    with opened(mixed) as page:
        assert page.input_value("#candidate") == "new"
        options = page.locator("#filter option").all_inner_texts()
        assert options == [
            "all (1,200)",
            "wrong (412)",
            "broken (175)",
            "fixed (3)",
            "cut off (0)",
            "error (0)",
            "unusable (0)",
        ]
        assert page.inner_text("article").startswith("question 0\nand more\n")
        page.select_option("#filter", "fixed")
        assert ids(page) == ["s1197", "s1198", "s1199"]
        page.select_option("#candidate", "good")
        page.select_option("#filter", "wrong")
        assert ids(page)[0] == "s960"


def test_the_address_holds_the_view(opened, mixed):
    with opened(mixed) as page:
        page.select_option("#candidate", "good")
        page.select_option("#benchmark", "quiz")
        page.select_option("#filter", "wrong")
        unsearched = view(page)
        page.locator("#search").press_sequentially("s96")
        chosen, address = view(page), page.url
        assert chosen == (["good", "quiz", "wrong", "s96"], [f"s96{digit}" for digit in range(10)])
        page.reload()
        assert view(page) == chosen
        page.goto("about:blank")
        page.go_back()
        assert view(page) == chosen
        page.go_back()
        page.wait_for_selector("article:nth-child(20)")
        assert view(page) == unsearched
    with opened(mixed, address[address.index("#") :]) as page:
        assert view(page) == chosen
        assert abs(page.locator("#samples").bounding_box()["y"]) < 1
    with opened(mixed, "#samples?candidate=gone&filter=gone") as page:
        assert view(page)[0] == ["new", "", "", ""]


def test_a_search_gives_the_row_or_the_command_that_shows_it(opened, mixed):
    with opened(mixed) as page:
        page.fill("#search", "s1 ")
        assert ids(page)[0] == "s1"
        page.fill("#search", "s950")
        assert ids(page) == []
        page.fill("#search", "it's $HOME")
        by_id, by_text = map(shlex.split, page.inner_text("#commands pre").splitlines())
        name = f"demo@{Path(mixed).parent.name}:new"
        assert by_id == ["prefect-evals", "rows", name, "--store", str(Path(mixed).parents[3]), "--id=it's $HOME"]
        assert by_text[-1] == "--search=it's $HOME"


def test_show_more_moves_the_focus_to_the_first_new_sample(opened, mixed):
    with opened(mixed) as page:
        page.press("#more", "Enter")
        assert page.inner_text(":focus .id") == "s20"
        assert 0 <= page.locator(":focus").bounding_box()["y"] < page.viewport_size["height"]


def test_a_phone_shows_every_name_and_number_whole(opened, mixed):
    with opened(mixed, viewport={"width": 360, "height": 700}, color_scheme="dark") as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        edges = page.locator("td").evaluate_all("cells => cells.map(cell => cell.getBoundingClientRect().right)")
        assert 0 < max(edges) <= 360


def test_rows_with_an_error_or_cut_off_and_the_history(opened, project):
    earlier, summary = (summary_of(troubled_spec(project, rows)) for rows in (9, 10))
    with opened(summary["report"]) as page:
        assert page.inner_text("#verdict").startswith("Inconclusive")
        drawn = [page.locator(f"#{name} svg").count() for name in ("scores", "differences", "history", "speed")]
        assert drawn == [1, 1, 1, 1]
        date, *cells = page.locator("#history tbody tr").last.locator("td").all_inner_texts()
        assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d", date)
        assert cells == [
            earlier["version"],
            "quiz",
            "contains",
            "0.8889",
            "0.7778",
            "gate: inconclusive, 1 with errors",
        ]
        shown = {"fixed": ["s2"], "cut off": ["s3"], "error": ["s4"], "wrong": ["s1"], "broken": ["s1", "s4"]}
        for label, wanted in shown.items():
            page.select_option("#filter", label=f"{label} ({len(wanted)})")
            assert ids(page) == wanted
        page.fill("#search", "DULL")
        assert ids(page) == ["s1"]
        assert [page.locator(tag).all_inner_texts() for tag in ("del", "ins")] == [["ok", "fine"], ["no", "dull"]]


def test_a_candidate_that_stopped_early_shows_its_own_samples(opened, project):
    records = [record | {"good": record["old"], "new": "no"} for record in answers(600)]
    summary = publish(project, records, GATE | {"early_stop": True}, ("old", "good", "new"))[1]
    ran = [row["sample_id"] for row in rows_of(summary) if row["candidate"] == "new"]
    assert len({pair["expected"] for pair in summary["rows"]}) > 1
    report = project.cli("report", f"demo@{summary['version']}")[1].strip()
    with opened(report, "#samples?filter=broken") as page:
        assert page.inner_text("#verdict strong") == "Fail, stopped early"
        assert page.inner_text("#notices").startswith("STOPPED EARLY")
        assert ids(page) == [sample for sample in ran if int(sample[1:]) < 480][:20]


def test_markup_shows_as_text(opened, project):
    with opened(hostile_run(project)["report"]) as page:
        assert page.locator("img, a:not([href^='#'])").count() == 0
        assert page.locator("script").count() == 2
        assert page.title()[:5] == "demo@"
        assert page.locator(".answers pre").all_inner_texts().count(HOSTILE) == 4
        assert page.locator(".question").all_inner_texts() == [HOSTILE] * 5
        assert HOSTILE in page.inner_text("#verdict")
        page.click("text=See its samples")
        assert page.input_value("#candidate") == HOSTILE


def test_a_large_run_stays_small_and_says_what_it_shows(opened, project):
    rows, length = 1100, 5000
    records = [record | {"q": record["q"] + "<" * length} for record in answers(rows, fixed=3)]
    report = Path(publish(project, records, GATE)[1]["report"])
    assert report.stat().st_size < 20e6
    with opened(report) as page:
        assert re.fullmatch(rf"This page holds \d+ of these {rows:,} samples.", page.inner_text("#count"))
        page.select_option("#filter", "fixed")
        assert page.locator("article").count() == 3
