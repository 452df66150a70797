"""Measure prefect-evals beside its peers, one command at a time. Run it on a machine that is doing nothing else."""

import argparse
import sys
from pathlib import Path

from measuring import COMMAND, PEERS, Check, Measurement, clean_slate, count_equal, measure, median, report, verdict
from workloads import Workload

ROWS = 64
EQUAL_TEXTS = 62
# By workload: the peer, the batch sizes to try (the best so far first), and how many times as fast we must generate.
CONTESTS = {"few-shot": ("lm_eval_hf", (1, 2, 4), 9.0), "chat": ("transformers_generate", (32, 16, 64), 3.2)}


def contest(workload: Workload, export: Path, repeats: int, sweep: bool) -> list[Check]:
    def peer(name: str, *settings: object) -> Measurement:
        return measure(sys.executable, PEERS, name, workload.name, workload.folder, *settings)

    name, batch_sizes, goal = CONTESTS[workload.name]
    our_runs, bare_runs, reruns, empty_runs = [], [], [], []
    run = (COMMAND, "run", workload.spec, "--json")
    for _ in range(repeats):
        our_runs.append(report(f"{workload.name}: prefect-evals", measure(*run, "--fresh")))
        bare_runs.append(report(f"{workload.name}: bare OpenVINO loop", peer("bare_openvino", export)))
        reruns.append(measure(*run))
        empty_runs.append(peer("empty_flow"))
    tried = [
        report(f"{workload.name}: {name}, batch {size}", peer(name, size))
        for size in batch_sizes[: None if sweep else 1]
    ]

    ours, bare = median(our_runs, "generate"), median(bare_runs, "generate")
    rerun, empty = median(reruns, "whole"), median(empty_runs, "whole")
    best = min(tried, key=lambda each: each.generate)
    equal = count_equal(ours.texts, best.texts)
    speed, overhead = best.generate / ours.generate, ours.generate / bare.generate
    peak = max(each.peak_gb for each in our_runs)
    checks = [
        (
            f"generates {speed:.1f} times as fast as {name} (whole command: {best.whole / ours.whole:.1f})",
            speed >= goal,
        ),
        (f"{equal} of {ROWS} texts equal", equal >= EQUAL_TEXTS),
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
    with clean_slate() as folder:
        workloads = [Workload(name, folder) for name in arguments.workload or CONTESTS]
        for workload in workloads:
            workload.write(arguments.data, ROWS)
        first = measure(COMMAND, "run", workloads[0].spec, "--limit", 1, "--json")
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
    return verdict(checks)


if __name__ == "__main__":
    sys.exit(main())
