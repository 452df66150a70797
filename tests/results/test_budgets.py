"""A gate that bounds only cost or latency, which needs no scores."""

import pytest
from project import questions

from prefect_evals.errors import InputError


@pytest.mark.parametrize(("seconds", "verdict"), [(1e9, "pass"), (0, "fail")])
def test_latency_is_gated_on_a_benchmark_with_no_scorers(project, seconds, verdict):
    summary = project.run(questions(2), scorers=[], top={"gate": {"max_seconds": seconds}})
    assert summary["metrics"] == []
    assert [check["metric"] for check in summary["gate"]["floors"]] == ["p95_seconds"]
    assert summary["gate"]["verdict"] == verdict


def test_a_margin_beside_a_budget_still_needs_scores(project):
    candidates = {"tiny": {"model": "model", "engine": project.engine}, "old": {"column": "a"}}
    gate = {"baseline": "old", "max_drop": 0.1, "max_seconds": 1e9}
    with pytest.raises(InputError, match="has a score"):
        project.run(questions(2), scorers=[], top={"candidates": candidates, "gate": gate})


def test_a_budget_on_a_judge_that_is_not_evaluated_is_refused(project):
    candidates = {"old": {"column": "a"}, "referee": {"model": "model", "engine": project.engine}}
    keys = {"candidates": ["old"], "scorers": [{"name": "judge", "candidate": "referee", "rubric": "Right?"}]}
    gate = {"candidates": ["referee"], "max_seconds": 1e9}
    with pytest.raises(InputError, match="has a score"):
        project.run(questions(2), **keys, top={"candidates": candidates, "gate": gate})
