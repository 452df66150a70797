"""Records that are given in Python. They become a file in the cache, so that a spec stays small and holds no rows."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from prefect_evals.utils.cache import cached_folder
from prefect_evals.utils.json_text import digest, dumps

_FILE = "records.jsonl"
# Of Polars, Arrow and `datasets`.
_TO_RECORDS = ("to_dicts", "to_pylist", "to_list")


def is_inline(data: Any) -> bool:
    return isinstance(data, list | tuple) or any(hasattr(data, method) for method in (*_TO_RECORDS, "notna"))


def as_file(data: Any) -> str:
    records = _records_in(data)
    if not records or not all(isinstance(record, Mapping) for record in records):
        raise ValueError("expected a path, URL or glob, or a list of one or more records, each a dict")
    text = "".join(f"{dumps(_plain(record))}\n" for record in records)

    def write(folder: Path) -> None:
        (folder / _FILE).write_text(text, encoding="utf-8")

    return str(cached_folder("data", digest(text), write) / _FILE)


def _records_in(data: Any) -> list[Any]:
    if method := next((method for method in _TO_RECORDS if hasattr(type(data), method)), None):
        return list(getattr(data, method)())
    if not hasattr(data, "notna"):
        return list(data)
    if not data.columns.is_unique:
        raise ValueError("two of its columns have one name. Rename one")
    return list(data.astype(object).where(data.notna(), None).to_dict("records"))


def _plain(value: Any) -> Any:
    if hasattr(value, "getexif"):  # An image of Pillow's.
        from prefect_evals.media.images import as_png

        return {"bytes": as_png(value)}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def without_records(content: Any, key: str = "") -> Any:
    """Of a flow's parameters, which Prefect would store."""
    if isinstance(content, Mapping):
        return {name: without_records(value, name) for name, value in content.items()}
    return f"<{len(content)} records>" if key == "data" and is_inline(content) else content
