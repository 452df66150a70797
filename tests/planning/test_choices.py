"""Benchmarks of log-likelihoods, the built-ins' keys and the bridge, on the stand-in engine."""

import math

import pytest
from project import rows_of, write_jsonl

from prefect_evals.spec import validate

QUIZ = [
    {"q": "Sky?", "options": ["red", "blue"], "gold": 1, "a": "blue"},
    {"q": "Grass?", "options": ["green", "no", "blue"], "gold": 0, "a": "green"},
]
CHOICES = {"choices": "options", "target": None, "target_index": "{{ gold }}", "scorers": None, "chat": False}
BARE = {"prompt": None, "target": None, "scorers": None}
TASK = """
task: {name}
dataset_path: json
dataset_kwargs: {{data_files: {{test: data.jsonl}}}}
test_split: test
output_type: multiple_choice
doc_to_text: "{{{{q}}}}"
doc_to_choice: options
doc_to_target: gold
metric_list: [{{metric: acc}}, {{metric: brier_score}}]
"""


def values(summary):
    return {entry["metric"]: entry["value"] for entry in summary["metrics"]}


def test_choices_by_position_by_text_and_from_a_table(project):
    project.model(likely=["blue"])
    first = project.run(QUIZ, **CHOICES)
    row = rows_of(first)[0]
    assert row["prompt"] == "Sky?"
    assert row["output"] == "blue"
    assert row["target"] == "blue"
    assert row["finish_reason"] == "scored"
    assert row["loglikelihoods"] == pytest.approx([-4, -0.5])
    assert values(first) == {"acc": 0.5, "acc_norm": 0.5}
    (project.folder / "quiz.csv").write_text('q,options,a\nSky?,"[""red"", ""blue""]",blue\n')
    table = project.run(
        **CHOICES | {"data": "quiz.csv", "target": "{{ a }}", "target_index": None, "scorers": "probability"}
    )
    assert values(table) == pytest.approx({"probability": 1 / (1 + math.exp(-3.5))})
    assert table["requests"]["reused"] == 1
    assert len(project.engine_pids) == 1


def test_a_wrong_row_fails_alone(project):
    faults = [{"gold": 2}, {"gold": -1}, {"options": ["red", " "]}, {"options": "red, blue"}, {"q": "x" * 3000}]
    rows = project.rows([QUIZ[0], *(QUIZ[0] | fault for fault in faults)], **CHOICES)
    causes = ["from 0 to 1", "from 0 to 1", "a choice is blank", "which is no list", "`truncate: left`"]
    assert [cause in row["error"] for cause, row in zip(causes, rows[1:], strict=True)] == [True] * 5
    assert rows[0]["error"] is None


def test_a_perplexity_with_a_failed_row_has_no_value(project):
    keys = BARE | {"document": "{{ text }}", "candidate": {"context": 8}}
    whole = project.run([{"text": "one two three four"}], **keys)
    # The stand-in's tokenizer adds a BOS, which lm-eval scores too.
    expected = {"word_perplexity": math.exp(19 / 4), "byte_perplexity": math.exp(19 / 18)}
    assert values(whole) == pytest.approx(expected | {"bits_per_byte": 19 / 18 / math.log(2)})
    assert rows_of(whole)[0]["loglikelihoods"] == [-8, -8, -3]
    assert set(values(project.run([{"text": "one two"}, {"text": " "}], **keys)).values()) == {None}
    assert "no value is given" in project.cli("show", f"demo@{project.json('versions', 'demo')[0]['version']}")[1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (CHOICES | {"generation": {"max_tokens": 5}}, "`generation` has no use beside `choices`"),
        (CHOICES | {"choices": "option"}, "Did you mean 'options'?"),
        (CHOICES | {"target": "{{ a }}"}, "both name the right choice"),
        (CHOICES | {"target": "{{ gold }}", "target_index": None}, "use `target_index`"),
        (CHOICES | {"scorers": ["exact"]}, "is for generated text"),
        (CHOICES | {"top": {"candidates": {"old": {"column": "a"}}}}, "a `column` has no log-likelihoods"),
        (BARE | {"use": "gsm8"}, "Did you mean 'gsm8k'?"),
        (BARE | {"use": "lm-eval:gone.yaml"}, "there is no file"),
        ({"use": "lm-eval:gsm8k"}, "lm-eval's task decides `prompt`"),
        (BARE | {"use": "lm-eval:gsm8k"}, "takes its shots from another split"),
        (BARE | {"use": "lm-eval:humaneval"}, "runs the code that a model writes"),
    ],
)
def test_refused(project, keys, message):
    assert message in project.refusal(QUIZ, **keys)


def test_a_users_keys_are_laid_over_a_built_ins_and_survive_a_round_trip():
    keys = {"use": "gsm8k", "shots": 2, "generation": {"max_tokens": 9}, "data": {"revision": "v1"}, "truncate": None}
    spec = validate({"name": "it", "candidates": {"it": {"column": "a"}}, "benchmarks": {"it": keys}})
    found = spec.benchmarks["it"]
    assert found.shots.count == 2
    assert found.shots.pick == "lm-eval"
    assert found.version == "1"
    assert found.truncate is None
    assert found.generation.max_tokens == 9
    assert found.generation.stop[0] == "Question:"
    assert found.data.hub == "openai/gsm8k"
    assert found.data.revision == "v1"
    assert validate(spec.model_dump()) == spec


def test_a_teams_own_lm_eval_task_by_file_or_by_name(project):
    project.model(likely=["blue"])
    write_jsonl(project.folder / "data.jsonl", [QUIZ[0], QUIZ[0] | {"q": "Rose?", "gold": 0}])
    (tasks := project.folder / "tasks").mkdir()
    (tasks / "quiz.yaml").write_text(TASK.format(name="colours"))
    by_file = project.run(**BARE, data=None, use="lm-eval:tasks/quiz.yaml")
    wrong = 1 / (1 + math.exp(3.5))
    assert values(by_file) == pytest.approx({"acc": 0.5, "brier_score": wrong**2 + (1 - wrong) ** 2})
    assert [entry["higher_is_better"] for entry in by_file["metrics"]] == [True, False]
    by_name = project.run(**BARE, data=None, use="lm-eval:colours", include_path="tasks")
    assert by_name["version"] == by_file["version"]
    assert by_name["requests"]["reused"] == 2
    (tasks / "more.yaml").write_text(TASK.format(name="shades"))
    (tasks / "all.yaml").write_text("group: both\ntask: [colours, shades]\n")
    group = project.run(**BARE, data=None, use="lm-eval:both", include_path="tasks")
    assert {(entry["group"], entry["n"]) for entry in group["groups"]} == {("colours", 2), ("shades", 2)}


def test_a_list_in_a_tables_cell_is_never_read_as_characters(project):
    def check(cell, **keys):
        (project.folder / "rows.csv").write_text(f'question,subject,choices,answer\nWhich?,art,"{cell}",1\n')
        return project.cli("check", project.spec(top={"benchmarks": {"it": {"data": "rows.csv"} | keys}}))

    listed = '[""red"", ""blue"", ""green"", ""grey""]'
    assert "Which?\nA. red\nB. blue\nC. green\nD. grey\nAnswer:" in check(listed, use="mmlu")[1]
    assert "is not JSON" in check("['red' 'blue' 'green' 'grey']", use="mmlu")[2]
    assert "(field | fromjson)[0]" in check(listed, prompt="{{ choices[0] }}")[2]


@pytest.mark.parametrize(
    ("reasoning", "prompt"), [(True, "Sky?<think>\n\n</think>\n\n"), (False, "Sky?<think>\n")], ids=["on", "off"]
)
def test_choices_are_not_scored_inside_a_reasoning_that_the_template_opens(project, reasoning, prompt):
    candidate = {"chat_template": "{{ messages[-1].content }}{{ '<think>\\n' }}", "reasoning": reasoning}
    row = project.rows(QUIZ, candidate=candidate, **CHOICES | {"chat": True})[0]
    assert row["prompt"] == prompt
