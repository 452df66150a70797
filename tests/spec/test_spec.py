"""A wrong spec gets status 2 and a message that names the place and the way out."""

import json

import pytest
from project import questions, rows_of, summary_of, write_jsonl

from prefect_evals import InputError, Spec


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"promt": "x"}, "benchmarks.quiz.promt: unknown key. Did you mean 'prompt'?"),
        ({"top": {"gates": {"baseline": "tiny"}}}, "gates: unknown key"),
        ({"candidate": {"pools": "x"}}, "candidates.tiny.pools: unknown key"),
        ({"generation": {"max_token": 1}}, "Did you mean 'max_tokens'?"),
        ({"generation": {"max_tokens": 0}}, "generation.max_tokens: Input should be greater than or equal to 1"),
        ({"generation": {"max_tokens": 2048}}, "leaves no prompt in a context of 2048"),
        ({"generation": {"stop": [""]}}, "generation.stop.0"),
        ({"generation": {"stop": [1.50]}}, "Put it in quotes"),
        ({"generation": {"top_p": 0.9}}, "Set `temperature` too"),
        ({"scorers": ["exakt"]}, "unknown scorer 'exakt'. Did you mean 'exact'?"),
        ({"scorers": ["exact", "exact"]}, "Rename one with `metric`"),
        ({"scorers": ["regex"]}, "scorers.0.pattern: this key is required"),
        ({"scorers": [{"name": "regex", "pattern": "("}]}, "not a valid regular expression"),
        ({"scorers": ["number"]}, "the target 'ok' holds no readable number"),
        ({"target": None}, "`scorers` need the expected answer"),
        pytest.param({"target": "{{ aa }}"}, "`target`: the record has no field 'aa'. Did you mean 'a'?", id="X3"),
        ({"target": "a"}, "Write {{ a }}"),
        ({"prompt": "Say {q}"}, "Write {{ q }}"),
        ({"prompt": "{{ qq }}"}, "data.jsonl, line 1: `prompt`: the record has no field 'qq'. Did you mean 'q'?"),
        ({"prompt": "{% if missing %}x{% endif %}"}, "no field 'missing'"),
        ({"prompt": "{{ q "}, "prompt: not a valid template"),
        ({"prompt": "{{ q.__class__.__mro__ }}"}, "unsafe"),
        ({"prompt": None}, "no text in `instruction`, `messages` or `prompt`"),
        ({"data": "gone.jsonl"}, "Found no data at"),
        ({"data": {"hubb": "x"}}, "Did you mean 'hub'?"),
        ({"data": ["a.jsonl"]}, "data: expected a path"),
        ({"id": "a"}, "line 2: the id 'ok' is also at data.jsonl, line 1"),
        ({"id": "qq"}, "`id`: there is no field 'qq'"),
        ({"shots": {"data": "data.jsonl", "count": 3}}, "has only 2 records"),
        ({"candidates": ["tiney"]}, "Did you mean 'tiny'?"),
        ({"candidate": {"column": "a"}}, "give either `model`"),
        ({"top": {"candidates": {"old": {"column": "a", "system": "x"}}}}, "so remove system"),
        ({"top": {"candidates": {"old": {"column": "aa"}}}}, "no field 'aa'"),
        ({"candidate": {"model": "./gone"}}, "there is no folder at"),
        ({"candidate": {"model": "."}}, "lacks config.json or weights"),
        ({"candidate": {"revision": "main"}}, "`revision` applies to a Hub id"),
        ({"candidate": {"context": 4096}}, "the model has 2048 positions"),
        ({"candidate": {"engine": "mlx"}}, "unknown engine 'mlx'"),
        ({"candidate": {"engine": {"name": "openvino", "dtype": "float32"}}}, "engine.dtype: unknown key"),
        ({"candidate": {"engine": {"name": "openvino", "python": "/no/python"}}}, "Check `engine.python`"),
        ({"candidate": {"engine": {"name": "transformers", "device": "cuda:99"}}}, "there is no device cuda:99"),
        ({"candidate": {"template_args": {"thinking": False}}}, "does not read 'thinking'"),
        ({"candidate": {"chat_template": "{% if"}}, "Correct `chat_template`"),
        ({"top": {"store": "data.jsonl/store"}}, "not a writable folder"),
        ({"chat": False, "candidate": {"template_args": {"x": 1}}}, "so remove template_args"),
        ({"top": {"name": "a@b"}}, "cannot hold '@'"),
    ],
)
def test_refused(project, keys, message):
    assert message in project.refusal(questions(3), **keys)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\ncandidates:\n  x: {colum: a}\n", "s.yaml, line 3: candidates.x.colum: unknown key"),
        ("name: a\nname: b\n", "s.yaml, line 2: not valid YAML: found duplicate key"),
        ("name: a\nbenchmarks:\n  b:\n    prompt: {{ q }}\n", "Put text in quotes"),
        ("name: a\n\tseed: 1\n", "s.yaml, line 2: not valid YAML"),
        ("", "expected `key: value` pairs"),
    ],
)
def test_an_error_in_the_file_is_given_its_line(project, text, message):
    (project.folder / "s.yaml").write_text(text)
    status, _, log = project.cli("run", "s.yaml")
    assert status == 2
    assert message in log


@pytest.mark.parametrize(
    "arguments", [["run", "gone.yaml"], ["run"], ["run", "spec.yaml", "--limit", "0"], ["run", "spec.yaml", "--nope"]]
)
def test_a_wrong_call(project, arguments):
    project.spec(questions(1))
    status, output, log = project.cli(*arguments)
    assert status == 2
    assert output == ""
    assert "Error" in log


def test_paths_start_at_the_specs_folder(project, monkeypatch, tmp_path_factory):
    spec = project.spec(questions(2), top={"store": "kept"})
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    assert summary_of(spec)["uri"].startswith(str(project.folder / "kept"))


def test_a_path_a_url_a_dict_and_an_object_give_one_version(project, web_root):
    folder, url = web_root
    path = project.spec(questions(2), top={"candidates": {"old": {"column": "a"}}})
    content = json.loads(path.read_text())
    write_jsonl(folder / "data.jsonl", questions(2))
    (folder / "spec.yaml").write_text(path.read_text())
    summaries = [summary_of(spec) for spec in (path, str(path), f"{url}/spec.yaml", content, Spec(**content))]
    assert len({summary["version"] for summary in summaries}) == 1
    assert [row["output"] for row in rows_of(summaries[0])] == ["ok", "ok"]


def test_python_callers_get_input_errors(project):
    with pytest.raises(InputError, match="Did you mean 'name'"):
        summary_of({"nme": "x"})


def test_a_backspace_in_a_pattern_is_refused(project):
    assert "single quotes" in project.refusal(questions(1), scorers=[{"name": "regex", "pattern": "\bok\b"}])


@pytest.mark.parametrize(("text", "cause"), [("name:\xa0a\nseed: 1", "a no-break space"), ("a:\n\tb: 1", "a tab")])
def test_a_space_that_yaml_does_not_take_is_named(project, text, cause):
    (project.folder / "spec.yaml").write_text(text, encoding="utf-8")
    assert f"has {cause} where YAML needs plain spaces" in project.cli("check", "spec.yaml")[2]
