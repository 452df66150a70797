"""Cost and latency: in the summary, in a forecast, and in the gate."""

from pathlib import Path

import pytest
from project import questions, rows_of

from prefect_evals.dataset.prompts.renderer import DEFAULT_MAX_TOKENS
from prefect_evals.results.costs import _Generated, _with_speeds
from prefect_evals.results.text.terminal import summary_as_text

PRICE = {"price": {"input": 1e6, "output": 3e6}}


def verdicts_of(summary):
    return {(check["candidate"], check["metric"]): check["verdict"] for check in summary["gate"]["floors"]}


def test_cost_is_forecast_counted_and_bounded(project):
    keys = {"candidate": PRICE, "generation": {"max_tokens": 8}}
    project.run(questions(3), limit=1, **keys)
    (forecast,) = project.json("check", "spec.yaml")["cost"]
    summary = project.run(**keys)
    rows = rows_of(summary)
    costs = [row["prompt_tokens"] + 3 * row["output_tokens"] for row in rows]
    assert forecast["cost"] == sum(row["prompt_tokens"] + 3 * 8 for row in rows[1:])
    (own,) = summary["cost"]
    assert (own["cost"], own["spent"], own["saved"]) == (sum(costs), sum(costs[1:]), costs[0])
    assert own["p95_seconds"] == max(row["seconds"] for row in rows)

    cheaper = {"price": {"input": 0, "output": 1e6}}
    bounds = {"max_cost": own["output_tokens"], "max_seconds": 0}
    gated = project.run(**keys | {"candidate": cheaper}, top={"gate": bounds})
    assert gated["version"] == summary["version"]
    assert verdicts_of(gated) == {("tiny", "cost"): "pass", ("tiny", "p95_seconds"): "fail"}
    assert gated["gate"]["verdict"] == "fail"
    assert "spent now" in summary_as_text(gated)
    assert "spent now" in Path(gated["report"]).read_text()


def test_a_judges_forecast_allows_for_the_default_max_tokens(project):
    keys = {"scorers": [{"name": "judge", "candidate": "tiny", "rubric": "Right?"}]}
    (forecast,) = project.json("check", project.spec(questions(1), **keys))["judge_calls"]
    assert forecast["output_tokens"] == DEFAULT_MAX_TOKENS
    assert forecast["prompt_tokens"] > DEFAULT_MAX_TOKENS


def test_a_judge_that_cannot_be_evaluated_shows_the_way_out(project):
    candidates = {"old": {"column": "a"}, "referee": {"model": "model", "engine": project.engine}}
    judge = {"name": "judge", "candidate": "referee", "rubric": "Right?"}
    spec = project.spec(questions(1), prompt=None, scorers=[judge], top={"candidates": candidates})
    assert "`candidates: [old]`" in project.cli("check", spec)[2]


def test_an_unknown_price_or_time_never_passes(project):
    candidates = {"tiny": {"model": "model", "engine": project.engine}, "old": {"column": "a"}}
    summary = project.run(questions(1), top={"candidates": candidates, "gate": {"max_cost": 1e9, "max_seconds": 1e9}})
    assert verdicts_of(summary) == {
        ("tiny", "cost"): "inconclusive",
        ("tiny", "p95_seconds"): "pass",
        ("old", "cost"): "inconclusive",
        ("old", "p95_seconds"): "inconclusive",
    }


def test_candidates_that_share_a_lane_have_their_own_speeds():
    lane = {"candidates": ["quick", "slow"], "tokens_per_second": 20.0}
    speeds = _with_speeds(lane, {"quick": _Generated(100, 8), "slow": _Generated(100, 32)})["speeds"]
    assert speeds == pytest.approx({"quick": 100 / 2, "slow": 100 / 8})
