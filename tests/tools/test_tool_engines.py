"""A real model, with the example's adapter, holds the example's conversations."""

from pathlib import Path

import pytest
from conformance import LOCAL, TRITON, on
from project import SMOL, rows_of, summary_of
from tooling import transcript_of

from prefect_evals.spec import load_spec

SHOP = Path(__file__).parents[2] / "examples/shop"


@pytest.mark.engines
@on(*LOCAL[:3], *TRITON[:1])
def test_a_real_model_completes_a_loop(engine, tmp_path):
    from huggingface_hub import snapshot_download

    spec = load_spec(SHOP / "shop.yaml").model_dump()
    model = snapshot_download(SMOL, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    candidate = engine.candidate(model) | {"adapter": str(SHOP / "adapter"), "context": 1024}
    if engine.name == "vllm":  # A step must have room for the whole context.
        candidate["engine"] = candidate["engine"] | {"args": {"block_size": 32, "max_num_batched_tokens": 1024}}
    rows = rows_of(summary_of(spec | {"store": tmp_path, "candidates": {"tuned": candidate}}, limit=2))
    assert [row["error"] or row["output"] for row in rows] == ["12", "12"]
    steps = transcript_of(rows[1])["steps"]
    assert [(call["name"], call["result"]) for step in steps for call in step["calls"]] == [
        ("price", "4"),
        ("multiply", "12"),
    ]
    assert rows[1]["scores"] == {"number": 1, "tool_name": 1, "tool_arguments": 1, "tool_format": 1, "tool_steps": 3}
