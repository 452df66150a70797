"""`compare` and the report on 100,000 pairs. Run it on a machine that is doing nothing else."""

import json
import random
import sys
from pathlib import Path

from measuring import COMMAND, Check, clean_slate, measure, verdict

ROWS = 100_000


def write_spec(folder: Path, scorer: str) -> Path:
    draw, words = random.Random(0), [f"word{index}" for index in range(500)]
    with (folder / "data.jsonl").open("w") as file:
        for index in range(ROWS):
            target = draw.choices(words, k=12)
            old, new = (" ".join(word if draw.random() > 0.02 else "x" for word in target) for _ in range(2))
            record = {"id": index, "q": " ".join(draw.choices(words, k=30)), "a": " ".join(target)}
            print(json.dumps(record | {"old": old, "new": new}), file=file)
    benchmark = {"data": "data.jsonl", "id": "id", "target": "{{ a }}", "scorers": [scorer]}
    spec = {"name": scorer, "store": "store", "candidates": {name: {"column": name} for name in ("old", "new")}}
    (path := folder / "spec.json").write_text(json.dumps(spec | {"benchmarks": {"it": benchmark}}))
    return path


def contest(folder: Path, scorer: str) -> list[Check]:
    size = Path(measure(COMMAND, "run", write_spec(folder, scorer), "--json").result["report"]).stat().st_size / 1e6
    found = measure(COMMAND, "compare", f"{scorer}:old", f"{scorer}:new", "--store", folder / "store", "--json")
    pairs = found.result["comparisons"][0]["n"]
    return [
        (
            f"{scorer}: the whole command compares {pairs} pairs in {found.whole:.1f} s",
            pairs == ROWS and found.whole < 10,
        ),
        (f"{scorer}: the report has {size:.1f} MB", size < 20),
    ]


def main() -> int:
    with clean_slate() as folder:
        return verdict([check for scorer in sys.argv[1:] or ("exact", "bleu") for check in contest(folder, scorer)])


if __name__ == "__main__":
    sys.exit(main())
