"""Time and memory at ten times the rows, on the instant engine. Run it on a machine that is doing nothing else."""

import argparse
import json
import random
import sys
from pathlib import Path

from instant import write_candidate, write_spec
from measuring import COMMAND, Check, Measurement, clean_slate, measure, verdict


def commands(folder: Path, rows: int) -> dict[str, Measurement]:
    """A candidate is run twice, exported, and compared with a version of stored answers that lie in another order."""
    name, store = f"rows-{rows}", ("--store", folder / f"store-{rows}")
    spec = write_spec(folder, name, rows, {"instant": write_candidate(folder, steps=0)}, is_brief=True)
    found = {label: measure(COMMAND, "run", spec, *store, "--json") for label in ("run", "rerun")}
    counts = [found["run"].result["requests"]["generated"], found["rerun"].result["requests"]["reused"]]
    if counts != [rows, rows]:
        raise SystemExit(f"Of {rows} rows, {counts[0]} were generated and {counts[1]} reused.")
    found["export"] = measure(COMMAND, "export", name, *store, "--output", folder / "rows.jsonl")
    measure(COMMAND, "run", _as_shuffled_columns(spec), *store)
    found["compare"] = measure(COMMAND, "compare", "stored", name, *store, "--json")
    if (pairs := found["compare"].result["comparisons"][0]["n"]) != rows:
        raise SystemExit(f"Of {rows} rows, {pairs} were compared.")
    for label, measured in found.items():
        print(f"| {label}, {rows} rows | | {measured.whole:.1f} | {measured.peak_gb:.2f} |", flush=True)
    print(f"| within that run: {found['run'].result['seconds']} | | | |", flush=True)
    return found


def _as_shuffled_columns(spec: Path) -> Path:
    content, draw = json.loads(spec.read_text()), random.Random(0)
    lines = Path(content["benchmarks"]["sums"]["data"]).read_text().splitlines()
    draw.shuffle(lines)
    with (data := spec.with_name("stored.jsonl")).open("w") as file:
        file.writelines(
            json.dumps(json.loads(line) | {"old": f"#### {int(draw.random() < 0.2)}"}) + "\n" for line in lines
        )
    content["benchmarks"]["sums"]["data"] = str(data)
    (path := spec.with_name("stored.json")).write_text(
        json.dumps(content | {"name": "stored", "candidates": {"old": {"column": "old"}}})
    )
    return path


def growth(label: str, small: Measurement, large: Measurement) -> Check:
    time, memory = large.whole / small.whole, large.peak_gb / small.peak_gb
    finding = f"{label}: {time:.1f} times the time, {memory:.2f} times the memory, {large.peak_gb:.2f} GB"
    return finding, time <= 12 and memory <= 2 and large.peak_gb < 2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="the smaller size")
    rows = parser.parse_args().rows
    with clean_slate() as folder:
        # Prefect's database and the tokenizer are made once, and belong to neither size.
        measure(COMMAND, "run", write_spec(folder, "first", 1, {"instant": write_candidate(folder, steps=0)}))
        small, large = commands(folder, rows), commands(folder, 10 * rows)
    return verdict([growth(label, small[label], large[label]) for label in small])


if __name__ == "__main__":
    sys.exit(main())
