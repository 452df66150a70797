"""The built-ins that score as lm-eval does, and the bridge, beside the real lm-eval on the same model and rows."""

import functools
import math
from collections import defaultdict
from typing import NamedTuple

import lm_eval_peer
import pytest
import tiny
from project import SMOL, rows_of, summary_of, write_jsonl

ENGINES = {"transformers": {"name": "transformers"}, "openvino": {"name": "openvino", "cache_precision": "f32"}}
TOLERANCES = {"transformers": 0.001, "openvino": 0.05}
# Both sides are held to these, since a model of noise never ends an answer.
NEW_TOKENS = {"gsm8k": 16, "ifeval": 24}
# On a real model, lm-eval would take most of an hour over these.
COSTLY = {*NEW_TOKENS, "truthfulqa_mc1", "truthfulqa_mc2"}
# Small, so that a document takes several windows.
CONTEXTS = defaultdict(lambda: 2048, wikitext=48)
NAMES = sorted([*lm_eval_peer.FILES, "mmlu"])


class Setting(NamedTuple):
    data: dict
    shots: dict
    model: str
    small_model: str

    def model_for(self, name):
        return str(self.small_model if name in COSTLY else self.model)


def save_noise(folder):
    """It has a real tokenizer, whose merges cross the border between a prompt and its choice."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    tiny.save_random_llama(folder, vocab_size=len(tokenizer), bos_token_id=1, eos_token_id=2, initializer_range=0.1)
    tokenizer.save_pretrained(folder)
    return folder


def run_ours(setting, folder):
    """The metrics and the rows, by benchmark and engine."""
    candidates, benchmarks = {}, {}
    for name, (rows, pool) in setting.data.items():
        model, context = setting.model_for(name), CONTEXTS[name]
        own = {
            f"{engine} {context} {model}": {"model": model, "context": context, "engine": options}
            for engine, options in ENGINES.items()
        }
        candidates |= own
        keys = {"data": write_jsonl(folder / f"{name}.jsonl", rows), "candidates": list(own)}
        if count := setting.shots.get(name, 5 * (name == "gsm8k")):
            keys["shots"] = {"data": write_jsonl(folder / f"{name}-shots.jsonl", pool), "count": count}
        if name in NEW_TOKENS:
            keys["generation"] = {"max_tokens": NEW_TOKENS[name]}
        for chat in (False, True):
            benchmarks[f"{name} {chat}"] = keys | {"use": name, "chat": chat}
            if name not in ("mmlu", "ifeval"):
                task = f"lm-eval:{lm_eval_peer.definition(name)}"
                benchmarks[f"{name} {chat} bridged"] = keys | {"use": task, "chat": chat}
    spec = {"name": "parity", "store": folder / "store", "candidates": candidates, "benchmarks": benchmarks}
    summary, found = summary_of(spec), defaultdict(lambda: ({}, []))
    for entry in summary["metrics"]:
        found[entry["benchmark"], entry["candidate"].split()[0]][0][entry["metric"]] = entry["value"]
    for row in rows_of(summary):
        found[row["benchmark"], row["candidate"].split()[0]][1].append(row)
    return found


@functools.lru_cache(maxsize=1)
def their_model(name):
    from lm_eval.models.huggingface import HFLM

    return HFLM(name, dtype="float32", device="cpu", batch_size=4)


def theirs(setting, name, chat):
    """Its metrics, and by filter its rows."""
    tasks = lm_eval_peer.local_tasks(name, *setting.data[name], setting.shots.get(name))
    for task in tasks if name in NEW_TOKENS else ():
        task["generation_kwargs"]["max_gen_toks"] = NEW_TOKENS[name]
    model = their_model(setting.model_for(name))
    model._max_length = CONTEXTS[name]
    result, rows, metrics = lm_eval_peer.evaluate(model, tasks, chat=chat), defaultdict(list), defaultdict(float)
    for task in (config["task"] for config in tasks):
        for row in result["samples"][task]:
            rows[row["filter"]].append(row)
        for key, value in result["results"][task].items():
            if "," in key and "_stderr," not in key:
                metrics[key.removesuffix(",none")] += value / len(tasks)
    return metrics, rows


def is_near_tie(row, metric, tolerance):
    values = [value for ((value, _),) in row["resps"]]
    if metric == "acc_norm":
        values = [
            value / len(choice.removeprefix(" ")) for value, (_, choice) in zip(values, row["arguments"], strict=True)
        ]
    best, second = sorted(values)[:-3:-1]
    return best - second <= 2 * tolerance


def our_name(metric, names):
    return metric if metric in names else metric.partition(",")[2]


def compare(metrics, rows, their_metrics, their_rows, tolerance):
    """Return the largest error of a log-likelihood, and the number of near ties that fell the other way."""
    largest, ties = 0.0, 0
    for filter_name, wanted_rows in their_rows.items():
        for row, wanted in zip(rows, wanted_rows, strict=True):
            assert row["error"] is None
            assert row["prompt"] == wanted["arguments"][0][0]
            responses = [response for (response,) in wanted["resps"]]
            if isinstance(responses[0], str):
                assert row["output"] == responses[0]
            else:
                is_document = isinstance(responses[0], float)
                found = [sum(row["loglikelihoods"])] if is_document else row["loglikelihoods"]
                expected = responses if is_document else [value for value, _ in responses]
                largest = max(largest, *(abs(one - other) for one, other in zip(found, expected, strict=True)))
            for metric in wanted["metrics"]:
                score = row["scores"][our_name(f"{metric},{filter_name}".removesuffix(",none"), metrics)]
                value = wanted[metric]
                value = (
                    value[0] if isinstance(value, tuple) else sum(value) / len(value) if type(value) is list else value
                )
                if not math.isclose(score, value, abs_tol=tolerance):
                    assert not isinstance(responses[0], str), (row, wanted)
                    assert is_near_tie(wanted, metric, tolerance)
                    ties += 1
    assert largest <= tolerance
    assert metrics.keys() == {our_name(metric, metrics) for metric in their_metrics}
    for metric, value in their_metrics.items():
        slack = ties / len(rows) + 1e-4
        assert metrics[our_name(metric, metrics)] == pytest.approx(value, rel=1e-3, abs=slack)
    return largest, ties


def require_parity(setting, ours, name, chat):
    """Return a row of the manual's table."""
    their_metrics, their_rows = theirs(setting, name, chat)
    cells = [name, "chat" if chat else "plain", len(setting.data[name][0])]
    for engine, tolerance in TOLERANCES.items():
        largest, ties = compare(*ours[f"{name} {chat}", engine], their_metrics, their_rows, tolerance)
        cells += [f"{largest:.5f}", ties]
        if name not in ("mmlu", "ifeval"):
            compare(*ours[f"{name} {chat} bridged", engine], their_metrics, their_rows, tolerance)
    return [*map(str, cells), ", ".join(f"{value:.4g}" for value in their_metrics.values())]
