"""The ways in which a record names an image. A source is a path, a URL, or the image itself in Base64."""

import base64
import contextlib
import functools
import re
from typing import Any

from prefect_evals.errors import RowError
from prefect_evals.utils.json_text import as_text, from_cell
from prefect_evals.utils.paths import redact

IMAGE_PARTS = ("image", "image_url", "input_image")
"""The types of a message's parts that are images."""
# As `datasets`, OpenAI, Anthropic and transformers write an image. Its content wins over its name.
_CONTENT_KEYS = ("bytes", "base64", "data")
_NAME_KEYS = ("image_url", "image", "source", "url", "path")
# How each of the formats begins in Base64, which is the form that a record gives to bytes.
_BARE_BASE64 = re.compile(r"(/9j/|iVBORw0KGg|UklGR|R0lGOD|Qk.{6}AAAA|SUkqA|TU0AK|AAAA..Z0eXBhdmlm)[\w+/=\s]{16,}")
_IMAGE_WORD = re.compile(r"image|img|picture|photo", re.IGNORECASE)
_SUFFIX = re.compile(r"\.(jpe?g|png|webp|gif|bmp|tiff?|avif)(\?.*)?$", re.IGNORECASE)
_LONGEST_SHOWN = 200


def sources_in(value: Any) -> list[str]:
    """Of a field's value, which may be a list. Nulls and blanks name no image."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with contextlib.suppress(RowError):  # A file's name may start so too.
            value = from_cell(value)
    if isinstance(value, list):
        return [source for item in value for source in sources_in(item)]
    if isinstance(value, dict):
        if any(value.values()) and value.keys().isdisjoint(("type", *_CONTENT_KEYS, *_NAME_KEYS)):
            # Its row fails, where passing over it would drop an image from a list.
            return [as_text(value)]
        content = next((value[key] for key in _CONTENT_KEYS if value.get(key)), None)
        if isinstance(content, str):
            return [content if content.startswith("data:") else f"data:;base64,{content}"]
        return next((sources_in(value[key]) for key in _NAME_KEYS if value.get(key)), [])
    text = "" if value is None else as_text(value).strip()
    return [text] if text else []


def is_embedded(source: str) -> bool:
    return source.startswith("data:") or bool(_BARE_BASE64.fullmatch(source))


def looks_like_an_image(source: str) -> bool:
    return bool(_SUFFIX.search(source[-2000:]) or _BARE_BASE64.fullmatch(base64_in(source)))


@functools.lru_cache(1024)
def is_named_for_images(field: str) -> bool:
    return bool(_IMAGE_WORD.search(field))


def base64_in(source: str) -> str:
    return source.partition(",")[2] if source.startswith("data:") else source


def embedded_bytes(source: str) -> bytes:
    try:
        return base64.b64decode(base64_in(source))
    except ValueError:
        raise RowError("is not valid Base64. Encode it again") from None


def shown(source: str) -> str:
    return "in the record" if is_embedded(source) else repr(redact(source)[:_LONGEST_SHOWN])
