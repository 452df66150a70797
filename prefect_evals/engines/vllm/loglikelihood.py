"""Log-likelihoods on vLLM, from its prefix cache.

Before 0.34, asking for a prompt's own log-probabilities turns that cache off. There, a short continuation is scored a
token at a time, each as the output of a call.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from vllm import SamplingParams
from vllm.v1.request import Request as VllmRequest

from prefect_evals.engines.worker.loglikelihood import Chain, Sums, chains_of
from prefect_evals.engines.worker.protocol import Request

_CACHES_UNTIL_SCORED = hasattr(VllmRequest, "get_prefix_cache_hit_limit")
# Each call computes again what follows the last whole block in the cache.
_MOST_CALLS_A_CHAIN = 1 if _CACHES_UNTIL_SCORED else 4
_MOST_IDS_A_CALL = 128


class ScoringCall(NamedTuple):
    key: str
    chain: Chain
    sums: Sums
    request: Request

    @property
    def parameters(self) -> Any:
        ids, wanted = self.chain
        following = sorted({target.token for target in wanted if target.position == len(ids) - 1})
        first = min(target.position for target in wanted)
        prompt = {"prompt_logprobs": 0} if first < len(ids) - 1 else {}
        if prompt and _CACHES_UNTIL_SCORED and not self.request.media:
            prompt |= {"prompt_logprob_start": first, "skip_reading_prefix_cache": False}
        return SamplingParams(max_tokens=1, temperature=0, detokenize=False, logprob_token_ids=following, **prompt)

    def prompt_tokens(self, fed: int) -> int:
        """Of the request's first context, given the chain's length once its images were expanded."""
        tail, scored = self.request.continuations[0]
        return fed - len(self.chain.ids) + len(self.request.token_ids) + len(tail) - scored

    def read(self, result: Any) -> None:
        (output,) = result.outputs
        for target in self.chain.wanted:
            if target.position == len(self.chain.ids) - 1:
                found = output.logprobs[0][target.token]
                self.sums.add(target, found.logprob, is_top=output.token_ids[0] == target.token)
            else:
                # From the end, since images move the positions.
                found = result.prompt_logprobs[target.position + 1 - len(self.chain.ids)][target.token]
                self.sums.add(target, found.logprob, is_top=found.rank == 1)


def calls_for(request: Request) -> list[ScoringCall]:
    sums = Sums(request)
    return [ScoringCall(request.key, part, sums, request) for chain in chains_of(request) for part in _parts(chain)]


def _parts(chain: Chain) -> Iterator[Chain]:
    positions = sorted({target.position for target in chain.wanted})
    if len(positions) > _MOST_CALLS_A_CHAIN:
        yield chain
        return
    for position in positions:
        wanted = [target for target in chain.wanted if target.position == position]
        for start in range(0, len(wanted), _MOST_IDS_A_CALL):
            yield Chain(chain.ids[: position + 1], wanted[start : start + _MOST_IDS_A_CALL])
