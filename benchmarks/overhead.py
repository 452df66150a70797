"""The time that is ours and no engine's. Run it on a machine that is doing nothing else."""

import sys

from instant import write_candidate, write_spec
from measuring import COMMAND, clean_slate, measure, median, report, verdict

ROWS = 20_000
REUSED_ROWS = 1000
REPEATS = 3


def main() -> int:
    with clean_slate() as folder:
        candidates = {"instant": write_candidate(folder, steps=4)}
        small = (COMMAND, "run", write_spec(folder, "small", REUSED_ROWS, candidates), "--json")
        measure(*small)
        reused = median([measure(*small) for _ in range(REPEATS)], "whole")
        large = measure(COMMAND, "run", write_spec(folder, "large", ROWS, candidates), "--json", "--fresh")
        help_seconds = median([measure(COMMAND, "--help") for _ in range(REPEATS)], "whole").whole
    report(f"{ROWS} rows", large)
    (lane,), in_flow = large.result["timing"], large.result["seconds"]["total"]
    rate, overall = lane["tokens_per_second"], lane["output_tokens"] / in_flow
    checks = [
        (f"a lane passes {rate:.0f} tokens a second ({overall:.0f} with planning and publishing)", rate >= 50_000),
        (
            f"{REUSED_ROWS} reused rows take {reused.whole:.1f} s as a whole command",
            reused.whole <= 5 and reused.result["requests"]["reused"] == REUSED_ROWS,
        ),
        (f"--help takes {help_seconds:.2f} s", help_seconds < 1),
    ]
    return verdict(checks)


if __name__ == "__main__":
    sys.exit(main())
