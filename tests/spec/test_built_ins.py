"""The built-ins for code, conversations, reasoning and long context."""

import json
import re

import pytest
from project import CONFIG, SMOL, Project, read_jsonl, rows_of, write_jsonl
from prompt_parity import Asked, our_prompts, their_config, their_prompts
from standard_data import SHARED

from prefect_evals.dataset.sources import read_records
from prefect_evals.spec import Benchmark, NeedleData
from prefect_evals.spec.builtin import built_in_names

HUMANEVAL = [
    {
        "task_id": f"Own/{n}",
        "prompt": f'\n\ndef add_{n}(x):\n    """Add {n} to {{x}}, é.\n    """\n',
        "entry_point": f"add_{n}",
        "test": f"def check(candidate):\n    assert candidate(1) == {n + 1}\n",
        "solution": f"    return x + {n}\n",
    }
    for n in range(2)
]
MBPP = [
    {
        "task_id": 11 + n,
        "text": f"Write a function to add {n}.",
        "test_setup_code": "one = 1\r\n",
        "test_list": [f"assert add({x}) == {x} + {n}" for x in ("one", 2, 3)],
        "solution": f"def add(x):\r\n\treturn x + {n}",
    }
    for n in range(2)
]
MMLU_PRO = [
    {
        "question": f"What is {n} plus 1? ",
        "options": [f" {number} " for number in range(3 + n)],
        "answer": "BC"[n % 2],
        "cot_content": f"A: Let's think step by step. Count on from {n}. The answer is ({'BC'[n % 2]}).",
        "category": ["math", "computer science"][n // 4],
        "solution": f"Not (A). The answer is ({'BC'[n % 2]}).",
    }
    for n in range(8)
]
MATH = [
    {"problem": f"Halve ${n}$.", "answer": rf"\frac{{{n}}}{{2}}", "solution": rf"$\boxed{{{n / 2}}}$"} for n in (1, 3)
]
AIME = [{"problem": f"Find ${n}^2$.", "answer": n * n, "solution": rf"It is $\boxed{{{n * n:03}}}$."} for n in (5, 7)]
GSM8K = [
    {"question": f"Add {n} to 1,000.", "answer": f"Add.\n#### 1,00{n}", "solution": f"**100{n}**"} for n in range(7)
]
GPQA = [
    {"Question": f"Which is a gas{'?' * n}", "Correct Answer": f" Neon  {n}\n", "solution": f"So ({'CDAB'[n]})"}
    | {f"Incorrect Answer {number}": f"Iron [title]{number} " for number in (1, 2, 3)}
    for n in range(4)
]
TURNS = ["Write a poem.", "Shorter."]
ROWS = {
    "humaneval": HUMANEVAL,
    "mbpp": MBPP,
    "humaneval_instruct": [row | {"solution": row["solution"] + "```\nThat is all."} for row in HUMANEVAL],
    "mbpp_instruct": [row | {"solution": row["solution"] + "\n```\nThat is all."} for row in MBPP],
    "mmlu_pro": MMLU_PRO[::2],
    "math500": MATH,
    "aime24": [{"Problem": row["problem"], "Answer": row["answer"], "solution": row["solution"]} for row in AIME],
    "aime25": AIME,
    "gsm8k_platinum": GSM8K,
    "gpqa_diamond": GPQA,
}


def test_prompts_are_lm_evals(tmp_path):
    solved = their_config("mbpp")["fewshot_config"]["samples"]()
    cases = [Asked(name, rows, chat) for name, rows in ROWS.items() for chat in (False, True) if "mbpp" not in name]
    for chat in (False, True):
        pool = [solved[0] | {"task_id": 1, "text": "Unused."}, *solved]
        cases += [Asked(name, MBPP, chat, 3, pool) for name in ("mbpp", "mbpp_instruct")]
        cases.append(Asked("mmlu_pro", MMLU_PRO[::2], chat, 2, MMLU_PRO[1::2]))
        cases.append(Asked("gsm8k_platinum", GSM8K, chat, 5))
    for asked, prompts in zip(cases, our_prompts(Project(tmp_path), cases), strict=True):
        assert prompts == their_prompts(asked, tmp_path / "model"), asked


def test_right_answers_score_1_and_others_0(project):
    benchmarks = {}
    for name, rows in ROWS.items():
        data = write_jsonl(project.folder / f"{name}.jsonl", [row | {"wrong": "    pass"} for row in rows])
        benchmarks[name] = {"use": name, "data": str(data), "shots": None}
    candidates = {"right": {"column": "solution"}, "wrong": {"column": "wrong"}}
    metrics = project.run(top={"benchmarks": benchmarks, "candidates": candidates})["metrics"]
    scores = {(metric["benchmark"], metric["candidate"]): metric["value"] for metric in metrics}
    assert scores == {(name, candidate): float(candidate == "right") for name in ROWS for candidate in candidates}


def test_without_the_prefill_a_whole_chat_answer_passes(project):
    solutions = {
        "humaneval_instruct": (HUMANEVAL[0], HUMANEVAL[0]["prompt"] + HUMANEVAL[0]["solution"]),
        "mbpp_instruct": (MBPP[0], MBPP[0]["solution"]),
    }
    benchmarks = {}
    for name, (row, code) in solutions.items():
        data = write_jsonl(project.folder / f"{name}.jsonl", [row | {"reply": f"Sure:\n```python\n{code}\n```"}])
        benchmarks[name] = {"use": name, "data": str(data), "shots": None, "prefill": None}
    metrics = project.run(top={"benchmarks": benchmarks, "candidates": {"chat": {"column": "reply"}}})["metrics"]
    assert [metric["value"] for metric in metrics] == [1, 1]


def test_without_the_prefill_no_stop_cuts_off_the_function():
    assert not Benchmark(use="humaneval_instruct", prefill=None).generation.stop
    assert "\ndef" in Benchmark(use="humaneval_instruct").generation.stop


def test_gpqas_target_is_the_letter_beside_the_right_option(project):
    data = write_jsonl(project.folder / "gpqa.jsonl", GPQA)
    benchmark = {"use": "gpqa_diamond", "data": str(data), "generation": {"max_tokens": 1}}
    rows = rows_of(project.run(top={"benchmarks": {"gpqa": benchmark}}))
    assert [re.search(r"\((.)\) Neon", row["prompt"])[1] for row in rows] == [row["target"] for row in rows]
    assert {row["target"] for row in rows} == set("ABCD")


@pytest.mark.skipif(not (SHARED / "mmlu_pro").exists(), reason="needs MMLU-Pro's logged answers in ../shared/data")
def test_we_read_the_letter_that_mmlu_pros_authors_read():
    (scorer,) = Benchmark(use="mmlu_pro").scorers
    logged = read_jsonl(SHARED / "mmlu_pro/test_first30_each.jsonl")
    pairs = [(row["llama_3_1_8b_instruct_output"], row["llama_3_1_8b_instruct_pred"]) for row in logged]
    declared = re.compile(r"(?:answer is \(?|\) and \((?=[A-J]\)\.\s*$))([A-J])\b")
    gave_one = [pair for pair in pairs if len(set(declared.findall(pair[0]))) == 1]
    assert len(gave_one) > 300
    assert [(text[-200:], letter) for text, letter in gave_one if scorer.score(text, "A").extracted != letter] == []


def test_mt_bench_asks_both_turns_and_its_judge_grades_them(project):
    project.model(replies={"Shorter": "Rain.", "poem": "It rains all day."})
    project.model("judge", replies={"It rains all day.": "Grade: 10"})
    data = write_jsonl(project.folder / "mt.jsonl", [{"question_id": 81, "category": "writing", "turns": TURNS}])
    candidates = {name: {"model": name, "engine": project.engine} for name in ("model", "judge")}
    benchmarks = {"chat": {"use": "mt_bench", "data": str(data), "candidates": ["model"]}}
    (row,) = project.rows(top={"candidates": candidates, "benchmarks": benchmarks})
    assert row["output"] == "Rain."
    assert row["scores"] == {"judge": 1}


def test_a_missing_shot_is_named(project):
    data = str(write_jsonl(project.folder / "mbpp.jsonl", MBPP))
    benchmark = {"use": "mbpp", "data": data, "shots": {"data": data}}
    assert "no record whose task_id is '2'" in project.refusal(top={"benchmarks": {"mbpp": benchmark}})


def test_a_needles_prompt_and_answer_fill_its_length():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(SMOL, "tokenizer.json"))
    for _, fields in read_records(NeedleData(lengths=[256, 8192], samples=10)):
        assert 130 < fields["length"] - len(tokenizer.encode(fields["text"]).ids) < 190


def test_needles_lie_at_their_depths_and_keep_their_ids():
    records = [record.fields for record in read_records(NeedleData(lengths=[4096], samples=20))]
    for fields in records:
        _, _, rest = fields["text"].partition(f"of the {fields['owner']} is {fields['answer']}.")
        assert 1 - len(rest) / len(fields["text"]) == pytest.approx(fields["depth"], abs=0.02)
        assert fields["text"].count(f"of the {fields['owner']} is") == 1
    assert {int(fields["depth"] * 10) for fields in records} == set(range(10))
    fewer = read_records(NeedleData(lengths=[512, 4096], samples=2))
    assert [record.fields for record in fewer][1::2] == records[:2]


def test_needle_is_scored_by_length(project):
    first = next(read_records(NeedleData(lengths=[300]))).fields
    model = project.model(replies={first["text"]: f"It is {first['answer']}."})
    (model / "config.json").write_text(json.dumps(CONFIG | {"max_position_embeddings": 8192}))
    summary = project.run(
        top={"benchmarks": {"long": {"use": "needle", "data": {"lengths": [300, 600], "samples": 2}}}}
    )
    assert {group["group"]: group["value"] for group in summary["groups"]} == {"300": 0.5, "600": 0}


def test_the_list_of_built_ins(project):
    status, text, _ = project.cli("benchmarks")
    assert status == 0
    assert [line.split()[0] for line in text.splitlines()] == built_in_names()
    listed = {built_in["name"]: built_in for built_in in project.json("benchmarks")}
    assert listed["humaneval"]["about"].startswith("HumanEval (Chen")
    assert listed["aime25"]["definition"]["data"]["hub"] == "math-ai/aime25"
