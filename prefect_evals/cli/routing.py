"""Whether a command goes through Prefect, found without importing Prefect wherever that can be done."""

import os
import re
from pathlib import Path

from prefect_evals.errors import InputError
from prefect_evals.spec import Spec
from prefect_evals.utils.paths import BLOCK


def needs_prefect(spec: Spec) -> bool:
    if has_a_server():
        return True
    for name, candidate in spec.candidates.items():
        if candidate.pool:
            raise InputError(f"candidate {name!r}: a `pool` needs a Prefect server. Set PREFECT_API_URL, or remove it.")
    engines = [candidate.engine.model_dump_json() for candidate in spec.candidates.values() if candidate.engine]
    # A location in a block takes a configured server. A key in one may also be in the temporary server's database.
    has_a_block = any(f'"{BLOCK}' in engine for engine in engines)
    return has_a_block or any(candidate.ray for candidate in spec.candidates.values())


def has_a_server() -> bool:
    # The environment overrides all of Prefect's files.
    if "PREFECT_API_URL" in os.environ:
        return bool(os.environ["PREFECT_API_URL"])
    if not _may_name_a_server():
        return False
    from prefect_evals.tasks.temporary_server import configured_url

    return bool(configured_url())


def _may_name_a_server() -> bool:
    """Whether any file from which Prefect takes settings could. If so, Prefect reads them by its own rules."""
    home = os.environ.get("PREFECT_HOME") or "~/.prefect"
    signs = {
        os.environ.get("PREFECT_PROFILES_PATH") or f"{home}/profiles.toml": rb"api_url",
        ".env": rb"prefect_",
        "prefect.toml": rb"",
        "pyproject.toml": rb"tool\W+prefect",
    }
    files = {Path(name).expanduser(): sign for name, sign in signs.items()}
    return any(file.is_file() and re.search(sign, file.read_bytes(), re.IGNORECASE) for file, sign in files.items())
