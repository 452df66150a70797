"""What the sampler of vLLM's second model runner has room for. Beyond it, a step raises and ends every request."""

import os

from prefect_evals.engines.worker.protocol import Request
from prefect_evals.errors import RowError

_MOST_BIASES = 1024


def require_room(request: Request) -> None:
    sizes = (
        ("spellings", len(request.bad_words), "VLLM_MAX_NUM_BAD_WORDS", 128),
        ("tokens", sum(map(len, request.bad_words)), "VLLM_MAX_BAD_WORDS_TOTAL_TOKENS", 1024),
    )
    for noun, size, variable, default in sizes:
        most = int(os.environ.get(variable, default))
        if size > most:
            raise RowError(
                f"`bad_words` has {size} {noun}, with and without a leading space, and vLLM takes {most}. "
                f"List fewer, or raise {variable} in the engine's environment"
            )
    if len(request.logit_bias) > _MOST_BIASES:
        cause = f"`logit_bias` has {len(request.logit_bias)} entries, and vLLM takes {_MOST_BIASES}"
        raise RowError(f"{cause}. List fewer, or use another engine")
