"""The built-ins whose scoring is our own: their prompts, and those that lm-eval makes of the same rows."""

import json
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
from project import CONFIG, rows_of, write_jsonl

TASKS = {
    "humaneval": "humaneval/humaneval.yaml",
    "mbpp": "mbpp/mbpp.yaml",
    "humaneval_instruct": "humaneval/humaneval_instruct.yaml",
    "mbpp_instruct": "mbpp/mbpp_instruct.yaml",
    "mmlu_pro": "mmlu_pro/mmlu_pro_{category}.yaml",
    "math500": "hendrycks_math/hendrycks_math500.yaml",
    "aime24": "aime/aime24.yaml",
    "aime25": "aime/aime25.yaml",
    "gsm8k_platinum": "gsm8k_platinum/gsm8k-platinum.yaml",
    "gpqa_diamond": "gpqa/cot_zeroshot/gpqa_diamond_cot_zeroshot.yaml",
}


class Asked(NamedTuple):
    name: str
    rows: list
    chat: bool
    shots: int = 0
    pool: list | None = None
    """`None` where the shots come from the rows themselves."""


def their_config(name, category=""):
    import lm_eval
    from lm_eval.tasks._yaml_loader import load_yaml

    file = TASKS[name].format(category=category.replace(" ", "_"))
    # Its code tasks would download their scorer on import.
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "evaluate", mock.Mock())
        return load_yaml(Path(lm_eval.__file__).with_name("tasks") / file)


def _shuffle_as_ours(rows):
    """lm-eval's order of GPQA's options depends on what else has drawn random numbers in its process."""

    def shuffle(options):
        row = next(row for row in rows if row["Correct Answer"].split() == options[-1].split())
        options.insert(len(row["Question"]) % 4, options.pop())

    return mock.patch("random.shuffle", shuffle)


def their_prompts(asked, model):
    import datasets
    from lm_eval.api.task import ConfigurableTask
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)

    def chat_template(messages, add_generation_prompt=True):
        manner = {"add_generation_prompt": add_generation_prompt, "continue_final_message": not add_generation_prompt}
        return tokenizer.apply_chat_template(messages, tokenize=False, **manner)

    prompts = []
    for category in dict.fromkeys(row.get("category", "") for row in asked.rows):
        config = their_config(asked.name, category)
        splits = dict.fromkeys(("train", "validation", "test"), asked.pool or asked.rows)
        splits[config.get("test_split") or config["validation_split"]] = asked.rows
        loaded = {split: datasets.Dataset.from_list(rows) for split, rows in splits.items()}
        config |= {"custom_dataset": lambda loaded=loaded, **_: loaded, "num_fewshot": asked.shots}
        with _shuffle_as_ours(asked.rows):
            task = ConfigurableTask(config=config)
            task.set_fewshot_seed(1234)
            manner = {"apply_chat_template": asked.chat, "fewshot_as_multiturn": asked.chat}
            task.build_all_requests(chat_template=chat_template if asked.chat else None, **manner)
        prompts += [request.args[0] for request in task.instances]
    return prompts


def our_prompts(project, cases):
    """For each case, from one run."""
    (project.folder / "model/config.json").write_text(json.dumps(CONFIG | {"max_position_embeddings": 2**16}))
    benchmarks = {}
    for number, asked in enumerate(cases):
        data = str(write_jsonl(project.folder / f"rows-{number}.jsonl", asked.rows))
        generation = {"max_tokens": 1, "repeats": 1}
        keys = {"use": asked.name, "data": data, "chat": asked.chat, "generation": generation}
        if asked.shots:
            pool = asked.pool and str(write_jsonl(project.folder / f"shots-{number}.jsonl", asked.pool))
            keys["shots"] = {"data": pool or data, "count": asked.shots}
        benchmarks[str(number)] = keys
    rows = rows_of(project.run(top={"benchmarks": benchmarks}))
    assert [row["error"] for row in rows if row["error"]] == []
    return [[row["prompt"] for row in rows if row["benchmark"] == name] for name in benchmarks]
