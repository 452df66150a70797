"""lm-eval's own definitions of the built-ins, pointed at local rows."""

from pathlib import Path
from unittest import mock

FILES = {
    "gsm8k": "gsm8k/gsm8k.yaml",
    "arc_easy": "arc/arc_easy.yaml",
    "arc_challenge": "arc/arc_challenge.yaml",
    "hellaswag": "hellaswag/hellaswag.yaml",
    "winogrande": "winogrande/default.yaml",
    "truthfulqa_mc1": "truthfulqa/truthfulqa_mc1.yaml",
    "truthfulqa_mc2": "truthfulqa/truthfulqa_mc2.yaml",
    "lambada_openai": "lambada/lambada_openai.yaml",
    "wikitext": "wikitext/wikitext.yaml",
    "ifeval": "ifeval/ifeval.yaml",
}


def definition(name):
    import lm_eval

    return Path(lm_eval.__file__).with_name("tasks") / FILES.get(name, f"mmlu/default/{name}.yaml")


def local_task(name, rows, pool, shots=None):
    import datasets
    from lm_eval.tasks._yaml_loader import load_yaml

    config = load_yaml(definition(name))
    splits = dict.fromkeys(("train", "dev", "validation", "test"), pool or rows)
    splits[config.get("test_split") or config["validation_split"]] = rows
    config["custom_dataset"] = lambda **_: {
        split: datasets.Dataset.from_list(records) for split, records in splits.items()
    }
    return config | ({} if shots is None else {"num_fewshot": shots})


def local_tasks(name, rows, pool, shots=None):
    """MMLU is a task for each subject."""
    if name != "mmlu":
        return [local_task(name, rows, pool, shots)]

    def of(subject, records):
        return [record for record in records if record["subject"] == subject]

    subjects = dict.fromkeys(row["subject"] for row in rows)
    return [local_task(f"mmlu_{subject}", of(subject, rows), of(subject, pool), shots) for subject in subjects]


def evaluate(model, tasks, *, chat=False):
    import lm_eval
    from lm_eval.tasks import TaskManager

    manner = {"apply_chat_template": chat, "fewshot_as_multiturn": chat, "bootstrap_iters": 0}
    # It would run `pip list` each time, to record the environment.
    with mock.patch("lm_eval.evaluator.add_env_info"):
        return lm_eval.simple_evaluate(model, tasks=tasks, task_manager=TaskManager(include_defaults=False), **manner)
