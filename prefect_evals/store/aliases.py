"""Aliases. Each promotion is a file with the next number, which only one writer can create. The last one holds."""

import datetime
import socket
from typing import Literal, TypedDict

from prefect_evals.store.gate_results import Verdict
from prefect_evals.store.store import Store, slug

Promoter = Literal["hand", "gate"]


class Promotion(TypedDict):
    """What `promote` returns."""

    name: str
    alias: str
    version: str
    previous: str | None


class PromotionRecord(Promotion):
    by: Promoter
    verdict: Verdict | None
    number: int
    """It gives the order, since hosts' clocks differ."""
    time: str
    host: str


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


def promotions(store: Store, name: str, alias: str) -> list[PromotionRecord]:
    """Newest first."""
    folder = f"aliases/{slug(name)}/{alias}"
    return [store.read_json(f"{folder}/{file}") for file in reversed(store.names_in(folder))]


def move_alias(
    store: Store, name: str, version: str, alias: str, *, by: Promoter, verdict: Verdict | None, expected: str | None
) -> Promotion | None:
    """`None` if the alias names neither the expected version nor this one, since another promotion came first."""
    folder = f"aliases/{slug(name)}/{alias}"
    while True:
        earlier = store.names_in(folder)
        latest: PromotionRecord | None = store.read_json(f"{folder}/{earlier[-1]}") if earlier else None
        promotion = Promotion(name=name, alias=alias, version=version, previous=latest["version"] if latest else None)
        if promotion["previous"] == version:
            return promotion
        if promotion["previous"] != expected:
            return None
        number = latest["number"] + 1 if latest else 1
        now = datetime.datetime.now(datetime.UTC).isoformat()
        record = PromotionRecord(
            **promotion, by=by, verdict=verdict, number=number, time=now, host=socket.gethostname()
        )
        if store.create_json(f"{folder}/{number:08}.json", record):
            return promotion
