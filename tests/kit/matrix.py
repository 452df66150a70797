"""One cell of the matrix: does an engine generate, score and take an adapter as transformers does on this family?"""

import functools
import random
from typing import NamedTuple

from engines import Refused
from families import LONGROPE_SWITCH, WINDOW, Reference, save_family, save_lora

from prefect_evals.engines.worker.protocol import Request
from prefect_evals.errors import EngineError

_NEW_TOKENS = 12
_FLOAT32_TOLERANCE = 0.02


class Cell(NamedTuple):
    verdict: str
    """`yes`, `merged adapters`, `refused`, `ran` where int4 leaves nothing to compare with, or `FAILED`."""
    detail: str = ""


def check_family(engine, name, scratch):
    model, adapter, adapter_folder = _checkpoint(name, scratch)
    if engine.name == "openvino" and not engine.is_npu:
        engine = engine.with_options(cache_precision="f32")
    sides = {"base": None, "adapted": str(adapter_folder)}
    verdict, detail = "yes", ""
    while True:
        requests = {side: _requests(side, scores=not engine.is_npu) for side in sides}
        try:
            outcome = engine.run(model, [(sides[side], requests[side]) for side in sides], context=LONGROPE_SWITCH)
            errors = [result for result in outcome.completions.values() if isinstance(result, str)]
        except Refused as refusal:
            if "`merge: true`" not in str(refusal):
                return Cell("refused", str(refusal))
            errors = [str(refusal)]
        except EngineError as error:
            errors = [str(error)]
        if not errors:
            break
        if "`merge: true`" not in errors[0] or not sides.pop("adapted", None):
            return Cell("FAILED", errors[0])
        verdict, detail = "merged adapters", errors[0]
    if engine.is_npu:
        return Cell("ran")
    for side in sides:
        reference = Reference(name, model).merge(adapter if sides[side] else {})
        tolerance = _FLOAT32_TOLERANCE
        if (dtype := outcome.identity.get("dtype") or "float32") != "float32":
            rounded = Reference(name, model, dtype).merge(adapter if sides[side] else {})
            tolerance += 4 * _largest_gap(reference, rounded, requests[side])
        for request in requests[side]:
            if (error := _error(reference, request, outcome.completions[request.key])) > tolerance:
                return Cell(
                    "FAILED", f"{request.key} is {error:.3f} from transformers, where {tolerance:.3f} is allowed"
                )
    return Cell(verdict, detail)


@functools.cache
def _checkpoint(name, scratch):
    model = save_family(name, scratch / name)
    adapter = Reference(name, model).random_adapter()
    as_engines_get_it = {layer.replace("language_model.", ""): pair for layer, pair in adapter.items()}
    return model, adapter, save_lora(as_engines_get_it, scratch / f"{name}-adapter")


def _requests(side, *, scores):
    """Uneven, with a shared start, and on both sides of a sliding window's length."""
    draw = random.Random(0)

    def tokens(count):
        return draw.choices(range(20, 260), k=count)

    shots = tokens(4 * WINDOW)
    prompts = [tokens(5), shots + tokens(3), shots + tokens(9)]
    lengths = (_NEW_TOKENS, _NEW_TOKENS // 2, _NEW_TOKENS)
    requests = [Request(f"{side} text {number}", prompt, lengths[number]) for number, prompt in enumerate(prompts)]
    for number, prompt in enumerate(prompts if scores else []):
        choices = [(tokens(count), count) for count in (1, 1, 3, 7)]
        requests.append(Request(f"{side} choices {number}", prompt, 1, continuations=choices))
    return requests


def _loglikelihoods(reference, request):
    return [reference.loglikelihood(request.token_ids + tail, count) for tail, count in request.continuations]


def _gap(first, second):
    return max((abs(ours - theirs) for ours, theirs in zip(first, second, strict=True)), default=0)


def _largest_gap(exact, rounded, requests):
    """What rounding alone does to transformers' own results."""
    return max(_gap(_loglikelihoods(exact, request), _loglikelihoods(rounded, request)) for request in requests)


def _error(reference, request, completion):
    if request.continuations:
        return _gap(completion.loglikelihoods, _loglikelihoods(reference, request))
    return reference.shortfall(request.token_ids, completion.token_ids)
