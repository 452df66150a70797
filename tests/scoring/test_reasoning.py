"""Each family's delimiters: finding them, splitting by them, and scoring choices past them."""

import json

import pytest
from project import questions, rows_of
from scripted_api import ScriptedApi
from tiny import save_tokenizer
from tokenizers import Tokenizer

from prefect_evals.pipeline.chat import open_chat
from prefect_evals.scoring.reasoning import GEMMA, HARMONY, MISTRAL, THINK, Reasoning
from prefect_evals.spec import load_spec

TURNS = "{% for m in messages %}{{ m.content }}{% endfor %}"
ANALYSIS = "<|channel|>analysis<|message|>"
NEXT = "<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>"
# Special tokens, a template that mentions them as the family's does, and an output.
FAMILIES = {
    "gpt-oss": (
        ["<|channel|>", "<|message|>", "<|end|>", "<|start|>"],
        f"{{# {ANALYSIS} #}}{TURNS}<|start|>assistant",
        f"{ANALYSIS}no{NEXT}{FINAL}ok",
    ),
    "gemma-4": (
        ["<|channel>", "<channel|>", "<|think|>"],
        f"<|think|>{TURNS}{{{{ '<|channel>thought\\n' }}}}",
        "no\n<channel|>ok",
    ),
    "magistral": (["[THINK]", "[/THINK]"], f"{{# [THINK] [/THINK] #}}{TURNS}[/INST]", "[THINK]no[/THINK]ok"),
}


def family_model(project, family, **script):
    tokens, template, output = FAMILIES[family]
    folder = project.model(**{"replies": {"question": output}, "specials": tokens} | script)
    save_tokenizer(folder, chat_template=template)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(tokens)
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.mark.parametrize(
    ("delimiters", "output", "thought", "answer"),
    [
        (THINK, "<think>\na\n</think>\n\nb", "a", "b"),
        (THINK, "a</think>b", "a", "b"),
        (THINK, "<think>a", "a", None),
        (THINK, "b", None, "b"),
        (GEMMA, "<|channel>thought\n<channel|>b", None, "b"),
        (MISTRAL, "[THINK]a[/THINK]b[THINK]c", "a\n\nc", None),
        (HARMONY, f"{FINAL}b", None, "b"),
        (HARMONY, f"{ANALYSIS}a{NEXT}<|channel|>final <|constrain|>json<|message|>b<|end|>", "a", "b"),
        (HARMONY, f"{ANALYSIS}a{NEXT}<|channel|>commentary to=clock<|message|>c", "a\n\nc", None),
        (HARMONY, "<|channel|>analy", None, None),
        (HARMONY, "b", None, "b"),
    ],
)
def test_an_output_is_split(delimiters, output, thought, answer):
    reasoning = Reasoning(start=delimiters.start, end=delimiters.end)
    assert reasoning.thought_in(output, "") == thought
    assert reasoning.answer_in(output, "") == answer


@pytest.mark.parametrize(
    ("family", "before_a_choice"),
    [("gpt-oss", f"assistant{FINAL}"), ("gemma-4", "<|channel>thought\n<channel|>"), ("magistral", "[/INST]")],
)
def test_a_models_own_delimiters_are_found(project, family, before_a_choice):
    family_model(project, family)
    shared = {"data": "data.jsonl", "prompt": "{{ q }}", "target": "{{ a }}"}
    benchmarks = {"texts": shared | {"scorers": ["exact"]}, "choices": shared | {"choices": ["ok", "no"]}}
    _, output, log = project.cli("run", project.spec(questions(1), top={"benchmarks": benchmarks}), "--json")
    text, choice = rows_of(json.loads(output))
    assert text["output"] == FAMILIES[family][2]
    assert text["reasoning"] == "no"
    assert text["scores"]["exact"] == 1
    assert choice["prompt"].endswith(before_a_choice)
    assert "marks reasoning" not in log


def test_a_baseline_is_rescored_with_the_delimiters_that_its_model_had(project):
    family_model(project, "magistral")
    gate = {"baseline": f"demo@{project.run(questions(3))['version']}", "max_drop": 0.1}
    project.model()
    (comparison,) = project.run(scorers=[{"name": "exact", "ignore_case": True}], top={"gate": gate})["gate"][
        "comparisons"
    ]
    assert comparison["rescored"] is True
    assert comparison["baseline_value"] == 1


def test_delimiters_that_a_spec_names_win_with_a_warning(project):
    family_model(project, "magistral")
    spec = project.spec(questions(1), candidate={"reasoning": {"start": "<think>", "end": "</think>"}})
    assert "marks reasoning with [THINK], not <think>" in project.cli("check", spec)[2]


def test_unknown_delimiters_are_warned_of_and_no_choice_is_scored_inside_them(project):
    candidate = {"chat_template": f"{TURNS}<seed:think>"}
    assert (
        "marks reasoning with <seed:think>" in project.cli("check", project.spec(questions(1), candidate=candidate))[2]
    )
    keys = {"choices": ["ok", "no"], "scorers": ["acc"]}
    assert "ends in <seed:think>" in project.refusal(candidate=candidate, **keys)
    candidate["reasoning"] = {"start": "<seed:think>", "end": "</seed:think>"}
    forecast = project.json("check", project.spec(candidate=candidate, **keys))
    assert forecast["rows"][0]["prompt"].endswith("</seed:think>\n\n")


def test_a_schema_starts_past_the_reasoning_that_a_template_opens(project):
    with ScriptedApi() as api:
        engine = api.engine | {"api": "completions"}
        candidate = {"model": "bot", "tokenizer": "model", "engine": engine, "chat_template": f"{TURNS}<think>"}
        spec = project.spec(questions(1), candidate=candidate, generation={"json_schema": {"type": "object"}})
        assert project.json("check", spec)["rows"][0]["prompt"].endswith("</think>\n\n")


def test_reasoning_that_is_copied_from_the_output_changes_no_id(project, monkeypatch):
    project.model(replies={"question": "<think>no</think>ok"})
    summary = project.run(questions(1))
    assert rows_of(summary)[0]["reasoning"] == "no"
    monkeypatch.setattr(Reasoning, "thought_in", lambda *_: None)
    assert project.run()["version"] == summary["version"]


def test_a_chat_keeps_earlier_answers_without_their_reasoning(project):
    family_model(project, "gpt-oss")
    with open_chat(load_spec(project.spec(questions(1), prompt=None, target=None, scorers=None))) as chat:
        chat.ask("question", print)
    assert chat.history[-1]["content"] == "ok"
