import json
import random
from pathlib import Path

import pytest
from project import questions, rows_of, write_jsonl
from tiny import save_tokenizer

ONE = [{"q": "Hi", "a": "ok"}]
SOLVED = [{"q": f"s{index}", "a": f"t{index}"} for index in range(9)]
NO_SYSTEM = "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}"
REJECTS_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}" + NO_SYSTEM


def shots(project, **keys):
    write_jsonl(project.folder / "solved.jsonl", SOLVED)
    return {"data": "solved.jsonl", "count": 2} | keys


@pytest.mark.parametrize(
    ("keys", "prompt", "tokens"),
    [
        pytest.param({"chat": False}, "Hi", 1 + 2, id="B1"),
        pytest.param({"chat": False, "prompt": "<s>{{ q }}"}, "<s>Hi", 1 + 2, id="B1-spelled-out"),
        pytest.param({}, "<s>[user]Hi[assistant]", 1 + 19, id="B2"),
    ],
)
def test_exactly_one_bos(project, keys, prompt, tokens):
    (row,) = project.rows(ONE, **keys)
    assert row["prompt"] == prompt
    assert row["prompt_tokens"] == tokens


def test_b3_a_candidates_own_tokenizer_with_no_bos(project):
    save_tokenizer(project.folder / "other", bos=False)
    (row,) = project.rows(ONE, candidate={"tokenizer": "other"})
    assert row["prompt"] == "[user]Hi[assistant]"
    assert row["prompt_tokens"] == 19


def test_a_model_with_no_template_is_prompted_plainly(project):
    save_tokenizer(project.folder / "model", chat_template=None)
    assert "no chat template" in project.refusal(ONE, chat=True)
    assert project.rows(ONE)[0]["prompt"] == "Hi"


def test_system_and_shots(project):
    keys = {"system": "Be {{ a }}.", "prompt": "Q: {{ q }}\nA:", "shots": shots(project)}
    assert project.rows(ONE, chat=False, **keys)[0]["prompt"] == "Be ok.\n\nQ: s0\nA: t0\n\nQ: s1\nA: t1\n\nQ: Hi\nA:"
    assert project.rows(ONE, **keys | {"prompt": "{{ q }}"})[0]["prompt"] == (
        "<s>[system]Be ok.[user]s0[assistant]t0[user]s1[assistant]t1[user]Hi[assistant]"
    )


def test_a_sample_is_never_its_own_shot(project):
    rows = project.rows(SOLVED[:2], chat=False, shots=shots(project, count=1))
    assert [row["prompt"] for row in rows] == ["s1 t1\n\ns0", "s0 t0\n\ns1"]


def test_random_shots_follow_the_sample_and_the_seed(project):
    def prompts(records, seed):
        rows = project.rows(records, chat=False, shots=shots(project, pick="random"), top={"seed": seed})
        return {row["sample_id"]: row["prompt"] for row in rows}

    first = prompts(questions(6), 0)
    assert len({prompt.split("question")[0] for prompt in first.values()}) > 1
    assert prompts(questions(6)[::-1], 0) == first != prompts(questions(6), 1)


def test_lm_eval_draws(project):
    write_jsonl(project.folder / "pool.jsonl", [{"q": index, "a": "-"} for index in range(7473)])
    rows = project.rows(questions(2), chat=False, shots={"data": "pool.jsonl", "count": 5, "pick": "lm-eval"})
    drawn = [row["prompt"].split(" -\n\n")[:5] for row in rows]
    assert drawn == [["6374", "3610", "957", "61", "742"], ["7462", "6610", "4769", "286", "5501"]]


def test_a_candidate_overrides_prompt_system_template_and_settings(project):
    project.model(replies={"": "abcdef.g"})
    base = {"model": "model", "engine": project.engine}
    other = base | {
        "prompt": "{{ q }}!",
        "system": "B",
        "chat_template": "{{ mood }}:{{ messages | map(attribute='content') | join('/') }}",
        "template_args": {"mood": "calm"},
        "generation": {"max_tokens": 99},
    }
    generation = {"max_tokens": 3, "stop": "."}
    rows = project.rows(ONE, system="A", generation=generation, top={"candidates": {"base": base, "other": other}})
    assert [(row["prompt"], row["output"]) for row in rows] == [
        ("<s>[system]A[user]Hi[assistant]", "abc"),
        ("calm:B/Hi!", "abcdef"),
    ]
    assert len(project.engine_pids) == 1


def test_records_that_hold_their_own_prompt(project):
    def chat(*turns):
        return [{"role": role, "content": content} for role, content in turns]

    cases = [
        ({"instruction": "{{ x }}"}, "[system]S[user]{{ x }}"),
        ({"instruction": "Add", "input": "1 2"}, "[system]S[user]Add\n\n1 2"),
        ({"prompt": "P", "system": "own"}, "[system]own[user]P"),
        ({"prompt": chat(("system", "own"), ("user", "U"))}, "[system]own[user]U"),
        (
            {"messages": chat(("human", "1"), ("bot", "2"), ("human", "3"), ("gpt", "4"))},
            "[system]S[user]1[assistant]2[user]3",
        ),
        ({"messages": [{"from": "human", "value": "V"}]}, "[system]S[user]V"),
        ({"messages": chat(("user", [{"type": "text", "text": "T"}]))}, "[system]S[user]T"),
    ]
    malformed = [{"messages": chat(("robot", "x"))}, {"messages": chat(("gpt", "x"))}, {"messages": "x"}, {"other": 1}]
    rows = project.rows([record for record, _ in cases] + malformed, prompt=None, target=None, scorers=None, system="S")
    assert [row["prompt"] for row in rows[: len(cases)]] == [f"<s>{prompt}[assistant]" for _, prompt in cases]
    assert [row["finish_reason"] for row in rows[len(cases) :]] == ["error"] * len(malformed)


def test_m1_the_date_is_fixed_recorded_and_overridable(project):
    template = {"chat_template": "{{ strftime_now('%Y') }}/{{ date_string }}/{{ messages[0].content }}"}
    summary = project.run(ONE, candidate=template)
    assert rows_of(summary)[0]["prompt"] == "2024/26 Jul 2024/Hi"
    manifest = json.loads(Path(summary["uri"], "manifest.json").read_text())
    assert manifest["resolved"]["candidates"]["tiny"]["date"] == "2024-07-26"
    assert project.rows(candidate=template | {"date": "2031-02-03"})[0]["prompt"] == "2031/03 Feb 2031/Hi"


@pytest.mark.parametrize("template", [NO_SYSTEM, REJECTS_SYSTEM], ids=["omits", "rejects"])
def test_m2_a_lost_system_prompt_is_refused_unless_folded(project, template):
    assert "`fold_system`" in project.refusal(ONE, system="Be brief.", candidate={"chat_template": template})
    (row,) = project.rows(system="Be brief.", candidate={"chat_template": template, "fold_system": True})
    assert row["prompt"] == "Be brief.\n\nHi"


def test_f1_a_prompt_that_does_not_fit(project):
    records = [{"q": "x" * (tokens - 18), "a": "ok"} for tokens in (19, 48, 49)]
    keys = {"candidate": {"context": 64}, "generation": {"max_tokens": 16}}
    rows = project.rows(records, **keys)
    assert [row["output"] for row in rows] == ["ok", "ok", None]
    assert "line 3: the prompt has 49 tokens, and with 16 new it exceeds the context of 64" in rows[2]["error"]
    rows = project.rows(truncate="left", **keys)
    assert [(row["prompt_tokens"], row["truncated"]) for row in rows] == [(19, False), (48, False), (48, True)]


def test_unset_max_tokens_is_512_or_what_the_context_leaves(project):
    project.model(replies={"": "x" * 600})
    assert project.rows(ONE, chat=False)[0]["output_tokens"] == 512
    assert project.rows(ONE, chat=False, candidate={"context": 64})[0]["output_tokens"] == 61


def test_d2_values_keep_their_spelling_in_prompt_target_and_output(project):
    (project.folder / "d.csv").write_text("q,a\n007,1.50\n")
    (row,) = project.rows(data="d.csv", chat=False)
    assert row["prompt"] == "007"
    assert row["target"] == "1.50"
    assert row["input"] == '{"q": "007", "a": "1.50"}'
    (project.folder / "d.jsonl").write_text('{"q": {"items": [1e5, "é<"]}, "a": 1.50, "is on": true}')
    (row,) = project.rows(data="d.jsonl", chat=False, prompt="{{ q.items | tojson }} {{ record['is on'] }}\n")
    assert row["prompt"] == '[1e5, "é<"] true\n'
    assert row["target"] == "1.50"


def test_one_bad_record_fails_alone(project):
    bad = [
        {"q": "x", "a": " "},
        {"q": "y", "a": None},
        {"q": "z", "a": {"b": "ok"}},
        {"a": "ok"},
        {"q": "x\ud83d", "a": "ok"},
    ]
    rows = project.rows(ONE + bad)
    assert [row["scores"]["exact"] for row in rows] == [1, 0, 0, 0, 0, 0]
    for row, cause in zip(rows[1:], ["blank", "null", "object", "no field 'q'", "surrogate"], strict=True):
        assert cause in row["error"]
    assert [json.loads(row["input"]) for row in rows[1:]] == bad


def test_sample_ids_survive_new_columns_and_another_order(project):
    records = questions(5) + questions(1)
    ids = [row["sample_id"] for row in project.rows(records)]
    changed = [record | {"note": "new", "a": "other"} for record in random.Random(0).sample(records, 6)]
    assert len(set(ids)) == 6
    assert {row["sample_id"] for row in project.rows(changed)} == set(ids)


def test_a_target_that_nearly_names_a_field_is_refused(project):
    records = [{"q": "hi", "Gold label": "ok"}]
    assert '{{ record["Gold label"] }}' in project.refusal(records, target="gold lable")
    assert project.rows(records, target="{{ 'gold lable' }}")[0]["target"] == "gold lable"


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"target": "yes"}, "`target` reads no field"),
        ({"prompt": "{{ q }} {a}"}, "For the field, write {{ a }}"),
        ({"prompt": r"{{ q }}\nAnswer:"}, "a backslash and an n"),
    ],
)
def test_a_suspicious_template_gets_one_warning(project, keys, warning):
    status, _, log = project.cli("check", project.spec([{"q": "hi", "a": "ok"}] * 2, **keys))
    assert status == 0
    assert log.count(warning) == 1
    assert project.cli("check", project.spec())[2] == ""
