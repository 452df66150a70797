"""Run a command, take its time and the peak memory of all its processes together, and report the figures."""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
import pyarrow.parquet as pq

from prefect_evals.utils.processes import turn_off_usage_reports

COMMAND = Path(sys.executable).with_name("prefect-evals")
PEERS = Path(__file__).with_name("peers.py")
Check = tuple[str, bool]
"""A finding, and whether it meets its target."""


@dataclass
class Measurement:
    whole: float
    peak_gb: float
    output: str

    @functools.cached_property
    def result(self) -> dict:
        return json.loads(next(line for line in self.output.splitlines() if line.startswith('{"')))

    @property
    def generate(self) -> float:
        return self.result["seconds"]["generate"]

    def scaled(self, factor: float) -> "Measurement":
        """As if it had had this many times the rows. Its start counts once."""
        generate = self.generate * factor
        output = json.dumps(self.result | {"seconds": {"generate": generate}})
        return Measurement(self.whole - self.generate + generate, self.peak_gb, output)

    @property
    def texts(self) -> list[str]:
        if "texts" in self.result:
            return self.result["texts"]
        return [row["output"] for row in self.rows]

    @property
    def rows(self) -> list[dict]:
        return pq.read_table(Path(self.result["uri"], "rows")).to_pylist()


def measure(*command: object, statuses: tuple[int, ...] = (0,)) -> Measurement:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=log)
        while process.returncode is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                root = psutil.Process(process.pid)
                peak = max(peak, sum(process.memory_info().rss for process in (root, *root.children(recursive=True))))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout=0.2)
        whole = time.perf_counter() - start
        output.seek(0)
        log.seek(0)
        if process.returncode not in statuses:
            raise SystemExit(f"{command} failed:\n{log.read()[-3000:]}")
        return Measurement(whole, peak / 1e9, output.read())


@contextlib.contextmanager
def clean_slate() -> Iterator[Path]:
    """A scratch folder that holds every cache but the Hub's."""
    turn_off_usage_reports()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(
            PREFECT_API_URL="",
            PREFECT_HOME=f"{scratch}/prefect",
            PREFECT_EVALS_CACHE=f"{scratch}/cache",
            HF_DATASETS_CACHE=f"{scratch}/datasets",
        )
        print("| command | generation, s | whole command, s | peak memory, GB |\n| --- | --- | --- | --- |")
        yield Path(scratch)


def median(measurements: list[Measurement], by: str) -> Measurement:
    return sorted(measurements, key=lambda measured: getattr(measured, by))[len(measurements) // 2]


def interleaved(commands: dict[str, Callable[[], Measurement]], runs: int) -> dict[str, Measurement]:
    """By label, the run of median length. They take turns, so that a slow minute does not fall on one alone."""
    measured: dict[str, list[Measurement]] = {label: [] for label in commands}
    for number in range(1, runs + 1):
        for label, command in commands.items():
            measured[label].append(report(f"{label}, run {number}", command()))
    return {label: median(own, "whole") for label, own in measured.items()}


def report(label: str, measurement: Measurement) -> Measurement:
    figures = f"{measurement.generate:.1f} | {measurement.whole:.1f} | {measurement.peak_gb:.1f}"
    print(f"| {label} | {figures} |", flush=True)
    return measurement


def count_equal(ours: list[str], theirs: list[str]) -> int:
    return sum(our == their for our, their in zip(ours, theirs, strict=True))


def verdict(checks: list[Check]) -> int:
    print()
    for finding, met in checks:
        print(f"{'met   ' if met else 'MISSED'} {finding}", flush=True)
    return 0 if all(met for _, met in checks) else 1
