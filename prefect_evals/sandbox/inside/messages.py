"""What passes between a run and a sandbox's supervisor, each as a line of JSON."""

from typing import NamedTuple

MEGABYTE = 2**20
DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")


class Setup(NamedTuple):
    """The first line."""

    module_path: list[str]
    preload: list[str]
    """Modules that are imported once, and not by each program."""
    scratch_root: str
    proc: int
    """A descriptor of the host's /proc."""
    landlock: list[str] | None
    """The paths that programs may read, unless bubblewrap has hidden the others already."""


class Job(NamedTuple):
    source: str
    cpu_seconds: int
    wall_seconds: float
    memory_mb: int
    processes: int
    disk_mb: int
    output_mb: int


class Outcome(NamedTuple):
    failure: str | None
    """Why the program did not run to its end."""
    result: str = ""
    """The text that it left in its variable `__result__`."""
