"""The one folder in which a program may write, and how much it has written there."""

import os
import stat
import tempfile
from typing import Self

from prefect_evals.sandbox.inside.messages import MEGABYTE

_MOST_FILES = 500


class Scratch:
    def __init__(self, root: str, disk_mb: int) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="prefect-evals-program-", dir=root)
        self.path = self._folder.name
        self._disk_mb = disk_mb
        # By inode. A file that is deleted while it is open still takes room, so each is held and goes on counting.
        self._held: dict[int, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for descriptor in self._held.values():
            os.close(descriptor)
        self._folder.cleanup()

    def excess(self) -> str | None:
        """The limit that the program has passed, if any."""
        try:
            self._hold_files_in(self.path)
        except OSError as error:
            return f"it made a folder that cannot be measured ({error.strerror})"
        if len(self._held) > _MOST_FILES:
            return f"it made more than {_MOST_FILES} files"
        files = (status for status in map(os.fstat, self._held.values()) if stat.S_ISREG(status.st_mode))
        if sum(status.st_size for status in files) > self._disk_mb * MEGABYTE:
            return f"it wrote more than {self._disk_mb} MB to files"
        return None

    def _hold_files_in(self, root: str) -> None:
        folders = [root]
        while folders and len(self._held) <= _MOST_FILES:
            try:
                entries = list(os.scandir(folders.pop()))
            except (FileNotFoundError, NotADirectoryError):  # The program goes on meanwhile.
                continue
            for entry in entries:
                if entry.inode() not in self._held:
                    self._hold(entry.path)
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)

    def _hold(self, path: str) -> None:
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except (FileNotFoundError, NotADirectoryError):
            return
        if self._held.setdefault(os.fstat(descriptor).st_ino, descriptor) != descriptor:
            os.close(descriptor)
