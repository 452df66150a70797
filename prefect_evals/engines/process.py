"""The parent's end of a worker process. `worker/messages.py` has the messages that pass between them."""

import contextlib
import logging
import os
import queue
import re
import subprocess
import threading
from collections import deque
from pathlib import Path
from typing import Self

from prefect_evals.engines.worker.messages import WARNING_PREFIX, Failure, Message, Result, as_line, read_message
from prefect_evals.errors import EngineCrash, EngineError
from prefect_evals.utils.json_text import JsonObject
from prefect_evals.utils.processes import NO_USAGE_REPORTS, Tether
from prefect_evals.utils.threads import pause

logger = logging.getLogger(__name__)

_LAUNCHER = Path(__file__).parent / "worker" / "launch.py"
# The last line of a traceback in vLLM's log, where it leaves the errors of the processes that it starts.
_LOGGED_ERROR = re.compile(r"(?:^|\) )ERROR [^]]*\] ([\w.]*(?:Error|Exception): .+)")


class WorkerProcess:
    def __init__(self, python: str, job: str, environment: dict[str, str] | None = None, **arguments: object) -> None:
        self._messages: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._log_tail: deque[str] = deque(maxlen=3)
        self._logged_error: str | None = None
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
        self._tether.kill()

    def send(self, message: Message | JsonObject) -> None:
        assert self._process.stdin
        # If the worker has died, `receive` says why.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(as_line(message).encode())
            self._process.stdin.flush()

    def receive(self, timeout: float) -> Message | None:
        """The next message, unless none comes in time. A `Failure`, or the worker's end, is raised."""
        pause()
        try:
            line = self._messages.get(timeout=timeout)
        except queue.Empty:
            if self._process.poll() is not None:
                self.kill_its_group()  # Its children hold its output open.
            return None
        if line is None:
            raise EngineCrash(self._how_it_ended())
        message = read_message(line)
        if isinstance(message, Failure):
            raise (EngineError if message.is_permanent else EngineCrash)(self._with_its_cause(message.error))
        return message

    def _with_its_cause(self, error: str) -> str:
        self.kill_its_group()
        self._log_reader.join(timeout=2)
        return f"{error}. Its log has {self._logged_error}" if self._logged_error else error

    def _how_it_ended(self) -> str:
        status = self._process.wait()
        self.kill_its_group()
        self._log_reader.join(timeout=2)
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return ": ".join(filter(None, [f"the engine's process {how}", " ".join(self._log_tail)]))

    def _read_messages(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                # The rest is a start-up banner, which may be JSON too, or half a line from a worker that was killed.
                if line.startswith(b'{"kind": ') and line.endswith(b"}\n"):
                    self._messages.put(line)
        self._messages.put(None)

    def _read_log(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                text = line.decode(errors="replace").strip()
                if text.startswith(WARNING_PREFIX):
                    logger.warning(text.removeprefix(WARNING_PREFIX))
                elif text:
                    logger.debug("engine: %s", text)
                    self._log_tail.append(text[-200:])
                    if found := _LOGGED_ERROR.search(text):
                        self._logged_error = found[1][:600].rstrip(".")


def run_job(python: str, job: str, **arguments: object) -> object:
    with WorkerProcess(python, job, None, **arguments) as worker:
        while True:
            message = worker.receive(timeout=1)
            if isinstance(message, Result):
                return message.value
