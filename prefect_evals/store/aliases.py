"""Aliases. Each promotion is a file with the next number, which only one writer can create. The last one holds."""

import datetime
import socket
from typing import Any

from prefect_evals.store.store import Store, slug

Promotion = dict[str, Any]


def aliases_of(store: Store, name: str) -> dict[str, str]:
    """The version that each names now."""
    return aliased_in(store, slug(name))


def aliased_in(store: Store, folder: str) -> dict[str, str]:
    files = {alias: store.names_in(f"aliases/{folder}/{alias}") for alias in store.names_in(f"aliases/{folder}")}
    return {
        alias: store.read_json(f"aliases/{folder}/{alias}/{names[-1]}")["version"]
        for alias, names in files.items()
        if names
    }


def promotions(store: Store, name: str, alias: str) -> list[Promotion]:
    """Newest first."""
    folder = f"aliases/{slug(name)}/{alias}"
    return [store.read_json(f"{folder}/{file}") for file in reversed(store.names_in(folder))]


def move_alias(
    store: Store, name: str, version: str, alias: str, facts: dict[str, Any], *, expected: str | None
) -> Promotion | None:
    """`None` if the alias names neither the expected version nor this one, since another promotion came first."""
    folder = f"aliases/{slug(name)}/{alias}"
    while True:
        earlier = store.names_in(folder)
        latest: Promotion = store.read_json(f"{folder}/{earlier[-1]}") if earlier else {"version": None, "number": 0}
        promotion = {"name": name, "alias": alias, "version": version, "previous": latest["version"]}
        if latest["version"] not in (expected, version):
            return None
        # A number gives the order, since hosts' clocks differ.
        number, moment = latest["number"] + 1, datetime.datetime.now(datetime.UTC).isoformat()
        record = promotion | facts | {"number": number, "time": moment, "host": socket.gethostname()}
        if latest["version"] == version or store.create_json(f"{folder}/{number:08}.json", record):
            return promotion
