"""Give a request its key: a hash of the model's fingerprint, the prompt and the settings.

A conversation with tools, and each of its steps, derives its own key from this one in `tools/loop/agent.py`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from prefect_evals.dataset.prompts.continuations import Scorable
from prefect_evals.dataset.prompts.renderer import Encoded
from prefect_evals.engines.worker.loglikelihood import common_length
from prefect_evals.engines.worker.protocol import MediaInput, Request
from prefect_evals.models.model import Model
from prefect_evals.planning.sampling_params import RequestFields
from prefect_evals.utils.json_text import digest


def make_request(fingerprint: str, prompt: Encoded, fields: RequestFields, draw: tuple[int | str, ...]) -> Request:
    """`draw` seeds a sampled request. It is the run's seed, the sample's id, the repeat and any step."""
    fields = fields | {"max_tokens": prompt.max_tokens}
    if prompt.messages:
        fields["messages"] = prompt.messages
    if "temperature" in fields:
        fields["seed"] = int(digest(*draw)[:8], 16)
    if isinstance(min_tokens := fields.get("min_tokens"), int):
        fields["min_tokens"] = min(min_tokens, prompt.max_tokens)
    return Request(digest(fingerprint, prompt.token_ids, fields), prompt.token_ids, **cast(Any, fields))


def scoring_request(fingerprint: str, texts: list[Scorable]) -> Request:
    """One for all of a sample's texts, so that what they share reaches one engine together."""
    first = texts[0].ids
    shared = min(min(common_length(first, text.ids), len(text.ids) - text.scored) for text in texts)
    tails = [(text.ids[shared:], text.scored) for text in texts]
    # The longest tail stands for the new tokens, so that an engine is sized for it.
    longest = max(len(tail) for tail, _ in tails)
    return Request(digest(fingerprint, first[:shared], tails), first[:shared], longest, continuations=tails)


def with_media(
    request: Request, model: Model, files: Sequence[str] | None, prompt: str | None, placeholder: str | None
) -> Request:
    """The images' digests and the processor's settings enter the key. A request without images keeps its own."""
    if not files:
        return request
    media = MediaInput(files=list(files))
    if model.processor and prompt and placeholder:
        media |= {"prompt": prompt, "placeholder": placeholder, "processor": model.processor.settings}
    return replace(request, key=digest(request.key, media), media=media | {"context": model.context or 0})
