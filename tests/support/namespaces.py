"""Network and mount namespaces that last as long as a block, and leave the machine's own as they are."""

import contextlib
import shlex
import subprocess
from pathlib import Path

from prefect_evals.utils.processes import Tether


class Namespace:
    def __init__(self, pid):
        self.pid = pid
        self.enter = ["nsenter", f"--target={pid}", "--net", "--mount"]

    def run(self, command):
        subprocess.run([*self.enter, *shlex.split(command)], check=True)

    def view_of(self, path):
        """Where other processes find what it has at this path."""
        return Path(f"/proc/{self.pid}/root{path}")


@contextlib.contextmanager
def namespace_with_own(folder, size="256m"):
    """It has no network, an empty disk at `folder`, and no way to write the root file system."""
    mounts = [
        f"mount -t tmpfs -o size={size} tmpfs {shlex.quote(str(folder))}",
        "mount -t tmpfs tmpfs /dev/shm",
        "mount -o remount,bind,ro /",
    ]
    script = " && ".join([*mounts, "echo ready", "exec sleep infinity"])
    command = ["unshare", "--net", "--mount", "--propagation=private", "sh", "-c", script]
    holder = Tether(command, stdout=subprocess.PIPE, text=True)
    try:
        with holder.process.stdout as output:
            assert output.readline() == "ready\n", "Making a namespace needs root."
        yield Namespace(holder.process.pid)
    finally:
        holder.end()
