"""Run a command, and take its time and the peak memory of all its processes together."""

import contextlib
import json
import subprocess
import tempfile
import time
from dataclasses import dataclass

import psutil


@dataclass
class Measurement:
    whole: float
    peak_gb: float
    output: str

    @property
    def result(self) -> dict:
        return json.loads(self.output.splitlines()[-1])

    @property
    def generate(self) -> float:
        return self.result["seconds"]["generate"]


def measure(*command: object) -> Measurement:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=log)
        while process.returncode is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                root = psutil.Process(process.pid)
                peak = max(peak, sum(each.memory_info().rss for each in (root, *root.children(recursive=True))))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout=0.5)
        whole = time.perf_counter() - start
        output.seek(0)
        log.seek(0)
        if process.returncode:
            raise SystemExit(f"{command} failed:\n{log.read()[-3000:]}")
        return Measurement(whole, peak / 1e9, output.read())
