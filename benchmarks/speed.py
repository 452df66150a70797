"""Measure prefect-evals beside its peers, one command at a time. Run it on a machine that is doing nothing else."""

import argparse
import functools
import sys
from pathlib import Path
from typing import NamedTuple

from arithmetic import flops_a_second, flops_of
from llama_cpp_peer import save_gguf
from measuring import (
    COMMAND,
    PEERS,
    Check,
    Measurement,
    clean_slate,
    count_equal,
    interleaved,
    measure,
    report,
    verdict,
)
from workloads import Workload, evenly_by_length

EQUAL_SHARE = 62 / 64
MOST_OVER_THE_ARITHMETIC = 1.7
# Its own kernels beat the BLAS, if they were compiled for this processor.
LLAMA_FLAGS = ("--no-op-offload",)


class Peer(NamedTuple):
    function: str
    batch_sizes: tuple[int, ...]
    """The best so far comes first."""
    goals: dict[str, float]
    """By our engine."""
    python: str = sys.executable
    settings: tuple[str, ...] = ()


class Contest(NamedTuple):
    rows: int
    timed: str
    peer: Peer
    sample: int | None = None
    """The rows that the peer runs, if not all."""


CONTESTS = {
    "few-shot": Contest(256, "whole", Peer("lm_eval_hf", (1, 2, 4), {"openvino": 13, "transformers": 6}), sample=32),
    "random-shots": Contest(24, "generate", Peer("lm_eval_hf", (1, 4), {"openvino": 2.8})),
    "chat": Contest(64, "generate", Peer("transformers_generate", (32, 16, 64), {"openvino": 4})),
}


def run_ours(workload: Workload, engine: str) -> Measurement:
    return measure(COMMAND, "run", workload.on({"name": engine}), "--json", "--fresh")


def run_peer(workload: Workload, peer: Peer, batch_size: int) -> Measurement:
    return measure(peer.python, PEERS, peer.function, workload.name, workload.folder, batch_size, *peer.settings)


def race(workload: Workload, contest: Contest, peers: list[Peer], runs: int, *, sweep: bool) -> list[Check]:
    engines = list(dict.fromkeys(engine for peer in peers for engine in peer.goals))
    commands = {engine: functools.partial(run_ours, workload, engine) for engine in engines}
    positions, theirs = list(range(contest.rows)), workload
    if contest.sample:
        rows = report(f"{workload.name}: to choose the sample", commands[engines[0]]()).rows
        positions = evenly_by_length([row["output_tokens"] for row in rows], min(contest.sample, contest.rows))
        theirs = workload.sample(positions, workload.folder / "sample")
    for peer in peers:
        size = peer.batch_sizes[0]
        if sweep:
            tried = {
                size: report(f"{peer.function}, batch {size}", run_peer(theirs, peer, size))
                for size in peer.batch_sizes
            }
            size = min(tried, key=lambda size: tried[size].generate)
        commands[peer.function] = functools.partial(run_peer, theirs, peer, size)
    rate = flops_a_second()
    medians = interleaved(commands, runs)
    rate = max(rate, flops_a_second())
    over = medians[engines[0]].generate / (flops_of(medians[engines[0]].rows) / rate)
    is_met = over <= MOST_OVER_THE_ARITHMETIC or workload.name != "chat"
    checks = [(f"{over:.2f} times the arithmetic, at {rate / 1e9:.0f} GFLOP/s", is_met)]
    for peer in peers:
        other = medians[peer.function].scaled(contest.rows / len(positions))
        for engine, goal in peer.goals.items():
            ours = medians[engine]
            ratios = {"generate": other.generate / ours.generate, "whole": other.whole / ours.whole}
            texts = ours.texts
            equal = count_equal([texts[position] for position in positions], other.texts)
            speed = f"{ratios['generate']:.2f} times as fast as {peer.function} (whole command: {ratios['whole']:.2f})"
            checks.append((f"{engine} is {speed}", ratios[contest.timed] >= goal))
            checks.append((f"{equal} of {len(positions)} texts are equal", equal >= len(positions) * EQUAL_SHARE))
    return [(f"{workload.name}: {finding}", met) for finding, met in checks]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with gsm8k/test.jsonl and train.jsonl (default: the Hub)")
    parser.add_argument("--workload", choices=CONTESTS, action="append", help="default: all")
    parser.add_argument("--vllm", metavar="PYTHON", help="an interpreter that has vLLM, to race it in chat")
    parser.add_argument("--llama", metavar="PROGRAM", help="llama-server, to race it in chat")
    parser.add_argument("--sweep", action="store_true", help="first try each peer's batch sizes, and keep the best")
    parser.add_argument("--rows", type=int, help="in place of each workload's own number")
    parser.add_argument("--runs", type=int, default=3)
    arguments, statuses = parser.parse_args(), []
    with clean_slate() as folder:
        for name in arguments.workload or CONTESTS:
            contest = CONTESTS[name]._replace(rows=arguments.rows or CONTESTS[name].rows)
            (workload := Workload(name, folder)).write(arguments.data, contest.rows)
            peers = [contest.peer]
            if name == "chat" and arguments.vllm:
                peers.append(Peer("vllm_alone", (1024, 4096), {"openvino": 1.5}, arguments.vllm))
            if name == "chat" and arguments.llama:
                save_gguf(folder / "model.gguf")
                peers.append(
                    Peer("llama_server", (64, 32, 16), {"openvino": 1}, settings=(arguments.llama, *LLAMA_FLAGS))
                )
            if not statuses:
                first = measure(COMMAND, "run", workload.spec, "--limit", 1, "--json")
                report("first run, of one row: exports the model", first)
            statuses.append(verdict(race(workload, contest, peers, arguments.runs, sweep=arguments.sweep)))
    return max(statuses)


if __name__ == "__main__":
    sys.exit(main())
