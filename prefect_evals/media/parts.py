"""Messages whose content is a list of parts, as chat templates and OpenAI's API take images."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from prefect_evals.utils.json_text import JsonObject

Offsets = Sequence[int]
"""The places in a message's text before which its images stand."""


def as_parts(text: str, offsets: Offsets, image_part: Callable[[], JsonObject]) -> list[JsonObject]:
    parts: list[JsonObject] = []
    start = 0
    for offset in offsets:
        if offset > start:
            parts.append({"type": "text", "text": text[start:offset]})
        parts.append(image_part())
        start = offset
    if text[start:] or not offsets:
        parts.append({"type": "text", "text": text[start:]})
    return parts


def with_texts_replaced(value: Any, replacements: Mapping[str, str]) -> Any:
    """Of plain data: each text that is one of these, whole."""
    if isinstance(value, dict):
        return {name: with_texts_replaced(item, replacements) for name, item in value.items()}
    if isinstance(value, list):
        return [with_texts_replaced(item, replacements) for item in value]
    return replacements.get(value.strip(), value) if isinstance(value, str) else value


def with_data_urls(value: Any, files: Sequence[str]) -> Any:
    """Each reference to one of these copies gives way to the image itself."""
    from prefect_evals.media.images import as_data_url, read_stored

    text = json.dumps(value)
    by_reference = {"/".join(file.split("/")[-2:]): file for file in files}
    urls = {reference: as_data_url(read_stored(file)) for reference, file in by_reference.items() if reference in text}
    return with_texts_replaced(value, urls)
