"""An adapter that `vllm serve` has loaded says what it says on transformers. The conformance suite covers the rest."""

import pytest
import tiny
from conformance import outputs, rows_by, spec_of_cases
from project import summary_of

THINGS = ["pens", "apples", "stamps", "chairs"]
CASES = {"sums": ([f"I had {count} {thing}, and" for thing in THINGS for count in (2, 3)], {"max_tokens": 8})}


@pytest.mark.vllm
def test_vllm_serve_with_an_adapter(vllm_server, tmp_path):
    model = tiny.save_random_llama(tmp_path / "model")
    adapter = tiny.save_adapter(model, tmp_path / "adapter", 0.2, r=8, target_modules=["q_proj", "v_proj"])
    vllm_server.serve(model, "--enable-lora", "--max-lora-rank=8", f"--lora-modules=tuned={adapter}")
    served = {"tokenizer": model, "engine": vllm_server.engine | {"api": "completions"}}
    local = {"model": model, "engine": {"name": "transformers", "dtype": "float32"}}
    candidates = {name: served | {"model": name} for name in ("served", "tuned")}
    candidates |= {"local": local, "local tuned": local | {"adapter": adapter}}
    rows = rows_by("candidate", summary_of(spec_of_cases(tmp_path, candidates, CASES)))
    assert outputs(rows["served"]) == outputs(rows["local"])
    assert outputs(rows["tuned"]) == outputs(rows["local tuned"])
    assert outputs(rows["tuned"]) != outputs(rows["served"])
