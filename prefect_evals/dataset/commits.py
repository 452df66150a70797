"""Note the commit at which each dataset on the Hub is read, whichever part of a plan reads it."""

import contextvars
import re
from collections.abc import Iterator
from contextlib import contextmanager

from prefect_evals.spec import HubData

Commits = dict[str, str]
"""By the dataset's id, with `@` and the revision if the spec names one."""

_COMMIT = re.compile(r"hf://datasets/[^@]+@([0-9a-f]{40})/")
_noted: contextvars.ContextVar[Commits] = contextvars.ContextVar("commits")


@contextmanager
def noting_commits() -> Iterator[Commits]:
    commits: Commits = {}
    token = _noted.set(commits)
    try:
        yield commits
    finally:
        _noted.reset(token)


def note_commit(source: HubData, files: list[str]) -> None:
    """`datasets` has put it in the address of each file. A local folder has none."""
    if found := next(filter(None, map(_COMMIT.match, files)), None):
        _noted.get({})["@".join(filter(None, [source.hub, source.revision]))] = found[1]
