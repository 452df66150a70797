"""Child processes that report no usage and never outlive this one, even after `kill -9`."""

import contextlib
import os
import signal
import subprocess
import sys
from typing import Any

NO_USAGE_REPORTS = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
    "TRTLLM_NO_USAGE_STATS": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "WANDB_ERROR_REPORTING": "false",
}

# A process of its own, because a child that is deep in native code cannot notice that its parent has gone.
_WATCHDOG = "import os, sys; sys.stdin.read(); os.killpg(int(sys.argv[1]), 9)"


def turn_off_usage_reports() -> None:
    os.environ.update(NO_USAGE_REPORTS)


class Tether:
    """Starts a process, with a watchdog that kills its group when this process's end of a pipe closes."""

    def __init__(self, args: list[str], **options: Any) -> None:
        # In groups of their own, a signal to ours reaches only us, and we end them after saving their work.
        self.process = subprocess.Popen(args, process_group=0, **options)
        self._is_killed = False
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(self.process.pid)],
            process_group=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def kill(self) -> None:
        """With the processes that it started, which may have outlived it."""
        if not self._is_killed:
            self._is_killed = True
            # macOS refuses to signal a group of zombies.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def end(self) -> None:
        self.kill()
        self._watchdog.kill()
        self._watchdog.communicate()
        self.process.wait()
