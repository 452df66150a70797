"""The functions of `prefect_evals`, and how their results display."""

import json

import pytest
from deciding import answers, publish

import prefect_evals
from prefect_evals.notebook.display import displayed


def test_the_functions_give_what_the_commands_do(project):
    publish(project, answers(10, broken=2))
    wrong = prefect_evals.rows("demo:new", wrong=True, store=project.store)
    assert list(wrong.sample_id) == ["s0", "s1", "s8", "s9"]
    assert list(prefect_evals.rows("demo", id="s0")["scores.exact"]) == [1, 0]
    assert list(prefect_evals.rows("demo", search="nowhere").columns) == list(wrong.columns)
    assert prefect_evals.compare("demo:old", "demo:new") == project.json("compare", "demo:old", "demo:new")
    assert prefect_evals.versions("demo") == project.json("versions", "demo")
    assert (
        prefect_evals.report("demo", format="markdown") + "\n"
        == project.cli("report", "demo", "--format", "markdown")[1]
    )
    assert prefect_evals.report("demo", output=project.folder / "page.html") == str(project.folder / "page.html")
    with pytest.raises(prefect_evals.InputError, match="Did you mean 'demo'"):
        prefect_evals.rows("dmeo")


def test_results_display_as_tables_in_which_text_stays_text(project):
    top = {"candidates": {"old": {"column": "old"}, "<b>new": {"column": "new"}}}
    summary = publish(project, answers(10), {"baseline": "old", "max_drop": 0.5}, top=top)[1]
    assert json.loads(json.dumps(displayed(summary))) == summary
    for result in displayed(summary), prefect_evals.compare("demo:old", "demo:<b>new"), prefect_evals.versions("demo"):
        page = result._repr_html_()
        assert "<table>" in page
        assert "0.8000" in page
        assert "&lt;b&gt;new" in page
        assert "<b>" not in page
    assert prefect_evals.report("demo")._repr_html_().count("<") == 2, "the page is inside a frame"
