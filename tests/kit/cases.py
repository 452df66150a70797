"""The conformance suite's cases for stops, decoding and settings, given straight to an engine's worker."""

import json
import math
from collections import Counter

import scripted_cases as scripted
import tiny

from prefect_evals.engines.worker.protocol import Request
from prefect_evals.errors import EngineError

_MAX_TOKENS = 128
# In 16 bits, a logit near 10 is rounded by this much.
_LOGPROB_TOLERANCE = {"float32": 0.005, "float16": 0.02, "bfloat16": 0.1}
_SHARE_TOLERANCE = 0.08


def check_cases(engine, scratch):
    """Return how many cases apply to the engine, and what is wrong with each that fails."""
    model = scratch / "scripted"
    if not model.exists():
        scripted.save_scripted_model(model)
    requests = {name: _requests(name) for name in scripted.CASES if _applies(name, engine)}
    try:
        outcome = engine.run(model, [(None, [request for case in requests.values() for request in case])])
    except EngineError as error:
        return len(requests), dict.fromkeys(requests, str(error))
    dtype = outcome.identity.get("dtype") or "float32"
    failures = {}
    for name, case in requests.items():
        results = [outcome.completions[request.key] for request in case]
        errors = [result for result in results if isinstance(result, str)]
        if problem := errors[0] if errors else _problem(name, results, engine, dtype):
            failures[name] = problem
    return len(requests), failures


def _applies(name, engine):
    settings = scripted.CASES[name][1].keys()
    if engine.is_npu and name not in scripted.TEXTS:  # Its int4 weights move the probabilities.
        return False
    if engine.name == "openvino" and {"min_p", "top_p"} <= settings:
        return False
    if engine.name == "tensorrt-llm" and name in scripted.WITH_LOGPROBS and len(settings) > 1:
        return False
    return not settings & engine.refused_settings


def _requests(name):
    prompts, settings = scripted.CASES[name]
    fields = {"max_tokens": _MAX_TOKENS} | settings
    prompts = prompts * fields.pop("repeats", 1)
    fields["eos_ids"] = [] if fields.pop("ignore_eos", False) else [tiny.EOS, tiny.END]
    fields["stop"] = [fields["stop"]] if "stop" in fields else []
    fields["bad_words"] = [tiny.ids_of(scripted.TOKENIZER, word) for word in fields.get("bad_words", ())]
    fields["logit_bias"] = list(fields.get("logit_bias", {}).items())
    if "json_schema" in fields:
        fields["json_schema"] = json.dumps(fields["json_schema"])
    seeds = [number if "temperature" in fields else None for number in range(len(prompts))]
    return [
        Request(f"{name} {number}", scripted.TOKENIZER.encode(prompt).ids, seed=seeds[number], **fields)
        for number, prompt in enumerate(prompts)
    ]


def _problem(name, completions, engine, dtype):
    texts = [completion.text for completion in completions]
    if name in scripted.TEXTS:
        expected = (scripted.TEXTS | (scripted.WITH_THE_PROMPT if engine.name == "tensorrt-llm" else {}))[name]
        found = [(completion.text, completion.finish_reason, completion.output_tokens) for completion in completions]
        return None if found == expected else f"gave {found}, not {expected}"
    if name in scripted.WEIGHTS:
        weights, counts = scripted.WEIGHTS[name], Counter(texts)
        gaps = [abs(counts[text] / len(texts) - weight / sum(weights.values())) for text, weight in weights.items()]
        is_right = counts.keys() <= weights.keys() and max(gaps) <= _SHARE_TOLERANCE
        return None if is_right else f"drew {dict(counts)}, where the weights are {weights}"
    if name in scripted.WITH_LOGPROBS:
        for prompt, completion in zip(scripted.CASES[name][0], completions, strict=True):
            expected = [math.log(share) for share in scripted.probabilities_of(prompt, completion.token_ids)]
            gaps = [abs(ours - right) for ours, right in zip(completion.logprobs, expected, strict=True)]
            if max(gaps) > _LOGPROB_TOLERANCE[dtype]:
                return f"gave the log-probabilities {completion.logprobs}, not {expected}"
        return None
    assert name == "schema"
    return None if "".join(texts[0].split()) == '{"k":"zz"}' else f"gave {texts[0]!r}"
