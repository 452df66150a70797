"""Set a key that is written as a path, such as `generation.temperature`, in a spec's plain data."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from prefect_evals.errors import suggest

_NAMED_BY_USERS = ("candidates", "benchmarks")
# The key for which a section's short form stands.
_SHORTHANDS = {"engine": "name", "adapter": "path", "scorers": "name", "shots": "count"}
# The keys inside these hold dots themselves.
_FLAT = ("grid", "floors", "max_drop", "min_recovery", "max_broken", "rule", "overall")


def with_key(section: Any, path: str, value: Any, parent: str = "") -> Any:
    """A copy, so that what YAML's aliases share stays as it is. Raises `ValueError` for a path that leads nowhere."""
    if isinstance(section, BaseModel):
        section = section.model_dump(exclude_unset=True)
    if isinstance(section, list):
        index, _, rest = path.partition(".")
        if not (index.isdecimal() and int(index) < len(section)):
            raise ValueError(f"`{parent}` is a list of {len(section)}. Name an item by its position, from 0")
        changed = list(section)
        changed[int(index)] = with_key(section[int(index)], rest, value, parent) if rest else value
        return changed
    if not isinstance(section, Mapping):
        section = {_SHORTHANDS[parent]: section} if section and parent in _SHORTHANDS else {}
    # A name that exists may hold a dot.
    existing = [key for key in map(str, section) if f"{path}.".startswith(f"{key}.")]
    key = max(existing, key=len, default=path if parent in _FLAT else path.partition(".")[0])
    if key == path:
        return {**section, key: value}
    if parent in _NAMED_BY_USERS and key not in section:
        raise ValueError(f"`{parent}` has no {key!r}. {suggest(key, map(str, section))}")
    return {**section, key: with_key(section.get(key), path.removeprefix(f"{key}."), value, key)}
