"""Measure prefect-evals beside its peers, one command at a time. Run it on a machine that is doing nothing else."""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

from arithmetic import flops_a_second, flops_of
from measuring import COMMAND, PEERS, Check, Measurement, clean_slate, count_equal, measure, report, verdict
from workloads import Workload

EQUAL_SHARE = 62 / 64


class Contest(NamedTuple):
    rows: int
    peer: str
    batch_sizes: tuple[int, ...]
    """The best so far comes first."""
    goal: float
    timed: str


CONTESTS = {
    "random-shots": Contest(128, "lm_eval_hf", (1, 4), 3, "generate"),
    "few-shot": Contest(256, "lm_eval_hf", (1, 2, 4), 11, "whole"),
    "chat": Contest(256, "transformers_generate", (32, 16, 64), 4, "generate"),
}
VLLM = Contest(256, "vllm_alone", (1024, 4096), 1.5, "generate")


def against(workload: Workload, ours: Measurement, contest: Contest, python: str, *, sweep: bool) -> list[Check]:
    command = (python, PEERS, contest.peer, workload.name, workload.folder)
    tried = [
        report(f"{workload.name}: {contest.peer}, batch {size}", measure(*command, size))
        for size in contest.batch_sizes[: None if sweep else 1]
    ]
    best = min(tried, key=lambda measured: measured.generate)
    ratios = {"generate": best.generate / ours.generate, "whole": best.whole / ours.whole}
    equal, rows = count_equal(ours.texts, best.texts), len(ours.texts)
    speed = "{generate:.2f} times as fast as {peer} (whole command: {whole:.2f})".format(peer=contest.peer, **ratios)
    return [(speed, ratios[contest.timed] >= contest.goal), (f"{equal} of {rows} equal", equal >= rows * EQUAL_SHARE)]


def race(workload: Workload, vllm: str | None, *, sweep: bool) -> list[Check]:
    rate = flops_a_second()
    ours = report(f"{workload.name}: prefect-evals", measure(COMMAND, "run", workload.spec, "--json", "--fresh"))
    least = flops_of(ours.rows) / (rate := max(rate, flops_a_second()))
    print(f"| {workload.name}: the arithmetic, at {rate / 1e9:.0f} GFLOP/s | {least:.1f} | | |", flush=True)
    checks = [
        (f"{ours.generate / least:.2f} times the arithmetic", ours.generate <= 1.7 * least or workload.name != "chat"),
        (f"peak memory {ours.peak_gb:.1f} GB", ours.peak_gb < 8),
    ]
    checks += against(workload, ours, CONTESTS[workload.name], sys.executable, sweep=sweep)
    if vllm and workload.name == "chat":
        checks += against(workload, ours, VLLM, vllm, sweep=sweep)
    return [(f"{workload.name}: {finding}", met) for finding, met in checks]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with gsm8k/test.jsonl and train.jsonl (default: the Hub)")
    parser.add_argument("--workload", choices=CONTESTS, action="append", help="default: all")
    parser.add_argument("--vllm", metavar="PYTHON", help="an interpreter that has vLLM, to race it too")
    parser.add_argument("--sweep", action="store_true", help="also try each peer's other batch sizes")
    parser.add_argument("--rows", type=int, help="fewer than each workload has, for a quick sweep")
    arguments, statuses = parser.parse_args(), []
    with clean_slate() as folder:
        for name in arguments.workload or CONTESTS:
            (workload := Workload(name, folder)).write(arguments.data, arguments.rows or CONTESTS[name].rows)
            if not statuses:
                first = measure(COMMAND, "run", workload.spec, "--limit", 1, "--json")
                report("first run, of one row: exports the model", first)
            statuses.append(verdict(race(workload, arguments.vllm, sweep=arguments.sweep)))
    return max(statuses)


if __name__ == "__main__":
    sys.exit(main())
