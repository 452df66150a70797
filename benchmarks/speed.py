"""Measure prefect-evals beside its peers, one command at a time. Run it on a machine that is doing nothing else."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from measuring import Measurement, measure
from workloads import Workload

from prefect_evals.processes import turn_off_usage_reports

COMMAND = Path(sys.executable).with_name("prefect-evals")
PEERS = Path(__file__).with_name("peers.py")
ROWS = 64
EQUAL_TEXTS = 62
# By workload: the peer, the batch sizes to try (the best so far first), and how many times as fast we must generate.
CONTESTS = {"few-shot": ("lm_eval_hf", (1, 2, 4), 9.0), "chat": ("transformers_generate", (32, 16, 64), 3.2)}


def median(measurements: list[Measurement], by: str) -> Measurement:
    return sorted(measurements, key=lambda each: getattr(each, by))[len(measurements) // 2]


def report(label: str, measurement: Measurement) -> Measurement:
    figures = f"{measurement.generate:.1f} | {measurement.whole:.1f} | {measurement.peak_gb:.1f}"
    print(f"| {label} | {figures} |", flush=True)
    return measurement


def contest(workload: Workload, export: Path, repeats: int, sweep: bool) -> list[tuple[str, bool]]:
    def peer(name: str, setting: object) -> Measurement:
        return measure(sys.executable, PEERS, name, workload.name, workload.folder, setting)

    name, batch_sizes, goal = CONTESTS[workload.name]
    our_runs, bare_runs, reruns, empty_runs = [], [], [], []
    for repeat in range(repeats):
        run = (COMMAND, "run", workload.spec, "--store", workload.folder / f"{workload.name}-{repeat}", "--json")
        our_runs.append(report(f"{workload.name}: prefect-evals", measure(*run)))
        bare_runs.append(report(f"{workload.name}: bare OpenVINO loop", peer("bare_openvino", export)))
        reruns.append(measure(*run))
        empty_runs.append(peer("empty_flow", ""))
    tried = [
        report(f"{workload.name}: {name}, batch {size}", peer(name, size))
        for size in batch_sizes[: None if sweep else 1]
    ]

    ours, bare = median(our_runs, "generate"), median(bare_runs, "generate")
    rerun, empty = median(reruns, "whole"), median(empty_runs, "whole")
    best = min(tried, key=lambda each: each.generate)
    texts = pq.read_table(Path(ours.result["uri"], "rows"))["output"].to_pylist()
    equal = sum(our == their for our, their in zip(texts, best.result["texts"], strict=True))
    speed, overhead = best.generate / ours.generate, ours.generate / bare.generate
    peak = max(each.peak_gb for each in our_runs)
    checks = [
        (
            f"generates {speed:.1f} times as fast as {name} (whole command: {best.whole / ours.whole:.1f})",
            speed >= goal,
        ),
        (f"{equal} of {len(texts)} texts equal", equal >= EQUAL_TEXTS),
        (f"{overhead:.2f} times the bare loop's time", overhead <= 1.1),
        (f"peak memory {peak:.1f} GB", peak < 8),
        (
            f"a reused run takes {rerun.whole:.1f} s, an empty flow {empty.whole:.1f} s",
            rerun.whole - empty.whole <= 10 and rerun.result["requests"]["generated"] == 0,
        ),
    ]
    return [(f"{workload.name}: {finding}", met) for finding, met in checks]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with gsm8k/test.jsonl and train.jsonl (default: the Hub)")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each short command; the median counts")
    parser.add_argument("--workload", choices=CONTESTS, action="append", help="default: both")
    parser.add_argument("--no-sweep", action="store_true", help="run each peer only at its best batch size so far")
    arguments = parser.parse_args()
    turn_off_usage_reports()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ.update(
            PREFECT_API_URL="",
            PREFECT_HOME=str(folder / "prefect"),
            PREFECT_EVALS_CACHE=str(folder / "cache"),
            HF_DATASETS_CACHE=str(folder / "datasets"),
        )
        workloads = [Workload(name, folder) for name in arguments.workload or CONTESTS]
        for workload in workloads:
            workload.write(arguments.data, ROWS)
        print("| command | generation, s | whole command, s | peak memory, GB |\n| --- | --- | --- | --- |")
        first = measure(COMMAND, "run", workloads[0].spec, "--store", folder / "first", "--limit", 1, "--json")
        report("first run, of one row: exports the model, creates Prefect's database", first)
        export = next(folder.glob("cache/builds/*/openvino_model.xml")).parent
        checks = [
            check
            for workload in workloads
            for check in contest(workload, export, arguments.repeats, not arguments.no_sweep)
        ]
        help_seconds = median([measure(COMMAND, "--help") for _ in range(arguments.repeats)], "whole").whole
    checks.append((f"first run: peak memory {first.peak_gb:.1f} GB", first.peak_gb < 8))
    checks.append((f"--help takes {help_seconds:.2f} s", help_seconds < 1))
    print()
    for finding, met in checks:
        print(f"{'met   ' if met else 'MISSED'} {finding}")
    return 0 if all(met for _, met in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
