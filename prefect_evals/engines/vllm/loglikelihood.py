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
        following = sorted({each.token for each in wanted if each.position == len(ids) - 1})
        prompt = {"prompt_logprobs": 0} if any(each.position < len(ids) - 1 for each in wanted) else {}
        return SamplingParams(max_tokens=1, temperature=0, detokenize=False, logprob_token_ids=following, **prompt)

    def read(self, result: Any) -> None:
        (output,) = result.outputs
        for each in self.chain.wanted:
            if each.position == len(self.chain.ids) - 1:
                self.sums.add(each, output.logprobs[0][each.token].logprob, is_top=output.token_ids[0] == each.token)
            else:
                odds = result.prompt_logprobs[each.position + 1][each.token]
                self.sums.add(each, odds.logprob, is_top=odds.rank == 1)


def calls_for(request: Request) -> list[ScoringCall]:
    sums = Sums(request)
    return [ScoringCall(request.key, part, sums) for chain in chains_of(request) for part in _parts(chain)]


def _parts(chain: Chain) -> Iterator[Chain]:
    positions = sorted({each.position for each in chain.wanted})
    if len(positions) > _MOST_CALLS_A_CHAIN:
        yield chain
        return
    for position in positions:
        wanted = [each for each in chain.wanted if each.position == position]
        for start in range(0, len(wanted), _MOST_IDS_A_CALL):
            yield Chain(chain.ids[: position + 1], wanted[start : start + _MOST_IDS_A_CALL])
