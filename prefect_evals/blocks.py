"""A store's block type, and reading blocks. Prefect's servers and workers import this module, so it stays light."""

import functools
import re
from typing import Any

import httpx
from prefect.blocks.core import Block
from prefect.blocks.fields import SecretDict
from prefect.blocks.system import Secret
from prefect.context import FlowRunContext, TaskRunContext
from prefect.settings import get_current_settings
from pydantic import Field, field_validator

from prefect_evals.errors import InputError

__all__ = ["EvalsStore"]


class EvalsStore(Block):
    """A bucket or a folder for prefect-evals, with its credentials. `block://NAME/PATH` names a place in it."""

    _block_type_name = "Evals Store"
    _block_type_slug = "evals-store"

    url: str = Field(description="Such as s3://evals, gs://evals/team or /mnt/evals.")
    options: SecretDict = Field(
        default_factory=lambda: SecretDict({}),
        description='fsspec\'s options for it, such as {"key": "...", "secret": "...", "endpoint_url": "..."}.',
    )
    public_url: str | None = Field(
        default=None,
        description="The address under which a browser can open its files, such as https://evals.example.com.",
    )

    @field_validator("url")
    @classmethod
    def _names_one_place(cls, url: str) -> str:
        if url.startswith("block://") or not (url.startswith("/") or "://" in url):
            raise ValueError("give a bucket's URL or an absolute path")
        return url

    @field_validator("public_url")
    @classmethod
    def _suits_a_link(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
            raise ValueError("give an http or https address with no login or query, since everyone sees the link")
        return url or None


@functools.cache
def store_block(name: str) -> EvalsStore:
    """Kept, so that a run goes on while the server is away."""
    block: EvalsStore = _load(EvalsStore, name)
    return block


@functools.cache
def read_secret_block(name: str) -> str:
    return str(_load(Secret, name).get())


def forget_blocks() -> None:
    store_block.cache_clear()
    read_secret_block.cache_clear()


def _load(kind: type[Block], name: str) -> Any:
    if not (get_current_settings().api.url or FlowRunContext.get() or TaskRunContext.get()):
        raise InputError(f"block://{name} is kept on a Prefect server. Set PREFECT_API_URL to it.")
    try:
        return kind.load(name, _sync=True)  # type: ignore[call-arg]
    except ValueError:
        noun = kind.get_block_type_name()
        raise InputError(f"There is no {noun} block named {name!r}. Create it, or check the name.") from None
    except httpx.HTTPError as error:
        raise InputError(f"Cannot read the block {name!r} ({type(error).__name__}). Check PREFECT_API_URL.") from None
