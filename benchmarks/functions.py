"""How close a function candidate comes to its ideal rate. Run it on a machine that is doing nothing else."""

import json
import sys

from measuring import COMMAND, clean_slate, measure, report, verdict

ROWS = 25_600
SECONDS = 0.1
CONCURRENCY = 64
TARGET = 0.9

APPLICATION = f"""
import asyncio
import time


def plain(prompt):
    time.sleep({SECONDS})
    return prompt


async def awaited(prompt):
    await asyncio.sleep({SECONDS})
    return prompt
"""


def main() -> int:
    ideal, checks = ROWS * SECONDS / CONCURRENCY, []
    with clean_slate() as folder:
        (folder / "application.py").write_text(APPLICATION)
        (folder / "data.jsonl").write_text("".join(json.dumps({"prompt": f"q{index}"}) + "\n" for index in range(ROWS)))
        for name in ("plain", "awaited"):
            spec = {
                "name": name,
                "store": "store",
                "candidates": {"app": {"function": f"application:{name}", "concurrency": CONCURRENCY}},
                "benchmarks": {"echo": {"data": "data.jsonl"}},
            }
            (folder / "spec.json").write_text(json.dumps(spec))
            run = report(f"{ROWS} rows, {name}", measure(COMMAND, "run", folder / "spec.json", "--json"))
            shares = f"{ideal / run.generate:.0%} of the ideal rate ({ideal / run.whole:.0%} as a whole command)"
            is_whole = run.result["requests"]["generated"] == ROWS
            checks.append((f"{name}: {shares}", is_whole and ideal / run.generate >= TARGET))
    return verdict(checks)


if __name__ == "__main__":
    sys.exit(main())
