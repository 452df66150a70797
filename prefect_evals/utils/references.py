"""What may follow the `@` of a reference."""

import re


def is_version(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]*", text))


def require_alias(text: str) -> str:
    if not re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", text) or len(text) > 60:
        raise ValueError("an alias is up to 60 lower-case letters, digits and dashes, such as production or eu-live")
    if is_version(text):
        raise ValueError(f"{text!r} could be the start of a version's id. Choose an alias with a letter after f")
    return text
