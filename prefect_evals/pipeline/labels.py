"""What a run's record says of its occasion: the user's note and tags, and the git commit."""

import os
import subprocess
from collections.abc import Mapping

from prefect_evals.spec import SpecSource
from prefect_evals.store.documents import RunLabels
from prefect_evals.utils.json_text import storable
from prefect_evals.utils.paths import absolute, is_url

_GIT_SECONDS = 10


def labels_of(source: SpecSource, note: str | None = None, tags: Mapping[str, str] | None = None) -> RunLabels:
    """The commit is that of the spec's folder, or of the working directory for a spec that is no local file."""
    location = absolute(os.fspath(source).strip()) if isinstance(source, str | os.PathLike) else None
    folder = os.path.dirname(location) if location and not is_url(location) else "."
    stored_tags = {storable(key): storable(value) for key, value in (tags or {}).items()}
    return RunLabels(note=note and storable(note), tags=stored_tags, git_commit=_git_commit(folder))


def _git_commit(folder: str) -> str | None:
    command = ["git", "-C", folder, "rev-parse", "--verify", "HEAD"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=_GIT_SECONDS).stdout.strip()
    except (OSError, subprocess.SubprocessError):  # There is no git, no repository, or no commit yet.
        return None
