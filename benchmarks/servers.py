"""How much of a server's rate a run reaches, against a stand-in with a fixed delay and a fixed number of slots."""

import argparse
import json
import sys
import threading
import time
from pathlib import Path

from measuring import COMMAND, clean_slate, measure, report, verdict

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))

from scripted_api import ScriptedApi, said

SLOTS = 64
SECONDS_A_REQUEST = 1.0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=12_800)
    rows, slots = parser.parse_args().rows, threading.Semaphore(SLOTS)

    def respond(call):
        with slots:
            time.sleep(SECONDS_A_REQUEST)
        return said("ok")

    with clean_slate() as folder, ScriptedApi(respond) as api:
        (folder / "data.jsonl").write_text("".join(f'{{"prompt": "question {index}"}}\n' for index in range(rows)))
        parts = {
            "candidates": {"live": {"model": "bot", "engine": api.engine}},
            "benchmarks": {"all": {"data": "data.jsonl"}},
        }
        (folder / "spec.json").write_text(json.dumps({"name": "rate", "store": "store", **parts}))
        # The first run of all creates Prefect's database.
        measure(COMMAND, "run", folder / "spec.json", "--limit", 1)
        run = report(f"{rows} rows", measure(COMMAND, "run", folder / "spec.json", "--json"))
    ideal = rows / SLOTS * SECONDS_A_REQUEST
    share, whole = ideal / run.generate, ideal / run.whole
    return verdict(
        [
            (f"{run.result['requests']['generated']} of {rows} rows were generated", len(api.calls) == rows + 1),
            (
                f"generation reaches {share:.1%} of the server's rate, and the command {whole:.1%}; the target is 90%",
                share >= 0.9,
            ),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
