"""The one place where a request gets the key that covers all its content."""

from prefect_evals.dataset.prompts.continuations import Scorable
from prefect_evals.dataset.prompts.renderer import Encoded
from prefect_evals.engines.worker.loglikelihood import common_length
from prefect_evals.engines.worker.protocol import Request
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.sampling_params import Settings
from prefect_evals.utils.json_text import digest


def make_request(generator: ResolvedModel, prompt: Encoded, fields: Settings, draw: tuple[int | str, ...]) -> Request:
    """`draw` is the run's seed, the sample's id, the repeat and any step. `fields` holds only the settings that act."""
    fields = fields | {"max_tokens": prompt.max_tokens}
    if prompt.messages:
        fields["messages"] = prompt.messages
    if "temperature" in fields:
        fields["seed"] = int(digest(*draw)[:8], 16)
    if "min_tokens" in fields:
        fields["min_tokens"] = min(fields["min_tokens"], prompt.max_tokens)
    return Request(digest(generator.key, prompt.token_ids, fields), prompt.token_ids, **fields)


def scoring_request(generator: ResolvedModel, texts: list[Scorable]) -> Request:
    """One for all of a sample's texts, so that what they share reaches one engine together."""
    first = texts[0].ids
    shared = min(min(common_length(first, text.ids), len(text.ids) - text.scored) for text in texts)
    tails = [(text.ids[shared:], text.scored) for text in texts]
    # The longest tail stands for the new tokens, so that an engine is sized for it.
    longest = max(len(tail) for tail, _ in tails)
    return Request(digest(generator.key, first[:shared], tails), first[:shared], longest, continuations=tails)
