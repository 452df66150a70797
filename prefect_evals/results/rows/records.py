"""A stored row as users get it: with objects in place of JSON text, or flat, for a table."""

import re
from collections.abc import Iterable, Iterator

from prefect_evals.media.references import FIELD as MEDIA
from prefect_evals.store.documents import Manifest, SpecDump
from prefect_evals.store.versions import ArrowRecord
from prefect_evals.utils.json_text import Fields, as_text, loads

_BY_METRIC = ("scores", "extracted")
_QUESTION_KEYS = ("prompt", "document", "choices")
_JINJA_CODE = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_OWN_PROMPTS = (("instruction", "input"), ("messages",), ("prompt",))


def metrics_in(manifest: Manifest) -> list[str]:
    return list(dict.fromkeys(result["metric"] for result in manifest["metrics"]))


def with_objects(row: ArrowRecord) -> ArrowRecord:
    # What is null in both belongs to another benchmark.
    own = [metric for metric in row["scores"] or () if any(row[column][metric] is not None for column in _BY_METRIC)]
    by_metric = {column: {metric: row[column][metric] for metric in own} for column in _BY_METRIC}
    return row | {column: loads(row.get(column) or "null") for column in ("input", "transcript", "extras")} | by_metric


def score_columns(metrics: Iterable[str]) -> list[str]:
    """With a prefix, since a metric may have the name of another column."""
    return [f"scores.{metric}" for metric in metrics]


def with_score_columns(row: ArrowRecord) -> ArrowRecord:
    return row | dict(zip(score_columns(row["scores"]), row["scores"].values(), strict=True))


class Questions:
    """What a benchmark's records ask. A row's `prompt` would bury that in examples, and a `column` has none."""

    def __init__(self, manifest: Manifest, benchmark: str) -> None:
        definition: SpecDump = manifest["resolved"]["benchmarks"][benchmark]
        self._asking = _code_in(definition, _QUESTION_KEYS)
        self._answering = _code_in(definition, ("target", "target_index"))
        candidates = manifest["resolved"]["candidates"].values()
        self._not_asked = {MEDIA, definition.get("id"), *(candidate.get("column") for candidate in candidates)}

    def of(self, fields: Fields) -> str:
        names = _named_in(self._asking, fields) or _own_prompt(fields)
        # No other field may pass for the one that the prompt reads and the record lacks.
        lacks_its_question = bool(self._asking) and not names
        if not names:
            not_asked = self._not_asked.union(_named_in(self._answering, fields))
            names = [name for name in fields if name not in not_asked]
        if len(names) == 1 and not lacks_its_question:
            return _spelled(fields[names[0]])
        return "\n".join(f"{name}: {_spelled(fields[name])}" for name in names)


def _code_in(definition: SpecDump, keys: Iterable[str]) -> str:
    return " ".join(code for template in _templates(definition, keys) for code in _JINJA_CODE.findall(template))


def _templates(definition: SpecDump, keys: Iterable[str]) -> Iterator[str]:
    for key in keys:
        value = definition.get(key) or []
        yield from [value] if isinstance(value, str) else value


def _named_in(code: str, fields: Fields) -> list[str]:
    return [name for name in fields if name and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", code)]


def _own_prompt(fields: Fields) -> list[str]:
    names = next((names for names in _OWN_PROMPTS if fields.get(names[0])), ())
    return [name for name in names if fields.get(name)]


def _spelled(value: object) -> str:
    if isinstance(value, list) and value and all(isinstance(turn, dict) and "role" in turn for turn in value):
        # A final turn of the assistant's is the answer.
        turns = value[:-1] if value[-1]["role"] == "assistant" else value
        return "\n".join(f"{as_text(turn['role'])}: {_content(turn.get('content'))}" for turn in turns)
    return as_text(value)


def _content(content: object) -> str:
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        return " ".join(as_text(part.get("text") or f"[{part.get('type')}]") for part in content)
    return as_text(content)
