"""The README and the manual: their examples run, and print what the pages show.

The pages run in order, in one folder and one store, so that later ones reuse the outputs of earlier ones. What a
fenced block does depends on its first line:

    sh                    its `prefect-evals`, `cp` and `head` commands run; `# exit status N` expects that status
    python                runs
    text, json            if it directly follows one of those, it must be what that printed; `...` skips lines
    ANY title="FILE"      is saved as that file
    yaml edit="FILE"      replaces those top-level keys in that file
    ANY from="FILE"       must be an excerpt of that file in the repository
"""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import datasets
import pandas
import pytest
from ruamel.yaml import YAML
from scripted_api import ScriptedApi

from prefect_evals.cli import app
from prefect_evals.spec import Spec, load_spec
from prefect_evals.tasks.temporary_server import on_a_server

ROOT = Path(__file__).parent.parent
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = list(dict.fromkeys([TUTORIAL, ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]))
MAX_WORDS = 31_000

# Their figures can differ between CPUs, so only the words around them are compared.
_PAGES_WITH_LOOSE_FIGURES = {"check-a-judge.md", "quantised-build.md", "pick-a-checkpoint.md"}
_HOSTED_URL = "https://api.example.com/v1"
_BLOCK = re.compile(r'^```(\w*)(?: (title|edit|from)="([^"]+)")?\n(.*?)^```\n', re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"(?:^|&& \.venv/bin/)((?:prefect-evals|cp|head) .*)", re.MULTILINE)
_IDS_AND_TIMES = re.compile(r"\b[0-9a-f]{12}\b|\b[\d.]+ s\b")
_FIGURES = re.compile(r"[-+]?\d[\d.]*|(?<= )-(?!\S)")
_SOURCE_PATH = re.compile(r"(?<![\w/.:$-])(?:[\w.-]+/)+(?:[\w.-]+\.(?:py|txt|toml|json|yaml))?(?![\w/.*-])")


class Block(NamedTuple):
    language: str
    role: str | None
    file: str | None
    text: str
    follows_a_block: bool


class Command(NamedTuple):
    program: str
    arguments: list[str]
    status: int


def read(path):
    return path.read_text(encoding="utf-8")


def blocks_of(page):
    text = read(page)
    return [Block(*found.groups(), text.endswith("```\n\n", 0, found.start())) for found in _BLOCK.finditer(text)]


def all_blocks(language):
    return [block for page in PAGES for block in blocks_of(page) if block.language == language]


def commands_of(block):
    for line in _COMMAND.findall(block.text.replace("\\\n", "")):
        program, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
        status = re.search(r"# exit status (\d+)", line)
        yield Command(program, arguments, int(status[1]) if status else 0)


def shows(shown, printed, ignored=_IDS_AND_TIMES):
    """Whether `shown` is the printed text, apart from `...`, the widths of columns and whatever `ignored` matches."""

    def lines(text):
        return [" ".join(ignored.sub("#", line).split()) for line in text.strip().splitlines()]

    pattern = "".join(r"(?:.*\n)*" if line == "..." else re.escape(f"{line}\n") for line in lines(shown))
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in lines(printed))))


def is_excerpt(shown, whole):
    """Of JSON: keys and the ends of lists may be left out, and numbers rounded to four places."""
    if isinstance(shown, dict):
        return all(key in whole and is_excerpt(value, whole[key]) for key, value in shown.items())
    if isinstance(shown, list):
        return len(shown) <= len(whole) and all(map(is_excerpt, shown, whole))
    return shown == (round(whole, 4) if isinstance(whole, float) else whole)


class Reader:
    """Does what a page says, in the project's folder."""

    def __init__(self, project, capsys, replacements):
        self._project = project
        self._capsys = capsys
        self._replacements = replacements

    def wrong_outputs(self, page):
        ignored = _IDS_AND_TIMES
        if page.name in _PAGES_WITH_LOOSE_FIGURES:
            ignored = re.compile(f"{_IDS_AND_TIMES.pattern}|{_FIGURES.pattern}")
        printed = ""
        for block in blocks_of(page):
            if block.language in ("text", "json") and block.follows_a_block:
                if block.language == "json":
                    is_right = is_excerpt(json.loads(block.text), json.loads(printed))
                else:
                    is_right = shows(block.text, printed, ignored)
                if not is_right:
                    yield f"{page.name} shows:\n{block.text}\nbut it printed:\n{printed}"
            else:
                printed = self._follow(block)

    def _follow(self, block):
        if block.role == "title":
            self._save(block)
        elif block.role == "edit":
            yaml = YAML(typ="safe")
            yaml.sort_base_mapping_type_on_output = False
            yaml.dump(yaml.load(Path(block.file)) | yaml.load(block.text), Path(block.file))
        elif block.language == "sh":
            return "".join(map(self._run, commands_of(block)))
        elif block.language == "python" and not block.role:
            self._capsys.readouterr()
            exec(block.text, {"__name__": "__main__"})
            return self._capsys.readouterr().out
        return ""

    def _save(self, block):
        text = block.text
        for shown, used in self._replacements.items():
            text = text.replace(shown, used)
        assert "https://" not in text, "an example must not reach out to another host"
        Path(block.file).write_text(text)

    def _run(self, command):
        if command.program != "prefect-evals":
            return subprocess.check_output([command.program, *command.arguments], text=True)
        # It needs workers, so the pools' suite runs it.
        if command.arguments[0] == "deploy":
            return ""
        status, output, log = self._project.cli(*command.arguments)
        assert status == command.status, (command, output, log)
        return output


def test_the_manual_keeps_to_its_length():
    assert sum(len(read(page).split()) for page in PAGES) <= MAX_WORDS


def test_each_piece_of_yaml_is_a_valid_part_of_a_spec(project):
    for block in all_blocks("python"):
        if block.role == "title":
            Path(block.file).write_text(block.text)
    model = {"model": "org/model"}
    rest = {
        "name": "docs",
        "candidates": {"smol": model, "rules": {"column": "rule_label"}},
        "benchmarks": {"quiz": {"data": "quiz.jsonl"}},
    }
    assert len(all_blocks("yaml")) > 15
    for block in all_blocks("yaml"):
        shown = YAML(typ="safe").load(block.text)
        if "engine" in shown:
            shown = {"candidates": {"smol": model | shown}}
        elif not shown.keys() <= Spec.model_fields.keys():
            shown = {"benchmarks": shown}
        assert load_spec(rest | shown)


def test_each_piece_of_json_is_valid():
    assert all(json.loads(block.text) for block in all_blocks("json"))


def test_each_command_has_flags_that_exist():
    commands = [command for block in all_blocks("sh") for command in commands_of(block)]
    assert len(commands) > 20
    for command in commands:
        if command.program == "prefect-evals":
            app.parse_args(command.arguments, exit_on_error=False)


def test_each_excerpt_is_in_its_file():
    excerpts = [block for page in PAGES for block in blocks_of(page) if block.role == "from"]
    assert excerpts
    for block in excerpts:
        # The formatter unindents an excerpt.
        assert " ".join(block.text.split()) in " ".join(read(ROOT / block.file).split())


def test_each_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
            target = page.parent / (path or page.name)
            assert target.exists(), (page.name, path)
            titles = re.findall(r"^#+ (.*)", read(target), re.MULTILINE) if heading else [""]
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert heading in slugs, (page.name, path, heading)


def test_the_readme_links_to_every_page():
    linked = {ROOT / path for path in re.findall(r"\]\(([^)#]*)", read(ROOT / "README.md"))}
    assert set(PAGES) - linked == {ROOT / "README.md"}


def test_each_source_path_exists():
    """A path that starts in one of our folders is ours. It may leave out `prefect_evals/`."""
    roots = [ROOT, ROOT / "prefect_evals"]
    folders = {folder.name for root in roots for folder in root.iterdir() if folder.is_dir()} - {".venv"}
    users_files = {"tasks/mine.yaml"}
    paths = {path for page in PAGES for path in _SOURCE_PATH.findall(read(page))} - users_files
    ours = {path for path in paths if path.partition("/")[0] in folders}
    assert "engines/worker/stop_strings.py" in ours
    assert [path for path in ours if not any((root / path).exists() for root in roots)] == []


@pytest.mark.parametrize(
    ("shown", "is_right"),
    [
        ("smol 0.5\nx@ba9876543210, in 2.0 s", True),
        ("...\nx@ba9876543210, in 2.0 s\n...", True),
        ("smol 0.6\n...", False),
        ("smol 0.5", False),
    ],
)
def test_a_shown_output_may_differ_only_in_ids_times_and_skipped_lines(shown, is_right):
    assert shows(shown, "smol    0.5\nx@0123456789ab, in 31.4 s\n") == is_right


@pytest.mark.docs
def test_the_pages_run_on_a_real_model_and_print_what_they_show(project, capsys, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    with ScriptedApi() as api:
        api.models = ["support-bot"]
        # A second export of the model would take longer than any page. The engines' tests cover quantised ones.
        reader = Reader(project, capsys, {_HOSTED_URL: api.engine["url"], "weights: int8": "weights: fp32"})
        # Commands use Prefect whenever a server is up, so the pages whose Python needs one come last.
        need_prefect = [page for page in PAGES if re.search(r"^from prefect_evals\.(flows|blocks)", read(page), re.M)]
        wrong = [output for page in PAGES if page not in need_prefect for output in reader.wrong_outputs(page)]
        with on_a_server():
            wrong += [output for page in need_prefect for output in reader.wrong_outputs(page)]
    assert not wrong, "\n\n".join(wrong)

    again = project.json("run", "examples/tickets.yaml")
    assert again["requests"] == {"generated": 0, "reused": 24, "failed": 0}
    assert not again["new_version"]
    assert len(datasets.load_dataset(again["uri"], split="train")) == 48
    assert len(pandas.read_parquet(f"{again['uri']}/rows")) == 48
