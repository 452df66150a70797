"""The examples that the README and the manual show."""

import io
import json
import re
import shlex
import shutil
from pathlib import Path

import datasets
import pandas
import pytest
from ruamel.yaml import YAML

from prefect_evals.cli import app
from prefect_evals.spec import Spec, load_spec
from prefect_evals.tasks.temporary_server import on_a_server

pytestmark = pytest.mark.charts

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_COMMAND = re.compile(r"(?:^|&& \.venv/bin/)prefect-evals (.*)", re.MULTILINE)
_MODEL, _QUIZ = {"model": "org/model"}, {"data": "quiz.jsonl"}


def blocks(language, pages=PAGES):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [block for page in pages for block in pattern.findall(page.read_text(encoding="utf-8"))]


def commands(pages=PAGES):
    lines = (line for block in blocks("sh", pages) for line in _COMMAND.findall(block.replace("\\\n", "")))
    return [shlex.split(line.partition(" > ")[0], comments=True) for line in lines]


def test_each_piece_of_yaml_is_a_valid_part_of_a_spec(project):
    assert len(blocks("yaml")) > 9
    for shown in map(YAML(typ="safe").load, blocks("yaml")):
        if "engine" in shown:
            shown = {"candidates": {"it": _MODEL | shown}}
        elif not shown.keys() <= Spec.model_fields.keys():
            shown = {"benchmarks": shown}
        assert load_spec({"name": "docs", "candidates": {"it": _MODEL}, "benchmarks": {"it": _QUIZ}} | shown)


def test_each_command_has_flags_that_exist():
    assert len(commands()) > 20
    for command in commands():
        app.parse_args(command, exit_on_error=False)


def test_each_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / (path or page.name)
            assert target.exists(), (page.name, path)
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if heading else [""]
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert heading in slugs, (page.name, path, heading)


@pytest.mark.docs
def test_the_commands_and_the_python_run_on_a_real_model(project, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello\n"))
    first, *others = commands()
    status, scores, log = project.cli(*first)
    assert status == 0, log
    assert blocks("text", PAGES[:1])[0] in scores
    # `deploy` needs workers, so the pools' suite runs it.
    for command in (command for command in others if command[0] != "deploy"):
        status, _, log = project.cli(*command)
        assert status == 0, (command, log)
    again = project.json(*first)
    assert (again["requests"], again["new_version"]) == ({"generated": 0, "reused": 24, "failed": 0}, False)
    assert len(datasets.load_dataset(again["uri"], split="train")) == 48
    with on_a_server():
        for code in blocks("python"):
            exec(code, {"datasets": datasets, "pandas": pandas, "uri": again["uri"]})
    assert all(json.loads(block) for block in blocks("json"))
