"""What the conformance suite's files share: the real engines, and running cases on one."""

import os
from collections import defaultdict

import pytest
from project import rows_of, summary_of, write_jsonl

from prefect_evals import InputError
from prefect_evals.engines.options import ENGINES

# Exactness is promised for float32, which on a GPU is not the default.
_OPTIONS = {"transformers": {"dtype": "float32"}, "vllm": {"dtype": "float32"}}
# On a CPU, vLLM's blocks would be too long for our prompts to share one, and large steps make its LoRA crawl.
_OPTIONS["vllm"]["args"] = {"block_size": 32, "max_num_batched_tokens": 256}
EVERY_ENGINE = [
    *(
        pytest.param({"name": name} | _OPTIONS.get(name, {}), id=name, marks=[pytest.mark.vllm] * (name == "vllm"))
        for name in ENGINES
    ),
    pytest.param({"name": "openvino", "pipeline": "stateful"}, id="stateful"),
]


def installed(engine):
    if engine["name"] != "vllm":
        return engine
    assert os.environ.get("VLLM_PYTHON"), "Set VLLM_PYTHON to an interpreter that has vLLM, as .ci/run does."
    return engine | {"python": os.environ["VLLM_PYTHON"]}


def honours(engine, settings):
    try:
        ENGINES[engine["name"]].model_validate(engine).refuse_what_it_lacks(settings)
    except InputError:
        return False
    return True


def spec_of_cases(folder, candidates, cases, seed=0):
    folder.mkdir(exist_ok=True)
    benchmarks = {
        name: {
            "data": write_jsonl(folder / f"{name}.jsonl", [{"prompt": prompt} for prompt in prompts]),
            "chat": name == "chat",
            "generation": generation,
        }
        for name, (prompts, generation) in cases.items()
    }
    keys = {"name": "conformance", "seed": seed, "store": folder / "store"}
    return keys | {"candidates": candidates, "benchmarks": benchmarks}


def rows_by(column, summary):
    rows = defaultdict(list)
    for row in rows_of(summary):
        rows[row[column]].append(row)
    return rows


def run_cases(folder, candidate, cases, seed=0):
    """Run all cases in one load of the engine, with an empty store, and return the rows by case."""
    return rows_by("benchmark", summary_of(spec_of_cases(folder, {"it": candidate}, cases, seed)))


def outputs(rows):
    return [row["error"] or row["output"] for row in rows]
