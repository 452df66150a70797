"""Drift from a reference."""

import pytest
import tiny
from project import questions, rows_of, summary_of, write_jsonl


def test_texts_and_odds_need_no_targets_and_are_reused(project):
    project.model(replies={"question": "a fine day"}, likely=["day"])
    project.model("small", replies={"question 0": "a fine day", "question": "a fine dog"})
    candidates = {name: {"model": name, "engine": project.engine} for name in ("model", "small")}
    top = {"candidates": candidates | {"a": {"column": "a"}}, "drift": {"reference": "model"}}
    summary = project.run(questions(4), top=top, target=None, scorers=None)
    keys = ("equal_outputs", "diverges_at", "scored", "top_token_agreement", "logprob_change")
    found = [[entry[key] for key in keys] for entry in summary["drift"]]
    assert found == [[4, None, 4, 1, 0], [1, 8, 4, 0, pytest.approx(-0.9)], [0, 0, 0, None, None]]
    assert [row["drift"]["diverges_at"] for row in rows_of(summary)[4:8]] == [None, 8, 8, 8]
    assert summary["speeds"] == {lane["candidates"][0]: lane["tokens_per_second"] for lane in summary["timing"][:2]}
    loads = project.engine_pids
    again = project.run(top=top, target=None, scorers=None)
    assert again["version"] == summary["version"]
    assert project.engine_pids == loads
    assert again["speeds"] == summary["speeds"]
    assert "1 of 4" in project.cli("show", "demo")[1]


def test_a_reference_must_have_company(project):
    assert "one of two or more" in project.refusal(questions(1), top={"drift": {"reference": "tiny"}})


@pytest.mark.engines
def test_an_adapters_drift_is_what_torch_computes(tmp_path):
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = tiny.save_random_llama(tmp_path / "model")
    adapter = tiny.save_adapter(folder, tmp_path / "adapter", 0.1, r=4, target_modules="all-linear")
    records = [{"prompt": "Say:", "text": " the quick brown fox jumps over the lazy dog"}]
    benchmark = {"data": write_jsonl(tmp_path / "data.jsonl", records), "chat": False, "generation": {"max_tokens": 1}}
    base = {"model": folder, "engine": "transformers"}
    candidates = {"text": {"column": "text"}, "base": base, "tuned": base | {"adapter": adapter}}
    spec = {"name": "it", "store": tmp_path / "store", "candidates": candidates, "benchmarks": {"it": benchmark}}
    rows = rows_of(summary_of(spec | {"drift": {"reference": "text"}}))
    tokenizer, model = (kind.from_pretrained(folder) for kind in (AutoTokenizer, AutoModelForCausalLM))
    ids, start = torch.tensor(tokenizer.encode("".join(records[0].values()))), len(tokenizer.encode("Say:"))
    for row in rows[1:]:
        model = PeftModel.from_pretrained(model, adapter) if row["candidate"] == "tuned" else model
        odds = model(ids[None]).logits[0, start - 1 : -1].log_softmax(-1).detach()
        assert row["drift"]["logprob"] == pytest.approx(float(odds.gather(1, ids[start:, None]).sum()), abs=0.001)
        assert row["drift"]["tokens"] == len(odds)
        assert row["drift"]["top_tokens"] == (odds.argmax(1) == ids[start:]).sum()
