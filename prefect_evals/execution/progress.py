"""Progress on standard error, with a rate and the time left: redrawn on a terminal, a line now and then in a log."""

import datetime
import sys
import threading
import time
from collections.abc import Callable

Listener = Callable[[float, str], None]
"""Takes the percentage done and the line that describes it."""

_REPORT_EVERY_SECONDS = 10.0
_REDRAW_EVERY_SECONDS = 0.2


class Progress:
    def __init__(self, done: int, total: int, listener: Listener | None = None) -> None:
        self._done = done
        self._total = total
        self._listener = listener
        self._on_terminal = sys.stderr.isatty()
        self._lock = threading.Lock()
        self._jobs: dict[object, tuple[int, int, float]] = {}
        self._start_clock()

    def note(self, job: object, rows: int, tokens: int, under_way: float) -> None:
        """A job's totals. `under_way` counts running rows by their share done: a batch can run long with none ended."""
        with self._lock:
            if job not in self._jobs:
                self._start_clock()
            earlier_rows, earlier_tokens, _ = self._jobs.get(job, (0, 0, 0))
            self._jobs[job] = rows, tokens, under_way
            self._done += rows - earlier_rows
            self._rows += rows - earlier_rows
            self._tokens += tokens - earlier_tokens
            self._show_if_due()

    def _start_clock(self) -> None:
        """Measure the rate from now on, so that loading an engine does not count against it."""
        self._started = self._reported = self._drawn = time.monotonic()
        self._rows = self._tokens = 0

    def _show_if_due(self) -> None:
        now = time.monotonic()
        if now - self._reported >= _REPORT_EVERY_SECONDS:
            self._reported = now
            self._report()
        if self._on_terminal and now - self._drawn >= _REDRAW_EVERY_SECONDS:
            self._drawn = now
            # The cursor returns to the start, so that a log line overwrites this one.
            print(f"\x1b[K{self._line()}", end="\r", file=sys.stderr, flush=True)

    def show(self) -> None:
        self._report()
        if self._on_terminal:
            print(f"\x1b[K{self._line()}", file=sys.stderr)

    @property
    def percent(self) -> float:
        return 100 * self._done / self._total if self._total else 100.0

    def _report(self) -> None:
        if not self._on_terminal:
            print(self._line(), file=sys.stderr, flush=True)
        if self._listener:
            self._listener(self.percent, self._line())

    def _line(self) -> str:
        line = f"{self._done} of {self._total} rows ({int(self.percent)}%)"
        under_way = min(sum(job[2] for job in self._jobs.copy().values()), self._total - self._done)
        if (worked := self._rows + under_way) <= 0:
            return line
        # A job's first news may be its last, and took up to one look at the lanes.
        elapsed = max(time.monotonic() - self._started, _REDRAW_EVERY_SECONDS)
        left = datetime.timedelta(seconds=round((self._total - self._done - under_way) * elapsed / worked))
        return f"{line}, {worked / elapsed:.2f} rows/s, {self._tokens / elapsed:.1f} tokens/s, {left} left"
