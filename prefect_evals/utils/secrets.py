"""A spec names where a secret is, and never holds one."""

import os
import re
from collections.abc import Mapping

from prefect_evals.errors import InputError
from prefect_evals.utils.json_text import RawConfig
from prefect_evals.utils.paths import BLOCK

_ENV = "env://"
_REFERENCE = re.compile(r"env://[A-Za-z_]\w*|block://[a-z0-9-]+")
_SOUNDS_SECRET = re.compile("auth|key|token|secret|cookie|password|credential", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]+")
_HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")
_WAY_OUT = "Write env://NAME for a variable of the environment, or block://NAME for a Secret block"


def is_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text))


def require_reference(text: str) -> str:
    if not is_reference(text):
        raise ValueError(f"a spec is recorded, so it cannot hold a key. {_WAY_OUT}")
    return text


def require_safe_header(name: str, value: str) -> None:
    if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
        raise ValueError("a header's name and value must each be one line of plain ASCII. Correct them")
    if _holds_a_secret(name, value):
        raise ValueError(f"a spec is recorded, so it cannot hold the value of {name}. {_WAY_OUT}")


def masked(engine: RawConfig) -> RawConfig:
    """An engine's options that have not been checked yet, such as a flow's parameter, fit to be recorded."""
    shown = {key: "***" if key == "api_key" and _holds_a_secret(key, value) else value for key, value in engine.items()}
    headers = shown.get("headers")
    if isinstance(headers, Mapping):
        shown["headers"] = {name: "***" if _holds_a_secret(name, value) else value for name, value in headers.items()}
    return shown


def read_secret(reference: str, *, may_be_unset: bool = False) -> str:
    if reference.startswith(BLOCK):
        from prefect_evals.blocks import read_secret_block

        secret = read_secret_block(reference.removeprefix(BLOCK)).strip()
    else:
        secret = os.environ.get(reference.removeprefix(_ENV), "").strip()
    if not secret and not may_be_unset:
        raise InputError(f"{reference} is unset or empty. Set it where the candidate runs")
    if secret and not _HEADER_VALUE.fullmatch(secret):
        raise InputError(f"{reference} is not one line of plain ASCII, so no header can carry it. Set it again")
    return secret


def _holds_a_secret(name: object, value: object) -> bool:
    return value is not None and bool(_SOUNDS_SECRET.search(str(name))) and not is_reference(str(value))
