"""The keys and version ids that a release gave. If one changes, every store generates its answers again.

`golden_keys.json` holds what bded9bb gave for these cases. Never edit a value. A new case gets its values from the
release that first offers it: with GOLDEN_KEYS_TO set to a folder, each case also writes its own there.
"""

import json
import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from project import CONFIG, standin_interpreter, write_jsonl
from scripted_api import ScriptedApi

GOLDEN = json.loads(Path(__file__).with_name("golden_keys.json").read_text())
RECORDS = [
    {"q": "Is tea hot?", "a": "ok", "options": ["ok", "no"]},
    {"q": "Ça va ?", "a": "no", "options": ["ok", "no"]},
]
REPLIES = {
    '"total": 4': '{"step": 2, "tool": "final_answer", "arguments": {"final_response": "ok"}}',
    "final_answer": '{"step": 1, "tool": "price", "arguments": {"item": "tea"}}',
    "Be strict": "Grade: 4",
}
SHOP = 'def price(item: str) -> dict:\n    """What it costs."""\n    return {"total": 4}\n'
TASK = {
    **{"task": "golden", "dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "data.jsonl"}}},
    **{"test_split": "test", "output_type": "multiple_choice", "metadata": {"version": 1}},
    **{"doc_to_text": "Q: {{q}}", "doc_to_choice": "options", "doc_to_target": "a"},
    "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
}
# A server's address is in its keys, so calls to this one reach the scripted server as their proxy.
SERVER = {"name": "openai", "url": "http://localhost:1/v1"}
SETTINGS = {"max_tokens": 9, "stop": ["."], "temperature": 0.5, "top_k": 3, "top_p": 0.9, "repeats": 2, "min_tokens": 1}
NO_PROMPT = dict.fromkeys(("prompt", "target", "scorers"))
JUDGE = {"name": "judge", "candidate": "it", "rubric": "Be strict."}

# Each is a candidate's keys and a benchmark's.
CASES = {
    "transformers": ({"engine": {"name": "transformers", "device": "cpu"}}, {}),
    "openvino": ({"engine": {"name": "openvino"}}, {}),
    "openvino-int4": ({"engine": {"name": "openvino", "pipeline": "stateful", "weights": "int4"}}, {}),
    "vllm": ({"engine": {"name": "vllm"}}, {}),
    "tensorrt-llm": ({"engine": {"name": "tensorrt-llm"}}, {}),
    "tensorrt-llm-pytorch": ({"engine": {"name": "tensorrt-llm", "backend": "pytorch"}}, {}),
    "triton": ({"engine": {"name": "triton", "url": "127.0.0.1:1"}, "tokenizer": "./model", "revision": "one"}, {}),
    "openai": ({"model": "bot", "engine": SERVER, "revision": "one"}, {}),
    "openai-sampled": ({"model": "bot", "engine": SERVER, "revision": "one"}, {"generation": {"temperature": 1}}),
    "adapter": ({"adapter": "adapter"}, {}),
    "settings": ({}, {"generation": SETTINGS, "system": "Be brief.", "shots": {"data": "data.jsonl", "count": 1}}),
    "choices": ({}, {"choices": "options", "scorers": None, "chat": False}),
    "judge": ({}, {"scorers": [JUDGE]}),
    "python-tool": ({}, {"tools": {"functions": ["shop:price"], "protocol": "json"}}),
    "lm-eval": ({}, NO_PROMPT | {"use": "lm-eval:task.yaml", "data": None}),
}


@pytest.fixture
def folder(project, monkeypatch):
    """Nothing in it depends on where it lies."""
    (project.folder / "model/model.safetensors").write_text(json.dumps({"replies": REPLIES, "pids": "pids"}))
    (project.folder / "model/config.json").write_text(json.dumps(CONFIG | {"max_position_embeddings": 8192}))
    (project.folder / "shop.py").write_text(SHOP)
    (project.folder / "task.yaml").write_text(json.dumps(TASK))
    write_jsonl(project.folder / "data.jsonl", RECORDS)
    project.adapter()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ScriptedApi() as api:
        monkeypatch.setenv("http_proxy", api.engine["url"].removesuffix("/v1"))
        yield project.folder


@pytest.mark.parametrize("case", CASES)
def test_keys_and_the_version_are_the_released_ones(project, folder, case):
    candidate, benchmark = CASES[case]
    engine = candidate.get("engine", CASES["transformers"][0]["engine"])
    engine = engine | {"python": standin_interpreter(folder, "pinned.py")}
    summary = project.run(top={"candidates": {"it": {"model": "model"} | candidate | {"engine": engine}}}, **benchmark)
    assert summary["complete"], summary["rows"]
    found = {
        "version": summary["version"],
        "requests_by_generator": {
            generator.name: sorted(set(pq.read_table(generator)["key"].to_pylist()))
            for generator in sorted(project.store.glob("generations/*"))
        },
        "builds": sorted(build.name for build in project.store.glob("builds/*")),
    }
    if target := os.environ.get("GOLDEN_KEYS_TO"):
        Path(target, f"{case}.json").write_text(json.dumps(found))
    assert found == GOLDEN[case]
