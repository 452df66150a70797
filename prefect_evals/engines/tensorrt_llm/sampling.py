"""How to ask TensorRT-LLM's sampler for what a request means, through its library or through Triton."""

from typing import Any

from prefect_evals.engines.worker.protocol import LoadConfig, Request

TensorRtSettings = dict[str, Any]

NO_END = -1


def main_end(request: Request, load_config: LoadConfig) -> int:
    """The one end token that the sampler can be told of."""
    return load_config.eos_id if load_config.eos_id in request.end_ids else next(iter(request.end_ids), NO_END)


def end_id(request: Request, load_config: LoadConfig) -> int:
    """The sampler drops this token, which hides why a completion ended. Only `min_tokens` and beams need it named."""
    return main_end(request, load_config) if request.min_tokens or request.beams > 1 else NO_END


def sampling(request: Request) -> TensorRtSettings:
    """Only the settings that have an effect, by the library's names."""
    given = {name: getattr(request, name) for name in ("min_tokens", "presence_penalty", "frequency_penalty")}
    settings = {name: value for name, value in given.items() if value}
    if request.repetition_penalty != 1:
        settings["repetition_penalty"] = request.repetition_penalty
    if request.beams > 1:
        # Its own default would favour short completions, unlike the other engines'.
        return settings | {"length_penalty": 1.0}
    if not request.temperature:
        return settings | {"top_k": 1}
    # Without `top_p`, a temperature leaves it greedy.
    settings |= {"temperature": request.temperature, "top_p": request.top_p, "seed": request.seed}
    return settings | ({"top_k": request.top_k} if request.top_k else {})


def dense_bias(request: Request, load_config: LoadConfig) -> list[float]:
    assert load_config.vocab_size
    bias = [0.0] * load_config.vocab_size
    for token, amount in request.logit_bias:
        bias[token] = amount
    return bias
