"""Progress on standard error, with a rate and the time left: redrawn on a terminal, a line now and then in a log."""

import datetime
import sys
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
        self.start_clock()

    def start_clock(self) -> None:
        """Measure the rate from now on, so that loading an engine does not count against it."""
        self._started = self._reported = self._drawn = time.monotonic()
        self._rows = self._tokens = 0
        self._under_way = 0.0

    def advance(self, rows: int, tokens: int, under_way: float) -> None:
        """`under_way` counts running rows by their share done: a batch can run for long with none finished."""
        self._under_way = under_way
        self._done += rows
        self._rows += rows
        self._tokens += tokens
        now = time.monotonic()
        if now - self._reported >= _REPORT_EVERY_SECONDS:
            self._reported = now
            self._report()
        if self._on_terminal and now - self._drawn >= _REDRAW_EVERY_SECONDS:
            self._drawn = now
            # The cursor returns to the start, so that a log line overwrites this one.
            print(f"\x1b[K{self._line()}", end="\r", file=sys.stderr, flush=True)

    def finish_lane(self) -> None:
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
        under_way = min(self._under_way, self._total - self._done)
        if not (worked := self._rows + under_way):
            return line
        elapsed = time.monotonic() - self._started
        left = datetime.timedelta(seconds=round((self._total - self._done - under_way) * elapsed / worked))
        return f"{line}, {worked / elapsed:.2f} rows/s, {self._tokens / elapsed:.0f} tokens/s, {left} left"
