"""The events and the asset through which other flows and automations learn of a run."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from prefect.assets import Asset, AssetProperties
from prefect.events import emit_event

from prefect_evals.errors import EvaluationFailed
from prefect_evals.store.documents import Summary
from prefect_evals.store.store import Store, slug
from prefect_evals.utils.json_text import JsonObject
from prefect_evals.utils.paths import is_url, redact


def versions_asset(store: str, name: str) -> Asset:
    """An evaluation's folder of versions. Each run materialises it."""
    folder = Store(store).shown(f"versions/{slug(name)}")
    # Prefect bars most punctuation from a key, even escaped.
    key = re.sub(r"[^\w:/.@=+~-]", "_", folder if is_url(folder) else f"file://{folder}")[:512]
    return Asset(key=key, properties=AssetProperties(name=name))


def facts_of(summary: Summary) -> JsonObject:
    facts: JsonObject = {key: summary[key] for key in ("name", "version", "uri", "complete", "limit", "requests")}
    if "stopped" in summary:
        facts["stopped"] = True
    if "best" in summary:
        facts["best"] = summary["best"]["candidate"]
    return facts


def announce_version(summary: Summary) -> None:
    if summary["new_version"]:
        _emit("version.published", summary["name"], facts_of(summary))


def announce_verdict(summary: Summary) -> None:
    if gate := summary["gate"]:
        facts: JsonObject = {key: gate[key] for key in ("verdict", "reason", "baseline", "limited", "promoted")}
        facts["candidates"] = {found["candidate"]: found["verdict"] for found in gate["candidates"]}
        _emit(f"gate.{gate['verdict']}", summary["name"], facts_of(summary) | facts | {"report": summary["report"]})


@contextmanager
def announcing_failure() -> Iterator[dict[str, str | None]]:
    """Yield the event's payload, to which the block adds the spec's `name` once it is known."""
    payload: dict[str, str | None] = {"name": None}
    try:
        yield payload
    except Exception as error:
        facts = facts_of(error.summary) if isinstance(error, EvaluationFailed) else {}
        _emit("run.failed", payload["name"], {**payload, **facts, "error": redact(str(error))[:2000]})
        raise


def _emit(event: str, name: str | None, payload: JsonObject) -> None:
    resource = {"prefect.resource.id": f"prefect-evals.evaluation.{slug(name or 'unknown')}"}
    emit_event(f"prefect-evals.{event}", resource | {"prefect.resource.name": name or "unknown"}, payload=payload)
