"""Whole commands that have nothing to generate, beside an earlier release. Run it on a machine that is otherwise idle.

Each release has a store of its own. The runs take turns, and the medians count.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

from measuring import COMMAND, Check, clean_slate, measure, median, verdict

ROWS = 400
GOAL = 5


def write_gated_spec(folder: Path, turn: int) -> Path:
    """Its answers are in the data. Each turn's differ, so that it has a version, a verdict and a report to make."""
    with (folder / "answers.jsonl").open("w") as file:
        for row in range(ROWS):
            answers = {"old": "yes" if row % 5 else "no", "new": "yes" if row % 5 or row < 50 + 5 * turn else "no"}
            print(json.dumps({"id": row, "question": f"Question {row}", "label": "yes"} | answers), file=file)
    spec = {
        "name": "gated",
        "candidates": {name: {"column": name} for name in ("old", "new")},
        "benchmarks": {"it": {"data": "answers.jsonl", "id": "id", "target": "{{ label }}", "scorers": ["exact"]}},
        "gate": {"baseline": "old", "max_drop": 0.03},
    }
    (path := folder / "gated.json").write_text(json.dumps(spec))
    return path


def contest(title: str, specs: list[Path], earlier: Path, folder: Path) -> Check:
    """The first spec's runs fill the stores and the caches, and do not count."""
    commands = {"earlier": earlier, "now": COMMAND}
    turns = [
        [measure(command, "run", spec, "--store", folder / name, "--json") for name, command in commands.items()]
        for spec in specs
    ]
    then, now = (median(list(runs), "whole").whole for runs in zip(*turns[1:], strict=True))
    is_same = all(old.result["version"] == new.result["version"] for old, new in turns)
    finding = f"{title}: {now:.1f} s against {then:.1f} s, {then / now:.1f} times as fast; same versions: {is_same}"
    return finding, then / now >= GOAL and is_same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("earlier", type=Path, help="the `prefect-evals` command of the release to compare with")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with clean_slate() as folder:
        tickets = shutil.copytree(Path(__file__).parents[1] / "examples", folder / "examples") / "tickets.yaml"
        gated = []
        for turn in range(arguments.repeats + 1):
            (folder / str(turn)).mkdir()
            gated.append(write_gated_spec(folder / str(turn), turn))
        workloads = {f"a gated run on {ROWS} stored answers": gated, "the example again": [tickets] * len(gated)}
        return verdict([contest(title, specs, arguments.earlier, folder) for title, specs in workloads.items()])


if __name__ == "__main__":
    sys.exit(main())
