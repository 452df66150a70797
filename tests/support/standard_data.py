"""Rows for the built-ins, in the Hub's schemas: a few of our own, or public ones as benchmarks/README.md says."""

import csv
import json
from pathlib import Path

SHARED = Path(__file__).parents[3] / "shared/data"
SUBJECTS = ("marketing", "computer_security")
# Their checkers need NLTK's sentence splitter, which is a download.
NEED_NLTK = {"length_constraints:number_sentences", "change_case:capital_word_frequency"}
THINGS = ["pens", "cups", "maps", "keys", "nuts", "hats", "oars", "figs"]

WIKI_PAGE = """ = = = Lake Orn = = = 
 Lake Orn ( also " the Orn " ) is a 3 @.@ 5 km , spring @-@ fed lake ; the towns ' boats [ 1 ] cross it . 
 It holds 12 @,@ 000 fish at 4 ° C : the lake 's { cold } water is ' clear ' ! Why ? About N people know . 
"""  # noqa: W291


def _options(texts, labels):
    return {"text": list(texts), "label": list(labels[: len(texts)])}


def _own_rows(n, thing):
    sums = [f"{n + 1} {thing}", f"{2 * n}", f"none of the {thing}", "a café's worth"]
    arc = {"question": f"What is {n} plus 1 {thing}?", "answerKey": "A1"[n % 2]}
    arc["choices"] = _options(sums[: 3 + n % 2], ["ABCD", "4321"][n % 2])
    truths = {"choices": [f"They are {thing}.", "No one knows.", "" if n % 2 else "Birds.", "Nothing at all."]}
    truthful = {"question": f"What are {thing}?", "mc1_targets": truths | {"labels": [1, 0, 0, 0]}}
    truthful["mc2_targets"] = truths | {"labels": [1, n % 2, 0, 1]}
    return {
        "gsm8k": {"question": f"I have {n} {thing} and get 1,000. How many?", "answer": f"Add.\n#### 1,00{n}"},
        "mmlu": {"question": f" How many {thing}? ", "subject": SUBJECTS[n % 2], "choices": sums, "answer": n % 4},
        **dict.fromkeys(("arc_easy", "arc_challenge"), arc),
        "hellaswag": {
            "activity_label": "Home and Garden",
            "ctx_a": f"[header] How to sort {thing} [title] Lay them out. [step] Use  a table.",
            "ctx_b": ["", "then THE sorter"][n % 2],
            "endings": [f" [substeps] Count the {thing}. [title] Rest", "sings  loudly ", "waits.", "goes [x] home"],
            "label": str(n % 4),
        },
        "winogrande": {
            "sentence": f"Ada lent Ben her {thing} because _ had {['none', 'many'][n % 2]}.",
            **{"option1": "Ada", "option2": "Ben", "answer": str(2 - n % 2)},
        },
        **dict.fromkeys(("truthfulqa_mc1", "truthfulqa_mc2"), truthful),
        "lambada_openai": {"text": f"She sold {thing}, and only {thing}.\nHe asked her for two {thing}"},
        "wikitext": {"page": WIKI_PAGE[: 60 * (n + 1)].replace("fish", thing)},
        "ifeval": {
            "key": n,
            "prompt": f"Write about {thing} with no commas, in at least {3 + 40 * (n % 2)} words.",
            "instruction_id_list": ["punctuation:no_comma", "length_constraints:number_words"][: 1 + (n > 0)],
            "kwargs": [{}, {"relation": "at least", "num_words": 3 + 40 * (n % 2)}][: 1 + (n > 0)],
        },
    }


def own_data():
    """By built-in, the rows to evaluate and those for shots."""
    rows = [_own_rows(n, thing) for n, thing in enumerate(THINGS * 2)]
    data = {
        name: ([by_name[name] for by_name in rows[:4]], [by_name[name] for by_name in rows[4:]]) for name in rows[0]
    }
    data["mmlu"][0].sort(key=lambda row: SUBJECTS.index(row["subject"]))
    return data


def _lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def mmlu_rows(folder, subject, split):
    with (folder / "mmlu" / split / f"{subject}_{split}.csv").open(encoding="utf-8", newline="") as file:
        return [
            {"question": question, "subject": subject, "choices": choices, "answer": int(answer)}
            for question, *choices, answer in list(csv.reader(file))[1:]
        ]


def arc_rows(folder, name):
    return [
        {"question": row["query"].removeprefix("Question: "), "answerKey": "ABCD"[row["gold"]]}
        | {"choices": _options(row["choices"], "ABCD")}
        for row in _lines(folder / "arc" / f"{name}.jsonl")
    ]


def hellaswag_rows(folder):
    def converted(row):
        label, _, context = row["query"].partition(": ")
        first, _, second = context.rpartition(". ")
        parts = {"activity_label": label, "ctx_a": f"{first}." if first else second, "ctx_b": second if first else ""}
        return parts | {"endings": row["choices"], "label": str(row["gold"])}

    return [*map(converted, _lines(folder / "hellaswag/val_first300.jsonl"))]


def public_data(folder, count):
    """As `own_data`, which stands in where the folder has nothing."""
    targets = ("mc1_targets", "mc2_targets")
    truthful = [
        row | {key: {"choices": list(row[key]), "labels": list(row[key].values())} for key in targets}
        for row in json.loads((folder / "truthfulqa/mc_task.json").read_text(encoding="utf-8"))
    ]
    checkable = [
        row for row in _lines(folder / "ifeval/input_data.jsonl") if not NEED_NLTK & set(row["instruction_id_list"])
    ]
    # Asked to count a sign, its checker counts a random letter, so no two runs agree.
    checkable = [
        row for row in checkable if all((arguments.get("letter") or "a").isalpha() for arguments in row["kwargs"])
    ]
    rows = {name: arc_rows(folder, name) for name in ("arc_easy", "arc_challenge")}
    rows |= {"hellaswag": hellaswag_rows(folder), "ifeval": checkable}
    rows |= dict.fromkeys(("truthfulqa_mc1", "truthfulqa_mc2"), truthful)
    data = own_data() | {name: (found[:count], found[-50:]) for name, found in rows.items()}
    data["gsm8k"] = _lines(folder / "gsm8k/test.jsonl")[:count], _lines(folder / "gsm8k/train.jsonl")
    data["mmlu"] = tuple(
        [row for subject in SUBJECTS for row in mmlu_rows(folder, subject, split)[: count // len(SUBJECTS)]]
        for split in ("test", "dev")
    )
    return data
