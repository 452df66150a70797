"""`rows` on a large version. Run it on a machine that is doing nothing else: `python benchmarks/reading.py [ROWS]`."""

import json
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

from measuring import COMMAND, Check, clean_slate, verdict

TRIES = 3
ABOUT_A_SECOND = 1.5


def write_spec(folder: Path, samples: int) -> Path:
    """Two candidates, each wrong on a tenth of the samples. A question has 30 words, and an answer 12."""
    draw, words = random.Random(0), [f"word{index}" for index in range(500)]
    with (folder / "data.jsonl").open("w") as file:
        for index in range(samples):
            question, target = (" ".join(draw.choices(words, k=length)) for length in (30, 12))
            old, new = (target if draw.random() > 0.1 else f"{target} or not" for _ in range(2))
            print(json.dumps({"id": f"s{index}", "q": question, "a": target, "old": old, "new": new}), file=file)
    benchmark = {"data": "data.jsonl", "id": "id", "target": "{{ a }}", "scorers": ["exact"]}
    spec = {"name": "large", "store": "store", "candidates": {name: {"column": name} for name in ("old", "new")}}
    (path := folder / "spec.json").write_text(json.dumps(spec | {"benchmarks": {"quiz": benchmark}}))
    return path


def timed(folder: Path, *flags: str) -> Check:
    seconds = []
    for _ in range(TRIES):
        start = time.perf_counter()
        output = subprocess.check_output([COMMAND, "rows", "large", "--store", folder / "store", *flags], text=True)
        seconds.append(time.perf_counter() - start)
    median, found = statistics.median(seconds), output.splitlines()[-1].partition(" of large@")[0]
    return f"{' '.join(['rows', *flags])}: {found} in {median:.2f} s", median < ABOUT_A_SECOND


def main() -> int:
    samples = (int(sys.argv[1]) if sys.argv[1:] else 1_000_000) // 2
    with clean_slate() as folder:
        spec = write_spec(folder, samples)
        # The same rows under another name stand for a stored baseline.
        (earlier := folder / "earlier.json").write_text(spec.read_text().replace('"large"', '"earlier"'))
        for path in (earlier, spec):
            subprocess.run([COMMAND, "run", path], check=True, stdout=subprocess.DEVNULL)
        queries = ["", "--wrong", "--failed", "--broken", "--fixed", f"--id s{samples - 1}", f"--search s{samples - 1}"]
        queries.append("--broken --baseline earlier:old")
        return verdict([timed(folder, *flags.split()) for flags in queries])


if __name__ == "__main__":
    sys.exit(main())
