"""Log-likelihoods on vLLM. Asking for a prompt's own turns the prefix cache off, so that is left to long texts."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from vllm import SamplingParams

from prefect_evals.engines.worker.loglikelihood import Chain, Sums, chains_of
from prefect_evals.engines.worker.protocol import Request

# Each call computes again what follows the last whole block in the cache.
_MOST_CALLS_A_CHAIN = 4
_MOST_IDS_A_CALL = 128


class ScoringCall(NamedTuple):
    key: str
    chain: Chain
    sums: Sums

    @property
    def parameters(self) -> Any:
        ids, wanted = self.chain
        following = sorted({target.token for target in wanted if target.position == len(ids) - 1})
        prompt = {"prompt_logprobs": 0} if any(target.position < len(ids) - 1 for target in wanted) else {}
        return SamplingParams(max_tokens=1, temperature=0, detokenize=False, logprob_token_ids=following, **prompt)

    def read(self, result: Any) -> None:
        (output,) = result.outputs
        for target in self.chain.wanted:
            if target.position == len(self.chain.ids) - 1:
                found = output.logprobs[0][target.token]
                self.sums.add(target, found.logprob, is_top=output.token_ids[0] == target.token)
            else:
                found = result.prompt_logprobs[target.position + 1][target.token]
                self.sums.add(target, found.logprob, is_top=found.rank == 1)


def calls_for(request: Request) -> list[ScoringCall]:
    sums = Sums(request)
    return [ScoringCall(request.key, part, sums) for chain in chains_of(request) for part in _parts(chain)]


def _parts(chain: Chain) -> Iterator[Chain]:
    positions = sorted({target.position for target in chain.wanted})
    if len(positions) > _MOST_CALLS_A_CHAIN:
        yield chain
        return
    for position in positions:
        wanted = [target for target in chain.wanted if target.position == position]
        for start in range(0, len(wanted), _MOST_IDS_A_CALL):
            yield Chain(chain.ids[: position + 1], wanted[start : start + _MOST_IDS_A_CALL])
