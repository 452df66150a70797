"""Check and time the engines that this machine has, and write a short report: `python tests/kit`.

It needs only an engine's own packages, and no network. Its models have random weights, and are made on the spot.
"""

import argparse
import datetime
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
sys.path[1:1] = [str(TESTS / "support"), str(TESTS.parent)]

from prefect_evals.utils.processes import turn_off_usage_reports  # noqa: E402

turn_off_usage_reports()
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error")

from cases import check_cases  # noqa: E402
from engines import DEFAULTS, find_engines  # noqa: E402
from families import FAMILIES  # noqa: E402
from matrix import check_family  # noqa: E402
from speed import SIZES, Benchmark, Speed  # noqa: E402


class Report:
    """Written line by line, so that a run that is cut short still leaves one."""

    def __init__(self, path):
        self._path = path
        self.failures = []
        path.write_text("")

    def line(self, text=""):
        print(text, flush=True)
        with self._path.open("a", encoding="utf-8") as file:
            print(text, file=file)

    def section(self, title, *columns):
        self.line(f"\n## {title}\n")
        if columns:
            self.row(*columns)
            self.row(*["---"] * len(columns))

    def row(self, *cells):
        self.line(f"| {' | '.join(map(str, cells))} |")


def processor():
    facts = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", facts.read_text()) if facts.exists() else None
    return named[1] if named else platform.machine()


def report_engines(report, engines, absent):
    report.line("# prefect-evals on this machine\n")
    commit = subprocess.getoutput(f"git -C {shlex.quote(str(TESTS))} describe --always --dirty 2>/dev/null")
    report.line(f"{datetime.date.today()}, at commit {commit or 'unknown'}, with Python {platform.python_version()}.")
    report.line(f"{platform.system()} on {processor()}, with {os.cpu_count()} cores.\n")
    for engine in engines:
        versions = engine.description["identity"]["versions"]
        report.line(f"- {engine.title}: {', '.join(' '.join(pair) for pair in versions.items())}")
    for name, reason in absent.items():
        report.line(f"- {name} did not run: {reason}")


def report_cases(report, engines, scratch):
    report.section("Conformance", "engine", "cases passed")
    for engine in engines:
        count, failures = check_cases(engine, scratch)
        report.row(engine.title, f"{count - len(failures)} of {count}")
        by_problem = {problem: name for name, problem in failures.items()}
        report.failures += [f"{engine.title}, case {name}: {problem}" for problem, name in by_problem.items()]


def report_families(report, engines, names, scratch):
    report.section("Model families", "family", *(engine.title for engine in engines))
    reasons = []
    for name in names:
        cells = [check_family(engine, name, scratch) for engine in engines]
        report.row(FAMILIES[name].title, *(cell.verdict for cell in cells))
        for engine, cell in zip(engines, cells, strict=True):
            if cell.detail:
                notes = report.failures if cell.verdict == "FAILED" else reasons
                notes.append(f"{engine.title}, {FAMILIES[name].title}: {cell.detail}")
    report.line()
    for reason in reasons:
        report.line(f"- {reason}")


def report_speed(report, engines, size, scratch):
    benchmark = Benchmark(size, scratch)
    title = f"Speed, with {benchmark.parameters / 1e6:,.1f} million parameters"
    report.section(title, "", "generated tokens a second", "5-shot questions a second")
    speeds = {}
    for engine in engines:
        try:
            speeds[engine.title] = benchmark.on_engine(engine)
        except Exception as error:
            report.failures.append(f"{engine.title}, speed: {error}")
    # These come last, because this process then holds the device.
    peers = benchmark.on_peers()
    measured = [speed for speed in peers.values() if isinstance(speed, Speed)]
    best = [max(filter(None, figures), default=None) for figures in zip(*measured, strict=True)] or [None, None]
    for name, speed in speeds.items():
        report.row(name, *map(beside_the_peer, speed, best))
    for name, speed in peers.items():
        cells = map(beside_the_peer, speed) if isinstance(speed, Speed) else (f"did not run ({speed[:100]})", "")
        report.row(f"transformers' {name}", *cells)
    report.line("\nEach engine has its defaults, and transformers alone has bfloat16 on a GPU and float32 on a CPU.")
    report.line("On a GPU, our transformers engine aims for 1 times the best peer in generating, and 3 in scoring.")


def beside_the_peer(figure, best=None):
    if figure is None:
        return ""
    return f"{figure:,.1f} ({figure / best:.1f} times the best peer)" if best else f"{figure:,.1f}"


def main():
    parser = argparse.ArgumentParser(prog="python tests/kit", description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=DEFAULTS, default=list(DEFAULTS))
    parser.add_argument("--families", nargs="*", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--size", choices=[*SIZES, "none"], help="of the timed model: billion, or small on a CPU")
    parser.add_argument("--report", type=Path, default=Path("kit-report.md"))
    arguments = parser.parse_args()
    report = Report(arguments.report)
    engines, absent = find_engines(arguments.engines)
    report_engines(report, engines, absent)
    if not engines:
        report.line("\nNo engine works with this Python. Install one, or run this with an engine's own interpreter.")
        return 2
    has_accelerator = any(engine.description["slots"] for engine in engines)
    size = arguments.size or ("billion" if has_accelerator else "small")
    with tempfile.TemporaryDirectory() as folder:
        report_cases(report, engines, Path(folder))
        report_families(report, engines, arguments.families, Path(folder))
        if size != "none":
            report_speed(report, engines, SIZES[size], Path(folder))
    report.section("Failures")
    for failure in report.failures or ["None."]:
        report.line(f"- {' '.join(failure.split())[:400]}")
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
