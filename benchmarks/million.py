"""A large run and its rerun on the instant engine, beside an earlier release. Run it on an otherwise idle machine."""

import argparse
import sys
from pathlib import Path

from instant import write_candidate, write_spec
from measuring import COMMAND, Check, Measurement, clean_slate, measure, verdict

GOALS = {"run": 2, "rerun": 5}
MOST_GB = 2


def run_twice(label: str, command: Path, folder: Path, specs: dict[str, Path], rows: int) -> dict[str, Measurement]:
    """The small spec fills the caches of the tokenizer and of Prefect, and does not count."""
    store = ("--store", folder / label.replace(" ", "-"))
    measure(command, "run", specs["small"], *store)
    found = {turn: measure(command, "run", specs["large"], *store, "--json") for turn in GOALS}
    counts = [found["run"].result["requests"]["generated"], found["rerun"].result["requests"]["reused"]]
    if counts != [rows, rows]:
        raise SystemExit(f"Of {rows} rows, {label} generated {counts[0]} and reused {counts[1]}.")
    for turn, measured in found.items():
        print(
            f"| {label}, {turn} | {measured.generate:.1f} | {measured.whole:.1f} | {measured.peak_gb:.2f} |", flush=True
        )
    return found


def contest(turn: str, then: Measurement, now: Measurement) -> Check:
    ratio, is_same = then.whole / now.whole, then.result["version"] == now.result["version"]
    finding = f"{turn}: {ratio:.1f} times as fast (goal: {GOALS[turn]}), {now.peak_gb:.2f} GB; same version: {is_same}"
    return finding, ratio >= GOALS[turn] and now.peak_gb < MOST_GB and is_same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path, help="the `prefect-evals` command of the release to compare with")
    parser.add_argument("checkout", type=Path, help="its source, which has the instant engine that suits its workers")
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with clean_slate() as folder:
        candidates = {"instant": write_candidate(folder, steps=0)}
        specs = {
            "small": write_spec(folder, "small", 1, candidates),
            "large": write_spec(folder, "large", arguments.rows, candidates, is_brief=True),
        }
        now = run_twice("this release", COMMAND, folder, specs, arguments.rows)
        script = arguments.checkout.resolve() / "benchmarks/instant.py"
        python = Path(candidates["instant"]["engine"]["python"])
        python.write_text(f'#!/bin/sh\nexec "{arguments.earlier.with_name("python")}" "{script}" "$@"\n')
        then = run_twice("earlier", arguments.earlier, folder, specs, arguments.rows)
    return verdict([contest(turn, then[turn], now[turn]) for turn in GOALS])


if __name__ == "__main__":
    sys.exit(main())
