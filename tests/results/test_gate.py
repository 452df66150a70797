"""The gate, and promotions."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from deciding import answers, columns, publish, version_of
from project import questions

from prefect_evals.pipeline import runs
from prefect_evals.results.promote import promote_version
from prefect_evals.store.store import open_store

GATE = {"baseline": "old", "max_drop": 0.03}
LIVE = {"baseline": "demo@live:new", "max_drop": 0.03, "promote": "live"}


@pytest.mark.parametrize(
    ("records", "status", "verdict", "reason"),
    [
        (answers(500, broken=5, fixed=5), 0, "pass", "rules out a drop of more than 0.03"),
        (answers(500, broken=50), 1, "fail", "shows a drop"),
        (answers(50), 1, "inconclusive", "about 130 rows would settle it"),
        (answers(100, broken=3), 1, "inconclusive", "more rows would not settle it"),
        ([*answers(500), {"id": "x", "q": "x", "a": "yes", "old": "yes"}], 3, "inconclusive", "incomplete"),
    ],
)
def test_verdicts(project, records, status, verdict, reason):
    found, summary = publish(project, records, GATE)
    assert found == status
    assert summary["gate"]["verdict"] == verdict
    assert summary["gate"]["comparisons"][0]["verdict"] == verdict
    assert reason in summary["gate"]["reason"]
    assert [(version["version"], version["verdict"]) for version in project.json("versions", "demo")] == [
        (summary["version"], verdict)
    ]


def test_a_pass_that_rests_on_the_number_of_checks_says_so(project):
    records = [record | {"twin": record["old"], "copy": record["old"]} for record in answers(40, broken=7)]
    gate = GATE | {"max_drop": 0.01, "rule": "unless_worse"}
    status, summary = publish(project, records, gate, ("old", "new", "twin", "copy"))
    new, twin, _ = summary["gate"]["comparisons"]
    assert status == 0
    assert new["high"] < -0.01
    assert "lies beyond the bound" in new["reason"]
    assert "lies beyond the bound" not in twin["reason"]
    assert "new on quiz, exact. Its interval lies beyond the bound" in summary["gate"]["reason"]


def test_one_failure_fails_the_gate_and_checks_share_the_error_rate(project):
    records = [record | {"bad": "no", "twin": record["new"]} for record in answers(130)]
    status, summary = publish(project, records, GATE, ("old", "new", "twin", "bad"))
    assert status == 1
    assert summary["gate"]["verdict"] == "fail"
    new, twin, bad = summary["gate"]["comparisons"]
    assert new["verdict"] == "inconclusive"
    assert twin["verdict"] == "inconclusive"
    assert bad["verdict"] == "fail"
    assert new["low"] > -0.03
    assert "once the number of checks is allowed for" in new["reason"]
    assert publish(project, records, GATE | {"candidates": "new"}, ("old", "new", "twin", "bad"))[0] == 0


def test_margins_by_metric_floors_and_directions(project):
    (project.folder / "own.py").write_text("def errors(output, target): return output != target")
    scorers = ["exact", "contains", {"name": "own:errors", "lower_is_better": True}]
    margins, floors = {"exact": 0.5, "quiz.exact": 0.01, "errors": 0.01}, {"exact": 0.6, "contains": 0.8, "errors": 0.4}
    gate = publish(project, answers(500, broken=50), GATE | {"max_drop": margins, "floors": floors}, scorers=scorers)[
        1
    ]["gate"]
    assert [(check["metric"], check["verdict"], check["broken"]) for check in gate["comparisons"]] == [
        ("exact", "fail", 50),
        ("errors", "fail", 50),
    ]
    assert [check["verdict"] for check in gate["floors"]] == ["pass", "fail", "pass"]


def test_a_baseline_that_failed_or_was_cut_off_flatters_no_one(project):
    records = answers(500, broken=20)
    for record in records[:20]:
        record["old"] = None
    (found,) = publish(project, records, GATE, top={"max_failed": 0.1})[1]["gate"]["comparisons"]
    assert found["n"] == 480
    assert found["unscored"] == 20
    assert found["baseline_value"] == pytest.approx(380 / 480)
    project.model(replies={"question": "ok then"})
    shared = {"model": "model", "engine": project.engine}
    top = {"candidates": {"old": shared | {"generation": {"max_tokens": 1}}, "new": shared}, "gate": GATE}
    gate = project.run(questions(200), top=top, scorers=["contains"])["gate"]
    assert gate["verdict"] == "inconclusive"
    assert "200 of the baseline's 200 samples were cut off" in gate["reason"]
    assert "Raise `max_tokens`, or raise `gate.max_uneven`" in gate["reason"]


def test_the_baseline_follows_what_is_live(project):
    def run(records, **keys):
        status, summary = publish(project, records, LIVE, ("new",), **keys)
        return status, summary["gate"], summary["version"]

    status, gate, first = run(answers(500))
    assert status == 1
    assert f"prefect-evals promote demo@{first} live" in gate["reason"]
    assert project.json("promote", f"demo@{first}", "live")["previous"] is None
    status, gate, _ = run(answers(500, fixed=50), limit=200)
    assert status == 0
    assert gate["limited"] is True
    assert gate["promoted"] is None
    assert "limited to 200" in gate["reason"]
    status, gate, _ = run(answers(500)[:400])
    assert status == 1
    assert "100 of 500 samples are missing" in gate["reason"]
    status, gate, second = run(answers(500, fixed=50))
    assert status == 0
    assert gate["baseline"] == f"demo@{first}:new"
    assert gate["promoted"] == "live"
    status, gate, _ = run(answers(500))
    assert gate["verdict"] == "fail"
    assert gate["baseline"] == f"demo@{second}:new"
    assert gate["promoted"] is None
    history = [
        (promotion["version"], promotion["by"], promotion["current"]) for promotion in project.json("aliases", "demo")
    ]
    assert history == [(second, "gate", True), (first, "hand", False)]

    project.json("prune", "--keep", 1, "--grace-hours", 0, "--yes")
    for kind in ("versions", "reports"):
        assert {path.name for path in project.store.glob(f"{kind}/demo/*")} == {first, second}
    assert project.json("show", "demo@live")["version"] == second


def test_an_alias_that_moved_during_the_run_is_not_overwritten(project, monkeypatch):
    first, rival = (version_of(project, answers(500, fixed=fixed), names=("new",)) for fixed in (0, 90))
    project.json("promote", first, "live")
    monkeypatch.setattr(runs, "gate_warnings", lambda *_: promote_version(open_store(None), rival, "live") and [])
    gate = publish(project, answers(500, fixed=5), LIVE, ("new",))[1]["gate"]
    assert gate["verdict"] == "pass"
    assert gate["promoted"] is None
    assert "moved during the run" in gate["reason"]
    assert project.json("show", "demo@live")["version"] in rival


def test_promotions_at_once_lose_no_record(project):
    versions = [version_of(project, answers(rows)) for rows in (2, 3, 4)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda version: promote_version(open_store(None), version, "live"), versions))
    history = [f"demo@{promotion['version']}" for promotion in project.json("aliases", "demo")]
    assert sorted(history) == sorted(versions)
    assert project.json("show", "demo@live")["version"] in history[0]
    max(project.store.glob("aliases/demo/live/*")).write_text("{")
    assert json.loads(project.cli("verify", "--json")[1])["damaged"][0]["path"].startswith("aliases/")


def test_promote_refuses(project):
    limited = version_of(project, answers(4), limit=2)
    for alias, message in [("live", "only run under --limit"), ("face", "start of a version"), ("../x", "lower-case")]:
        status, _, log = project.cli("promote", limited, alias)
        assert status == 2, log
        assert message in log
    assert project.json("promote", limited, "live", "--force")["version"] in limited
    assert (
        "Did you mean 'live'"
        in project.cli("check", columns(project, answers(4), LIVE | {"baseline": "demo@liev:new"}))[2]
    )


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ({"baseline": "old"}, "go together"),
        ({"max_uneven": 0.1}, "checks nothing"),
        (GATE | {"max_drop": "3%"}, "own units"),
        (GATE | {"max_drop": -0.03}, "greater than or equal to 0"),
        (GATE | {"max_drop": {"exat": 0.03}}, "Did you mean 'exact'"),
        (GATE | {"floors": {"bleu": 30}}, "no gated candidate has the metric 'bleu'"),
        (GATE | {"baseline": "odl"}, "Did you mean 'old'"),
        (GATE | {"baseline": "other@live:old"}, "no version of 'other'"),
        (GATE | {"baseline": "demo:old"}, "would pass on the next run"),
        (GATE | {"candidates": ["nwe"]}, "Did you mean 'new'"),
        (GATE | {"candidates": ["old"]}, "no candidate but the baseline"),
        (GATE | {"ignore": "quiz"}, "leaves nothing to compare"),
        ({"floors": {"exact": 0.5}, "ignore": "f1"}, "comparison with a `baseline`"),
        (GATE | {"promote": "Live!"}, "lower-case"),
    ],
)
def test_a_gate_that_cannot_work_is_refused(project, gate, message):
    status, _, log = project.cli("check", columns(project, answers(3), gate))
    assert status == 2, log
    assert message in log


@pytest.mark.parametrize(
    ("rows", "margin", "warning"),
    [(121, 0.03, "would need 122"), (122, 0.03, None), (122, 3, "own units"), (122, 0, "never an equal one")],
)
def test_check_warns_of_a_margin_that_decides_nothing(project, rows, margin, warning):
    spec = columns(project, answers(rows), GATE | {"max_drop": margin})
    if warning:
        assert warning in project.cli("check", spec)[1]
    else:
        assert "warnings" not in project.json("check", spec)
        assert project.cli("run", spec)[0] == 0


@pytest.mark.parametrize(("floor", "warning"), [(80, "own units"), (0.99, "would need 368")])
def test_check_warns_of_a_floor_that_nothing_can_pass(project, floor, warning):
    assert warning in project.cli("check", columns(project, answers(50), {"floors": {"exact": floor}}, ("new",)))[1]


def test_a_gate_with_no_keys_is_refused(project):
    assert "`gate` is empty" in project.cli("check", columns(project, answers(3), top={"gate": None}))[2]


def test_a_pass_hides_no_lost_samples(project):
    project.json("promote", version_of(project, answers(300), names=("new",)), "live")
    gate = publish(project, answers(300)[:200], LIVE, ("new",), limit=1000)[1]["gate"]
    assert "100 of 300 samples are missing" in gate["reason"]
    assert "is the baseline already" in publish(project, answers(300), LIVE, ("new",))[1]["gate"]["reason"]


@pytest.mark.parametrize(("rare", "verdict"), [(3, "inconclusive"), (150, "pass")])
def test_a_rare_label_is_too_little_evidence_for_macro_f1(project, rare, verdict):
    records = [record | dict.fromkeys(("a", "new"), "r" if n < rare else "c") for n, record in enumerate(answers(300))]
    gate = publish(project, records, {"floors": {"macro_f1": 0.98}}, ("new",), scorers=["macro_f1"])[1]["gate"]
    assert gate["verdict"] == verdict
    assert ("'r' has only 3" in gate["reason"]) == (rare == 3)
