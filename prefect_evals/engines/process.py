"""Run one of the worker's jobs in a child process, and talk to it in lines of JSON."""

import contextlib
import json
import logging
import os
import queue
import signal
import subprocess
import threading
from collections import deque
from pathlib import Path
from typing import Any, Self

from prefect_evals.engines.worker.protocol import WARNING_MARK
from prefect_evals.errors import EngineCrash, EngineError
from prefect_evals.utils.processes import NO_USAGE_REPORTS, Tether
from prefect_evals.utils.threads import pause

logger = logging.getLogger(__name__)

_LAUNCHER = Path(__file__).parent / "worker" / "launch.py"


class WorkerProcess:
    def __init__(self, python: str, job: str, environment: dict[str, str] | None = None, **arguments: Any) -> None:
        self._messages: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._last_words: deque[str] = deque(maxlen=3)
        pipe = subprocess.PIPE
        try:
            variables = os.environ | NO_USAGE_REPORTS | (environment or {})
            self._tether = Tether([python, str(_LAUNCHER), job], stdin=pipe, stdout=pipe, stderr=pipe, env=variables)
        except OSError as error:
            raise EngineError(f"cannot start {python} ({error.strerror}). Check `engine.python`") from None
        self._process = self._tether.process
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()
        threading.Thread(target=self._read_messages, daemon=True).start()
        self.send(arguments)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._tether.end()
        with contextlib.suppress(BrokenPipeError):
            assert self._process.stdin
            self._process.stdin.close()

    def kill_its_group(self) -> None:
        """With the processes that it started."""
        # Until it has been waited for, no other process can have its id.
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def send(self, message: Any) -> None:
        assert self._process.stdin
        # If the child has died, `receive` says why.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(message, default=os.fspath).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self, timeout: float | None = None) -> dict[str, Any]:
        """The next message, or an empty one if none comes in time."""
        while True:
            pause()
            try:
                line = self._messages.get(timeout=timeout or 1)
                break
            except queue.Empty:
                if timeout:
                    return {}
        if line is None:
            status = self._process.wait()
            self._log_reader.join(timeout=2)
            how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            raise EngineCrash(": ".join(filter(None, [f"the engine's process {how}", " ".join(self._last_words)])))
        message: dict[str, Any] = json.loads(line)
        if "failure" in message:
            raise (EngineError if message["lasting"] else EngineCrash)(message["failure"])
        return message

    def _read_messages(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                # The rest is a start-up banner, or half a line from a child that was killed.
                if line.startswith(b"{") and line.endswith(b"}\n"):
                    self._messages.put(line)
        self._messages.put(None)

    def _read_log(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                text = line.decode(errors="replace").strip()
                if text.startswith(WARNING_MARK):
                    logger.warning(text.removeprefix(WARNING_MARK))
                elif text:
                    logger.debug("engine: %s", text)
                    self._last_words.append(text[-200:])


def run_job(python: str, job: str, **arguments: Any) -> Any:
    with WorkerProcess(python, job, **arguments) as child:
        return child.receive()["result"]
