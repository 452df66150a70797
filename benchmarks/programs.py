"""Score all of HumanEval's and MBPP's reference solutions and empty bodies under both sandboxes, and time the scoring.

    python benchmarks/programs.py FOLDER [--python PYTHON] [--only scores|speed|prompts]

As root, it also scores as the user `nobody`, with PYTHON if that user cannot run this one.
"""

import argparse
import ast
import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from measuring import Check, verdict

import prefect_evals
from prefect_evals.sandbox.backends import VARIABLE
from prefect_evals.sandbox.sandbox import SHARED
from prefect_evals.scoring.base import Case, Expected
from prefect_evals.spec import Benchmark

BACKENDS = ("bubblewrap", "landlock")
FILES = {"humaneval": "humaneval/HumanEval.jsonl", "mbpp": "mbpp/mbpp.jsonl"}
NOBODY = 65534
PROCESSES_ON_TWO_CORES = 4


def records(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def reference(record: dict) -> str:
    return record.get("canonical_solution") or record["code"]


def emptied(record: dict) -> str:
    if "canonical_solution" in record:
        return "    pass\n"
    tree = ast.parse(record["code"])
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.body = [ast.Pass()]
    return ast.unparse(tree)


def score(name: str, problems: list[dict], answer: Callable[[dict], str]) -> dict[str, str | None]:
    """By task, what its row would say."""
    (scorer,) = Benchmark(use=name).scorers
    with SHARED.in_use():
        scorer.prepare(repeats=1)
        cases = {record["task_id"]: Case(answer(record), Expected(), json.dumps(record)) for record in problems}
        return {task: scorer.score_row(case).extracted for task, case in cases.items()}


def check_scores_here(data: Path) -> list[Check]:
    checks = []
    for name, file in FILES.items():
        problems = records(data / file)
        for answer in (reference, emptied):
            results = score(name, problems, answer)
            wrong = {task: said for task, said in results.items() if (said == "passed") != (answer is reference)}
            passed = list(results.values()).count("passed")
            place = f"{os.environ[VARIABLE]}, user {os.getuid()}, {name}, {answer.__name__}"
            checks.append((f"{place}: {passed} of {len(problems)} pass {wrong or ''}", not wrong))
    return checks


def check_scores(data: Path, other_python: str) -> list[Check]:
    """All at once on two cores, which keeps those busy."""
    users = [(sys.executable, {})]
    if os.getuid() == 0:
        users.append((other_python, {"user": NOBODY, "group": NOBODY, "extra_groups": []}))
    packages = [
        str(Path(prefect_evals.__file__).parents[1]),
        *(path for path in sys.path if path.endswith("-packages")),
    ]
    cores = sorted(os.sched_getaffinity(0))[:2]
    with contextlib.ExitStack() as cleanup:
        scorers = []
        for backend in BACKENDS:
            for python, identity in users:
                variables = {"PATH": os.environ["PATH"], "PYTHONPATH": os.pathsep.join(packages), VARIABLE: backend}
                command = [python, __file__, data, "--only", "here"]
                scorers.append(subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, **identity))
        spin = [sys.executable, "-c", "while True: pass"]
        spinners = [subprocess.Popen(spin) for _ in range(PROCESSES_ON_TWO_CORES - len(scorers))]
        for process in (*scorers, *spinners):
            cleanup.callback(process.kill)
            os.sched_setaffinity(process.pid, cores)
        return [check for process in scorers for check in json.loads(process.communicate()[0])]


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """The medians of three: seconds on the clock, and CPU seconds of all processes."""

    def now() -> tuple[float, float]:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime

    spans = []
    for _ in range(3):
        start = now()
        work()
        spans.append([after - before for after, before in zip(now(), start, strict=True)])
    clock, cpu = map(statistics.median, zip(*spans, strict=True))
    return clock, cpu


def check_speed(data: Path) -> list[Check]:
    problems = records(data / FILES["humaneval"])
    bare, bare_cpu = timed(lambda: [subprocess.run([sys.executable, "-I", "-S", "-c", "pass"]) for _ in problems])
    checks = []
    for backend in BACKENDS:
        os.environ[VARIABLE] = backend
        clock, cpu = timed(lambda: score("humaneval", problems, reference))
        finding = f"{backend}: {clock:.2f} s ({cpu:.2f} s of CPU), and bare Pythons {bare:.2f} s ({bare_cpu:.2f} s)"
        checks.append((f"{finding}: {clock / bare:.2f} times as long, of 1.5 at most", clock <= 1.5 * bare))
    return checks


def check_prompts(data: Path) -> list[Check]:
    sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
    from project import Project
    from prompt_parity import Asked, our_prompts, their_prompts

    humaneval, mbpp = (records(data / file) for file in FILES.values())
    mbpp_test = [record for record in mbpp if 11 <= record["task_id"] <= 510]
    cases = [
        Asked("humaneval", humaneval, chat=False),
        Asked("mbpp", mbpp_test, chat=False, shots=3, pool=mbpp[:10]),
        Asked("humaneval_instruct", humaneval, chat=True),
        Asked("mbpp_instruct", mbpp_test, chat=True, shots=3, pool=mbpp[:10]),
        Asked("mmlu_pro", records(data / "mmlu_pro/test_first30_each.jsonl"), chat=True),
    ]
    checks = []
    with tempfile.TemporaryDirectory() as folder:
        for asked, ours in zip(cases, our_prompts(Project(Path(folder)), cases), strict=True):
            theirs = their_prompts(asked, Path(folder, "model"))
            equal = sum(our == their for our, their in zip(ours, theirs, strict=True))
            checks.append((f"{asked.name}: {equal} of {len(ours)} prompts are lm-eval's", equal == len(ours)))
    return checks


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--only", choices=["scores", "speed", "prompts", "here"])
    flags = parser.parse_args()
    if flags.only == "here":
        print(json.dumps(check_scores_here(flags.data)))
        return 0
    parts = {
        "speed": lambda: check_speed(flags.data),
        "scores": lambda: check_scores(flags.data, flags.python),
        "prompts": lambda: check_prompts(flags.data),
    }
    return verdict([check for name, part in parts.items() if flags.only in (None, name) for check in part()])


if __name__ == "__main__":
    sys.exit(main())
