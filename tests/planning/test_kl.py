"""The KL divergence from a reference, and the gate's bounds on drift."""

import numpy as np
import pytest
import tiny
from project import questions, rows_of, summary_of, write_jsonl

from prefect_evals.engines.worker.distributions import Reference, as_text, pack

NO_LABELS = {"target": None, "scorers": None}


@pytest.mark.engines
def test_kl_is_what_torch_computes_and_the_gate_bounds_it(tmp_path):
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = tiny.save_random_llama(tmp_path / "model")
    adapter = tiny.save_adapter(folder, tmp_path / "adapter", 0.1, r=4, target_modules="all-linear")
    data = write_jsonl(tmp_path / "data.jsonl", [{"prompt": "Say:"}, {"prompt": "Say more:"}])
    base = {"model": folder, "engine": "transformers"}
    spec = {
        **{"name": "it", "store": tmp_path / "store", "drift": {"reference": "base", "kl": True}},
        "candidates": {"base": base, "tuned": base | {"adapter": adapter}},
        "benchmarks": {"it": {"data": data, "chat": False, "generation": {"max_tokens": 6}}},
        "gate": {"drift": {"max_kl": 1e-6}, "rule": "observed"},
    }
    summary = summary_of(spec)
    rows = rows_of(summary)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    reference = AutoModelForCausalLM.from_pretrained(folder)
    tuned = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(folder), adapter)
    by_token = []
    for theirs, own in zip(rows[:2], rows[2:], strict=True):
        ids = torch.tensor([tokenizer.encode(theirs["prompt"] + theirs["output"])])
        start = len(tokenizer.encode(theirs["prompt"]))
        p, q = (model(ids).logits[0, start - 1 : -1].log_softmax(-1).detach() for model in (reference, tuned))
        by_token.append((p.exp() * (p - q)).sum(-1))
        assert own["drift"]["kl"] == pytest.approx(float(by_token[-1].sum()), rel=1e-3)
    expected = pytest.approx(float(torch.cat(by_token).mean()), rel=1e-3)
    assert [(drift["kl"], drift["kl_exact"]) for drift in summary["drift"]] == [(0, True), (expected, True)]
    assert [(check["value"], check["verdict"]) for check in summary["gate"]["floors"]] == [(expected, "fail")]
    again = summary_of(spec | {"gate": {"drift": {"max_kl": 100}, "rule": "observed"}})
    assert (again["version"], again["timing"], again["gate"]["verdict"]) == (summary["version"], [], "pass")


def test_a_sampled_tail_gives_the_whole_divergence():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2.5, (100, 20_000))
    noisy = logits + random.normal(0, 0.3, logits.shape)
    p, q = (values - np.logaddexp.reduce(values, axis=1, keepdims=True) for values in (logits, noisy))
    kept = as_text([pack(row, position, is_exact=False) for position, row in enumerate(p)])
    reference = Reference(kept, len(p), is_exact=False)
    sampled = sum(reference.divergence(position, row) for position, row in enumerate(q))
    assert sampled == pytest.approx((np.exp(p) * (p - q)).sum(), rel=0.08)


def two_models(project, **top):
    project.model(replies={"question": "a fine day"}, likely=["day"])
    project.model("same", replies={"question": "a fine day", "unused": ""}, likely=["day"])
    project.model("small", replies={"question": "a fine dog"})
    return {
        "candidates": {name: {"model": name, "engine": project.engine} for name in ("model", "same", "small")}
    } | top


def test_a_gate_on_drift_alone_needs_no_labels(project):
    bounds = {"min_top_token_agreement": 0.5, "min_equal_outputs": 0.5}
    top = two_models(project, drift={"reference": "model"}, gate={"drift": bounds})
    gate = project.run(questions(12), top=top, **NO_LABELS)["gate"]
    assert gate["candidates"] == [{"candidate": "same", "verdict": "pass"}, {"candidate": "small", "verdict": "fail"}]
    assert project.run(top=top, limit=2, **NO_LABELS)["gate"]["verdict"] == "inconclusive"


def test_kl_that_cannot_be_had_is_null_with_its_reason_and_cannot_be_bounded(project):
    candidates = {"tiny": {"model": "model", "engine": project.engine}, "a": {"column": "a"}}
    top = {"candidates": candidates, "drift": {"reference": "a", "kl": True}}
    refusal = project.refusal(questions(1), top=top | {"gate": {"drift": {"max_kl": 0.1}}}, **NO_LABELS)
    assert "`drift.max_kl` cannot be checked for 'tiny'" in refusal
    drift = project.run(top=top, **NO_LABELS)["drift"][0]
    assert (drift["kl"], drift["kl_reason"]) == (None, "a is a column, not a model")
    assert "tiny has no KL, since a is a column" in project.cli("show", "demo")[1]
