"""Aliases. Each promotion is a new file, so two at once lose nothing, and the last by name is the one that holds."""

import datetime
import socket
import uuid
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


def record_promotion(store: Store, name: str, version: str, alias: str, facts: dict[str, Any]) -> Promotion:
    folder = f"aliases/{slug(name)}/{alias}"
    earlier = store.names_in(folder)
    previous: Promotion = store.read_json(f"{folder}/{earlier[-1]}") if earlier else {"version": None, "number": 0}
    promotion = {"name": name, "alias": alias, "version": version, "previous": previous["version"]}
    if version != previous["version"]:
        # A number gives the order, since hosts' clocks differ.
        moment, number = datetime.datetime.now(datetime.UTC), previous["number"] + 1
        record = promotion | facts | {"number": number, "time": moment.isoformat(), "host": socket.gethostname()}
        store.write_json(f"{folder}/{number:08}-{moment:%Y%m%d%H%M%S%f}-{uuid.uuid4().hex[:8]}.json", record)
    return promotion
