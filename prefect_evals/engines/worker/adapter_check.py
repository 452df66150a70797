"""A short request that shows whether an adapter changes the output. It is also an engine's warm-up."""

import dataclasses
from typing import NamedTuple

from prefect_evals.engines.worker.protocol import AdapterCheck, Request, Runner
from prefect_evals.errors import EngineError

CHECK_KEY = "adapter check"
CHECK_TEXT = "Then I said"
CHECK_TOKENS = 6
CHANGES_NOTHING = "the adapter changes nothing: its log-probabilities are the base model's. Check that it was trained"
PROVES_NOTHING = (
    "the engine gives no log-probabilities, and the check's text is the base model's: the adapter may not act"
)
# Above the rounding between two float32 runs of one model.
ROUNDING = 1e-4


class CheckOutput(NamedTuple):
    generated: list[int] | str
    logprobs: list[float]


def check_request(runner: Runner, prompt: list[int], *, generates: bool) -> Request:
    """An engine that only scores need not be able to generate."""
    if generates:
        return Request(CHECK_KEY, prompt, CHECK_TOKENS, logprobs=runner.gives_logprobs)
    tail = (prompt * CHECK_TOKENS)[:CHECK_TOKENS]
    return Request(CHECK_KEY, prompt, CHECK_TOKENS, continuations=[(tail, count + 1) for count in range(CHECK_TOKENS)])


def run_check(runner: Runner, request: Request) -> CheckOutput:
    """The runner must be idle: in a batch, other requests would change the rounding."""
    token_ids: list[int] = []
    logprobs: list[float] = []
    # A copy, since a runner may tell this check's updates from the last one's by identity.
    runner.add([dataclasses.replace(request)])
    try:
        while len(token_ids) < CHECK_TOKENS:
            for update in runner.step():
                if update.whole:
                    return CheckOutput(update.whole.text, update.whole.logprobs or update.whole.loglikelihoods or [])
                if update.starts_over:
                    token_ids, logprobs = [], []
                token_ids += update.token_ids
                logprobs += update.logprobs or ()
                if update.error and len(token_ids) < CHECK_TOKENS:
                    raise EngineError(update.error)
    finally:
        runner.end(CHECK_KEY)
    return CheckOutput(token_ids, logprobs)


def compare_outputs(base: CheckOutput, adapted: CheckOutput) -> AdapterCheck:
    differs = base.generated != adapted.generated
    if not base.logprobs or len(base.logprobs) != len(adapted.logprobs):
        return {"compared": "texts", "acts": differs or None}
    gap = max(abs(first - second) for first, second in zip(base.logprobs, adapted.logprobs, strict=True))
    return {"compared": "log-probabilities", "acts": differs or gap > ROUNDING, "difference": gap}
