"""Progress on standard error, with a rate and the time left: a bar on a terminal, a line now and then in a log."""

import datetime
import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, Self

from prefect_evals.execution.timing import EngineTime

Listener = Callable[[float, str], None]
"""Takes the percentage done and the line that describes it."""

_REPORT_EVERY_SECONDS = 10.0
# A job's first news may be its last, and took up to one look at the lanes.
_SHORTEST_SECONDS = 0.2


class JobTotals(NamedTuple):
    rows: int = 0
    tokens: int = 0
    under_way: float = 0.0
    """The running rows, each counted by its share done. A batch can run long before any of it ends."""
    engine_time: EngineTime = EngineTime()


class RunProgress:
    """Several threads may note their jobs. The bar shows for as long as this is open."""

    def __init__(self, done: int, total: int, listener: Listener | None = None) -> None:
        self._done = done
        self._total = total
        self._listener = listener
        self._lock = threading.Lock()
        self._jobs: dict[object, JobTotals] = {}
        self._bar = _Bar(total) if done < total and sys.stderr.isatty() else None
        self._start_clock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.close()

    @property
    def percent(self) -> float:
        return 100 * self._done / self._total if self._total else 100.0

    @property
    def engine_time(self) -> EngineTime:
        """Of all lanes so far."""
        with self._lock:
            return EngineTime(*map(sum, zip(*(totals.engine_time for totals in self._jobs.values()), strict=True)))

    def expect_more(self, rows: int) -> None:
        with self._lock:
            self._total += rows

    def expect_only(self, rows: int) -> None:
        """Of all its jobs together. The rest turned out to need no generation."""
        with self._lock:
            self._done = self._total - rows + sum(totals.rows for totals in self._jobs.values())

    def note(self, job: object, totals: JobTotals) -> None:
        with self._lock:
            if job not in self._jobs:
                self._start_clock()
            earlier = self._jobs.get(job, JobTotals())
            self._jobs[job] = totals
            self._done += totals.rows - earlier.rows
            self._rows += totals.rows - earlier.rows
            self._tokens += totals.tokens - earlier.tokens
            if self._bar:
                self._bar.show(self._done, self._total, self._line())
            if time.monotonic() - self._reported >= _REPORT_EVERY_SECONDS:
                self.report()

    def report(self) -> None:
        self._reported = time.monotonic()
        if not self._bar:
            print(self._line(), file=sys.stderr, flush=True)
        if self._listener:
            self._listener(self.percent, self._line())

    def _start_clock(self) -> None:
        """Measure the rate from now on, so that loading an engine does not count against it."""
        self._started = self._reported = time.monotonic()
        self._rows = self._tokens = 0

    def _line(self) -> str:
        line = f"{self._done} of {self._total} rows ({int(self.percent)}%)"
        under_way = min(sum(totals.under_way for totals in list(self._jobs.values())), self._total - self._done)
        worked = self._rows + under_way
        if worked <= 0:
            return line
        elapsed = max(time.monotonic() - self._started, _SHORTEST_SECONDS)
        left = datetime.timedelta(seconds=round((self._total - self._done - under_way) * elapsed / worked))
        return f"{line}, {worked / elapsed:.2f} rows/s, {self._tokens / elapsed:.1f} tokens/s, {left} left"


class _Bar:
    def __init__(self, total: int) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress

        # While it shows, rich prints whatever else goes to standard error above it.
        columns = (BarColumn(bar_width=16), "{task.description}")
        self._progress = Progress(*columns, console=Console(file=sys.stderr), redirect_stdout=False)
        self._task = self._progress.add_task("", total=total)

    def show(self, done: int, total: int, line: str) -> None:
        self._progress.update(self._task, completed=done, total=total, description=line)
        self._progress.start()

    def close(self) -> None:
        self._progress.stop()
