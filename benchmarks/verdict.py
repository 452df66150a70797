"""The user's whole job: four new checkpoints against a stored baseline, on GSM8K and ARC-Easy, to a verdict.

Two of the checkpoints are as good as the baseline, and two are clearly worse. lm-eval would run each on all the rows,
which takes hours here, so it is timed on a sample and scaled. Run it on a machine that is doing nothing else.
"""

import argparse
import itertools
import json
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from adapters import save_adapters
from measuring import COMMAND, Measurement, clean_slate, interleaved, measure, report, verdict
from peers import gsm8k_task
from workloads import MODEL, Workload, evenly_by_length, read_jsonl

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))

import lm_eval_peer
import standard_data

ROWS = 1000
GOAL = 20
MARGIN = 0.02
# The noise in the adapters of steps 1 and 2, and in those of 3 and 4.
SLIGHT, HARMFUL = 0.002, 0.5
EXPECTED = {"step-1": "pass", "step-2": "pass", "step-3": "fail", "step-4": "fail"}
NOT_PASSED = 1


class Sample(NamedTuple):
    """What lm-eval runs of one benchmark."""

    rows: int
    batch_size: int


# The best so far comes first. A good checkpoint's texts differ in length, and a ruined one's all run to the limit.
SAMPLES = {
    "good texts": [Sample(8, 1), Sample(8, 2), Sample(8, 4)],
    "ruined texts": [Sample(4, 4), Sample(2, 1), Sample(8, 8), Sample(16, 16)],
    "choices": [Sample(48, 16), Sample(48, 4), Sample(48, 8), Sample(48, 32)],
}
Samples = dict[str, list[Sample]]


def write_spec(workload: Workload, candidates: dict, **keys: object) -> Path:
    spec = json.loads(workload.spec.read_text()) | {"name": "release", "candidates": candidates, **keys}
    spec["benchmarks"]["arc_easy"] = {"use": "arc_easy", "data": "arc_easy.jsonl"}
    (path := workload.folder / "release.json").write_text(json.dumps(spec))
    return path


def ours(workload: Workload, baseline: Measurement, *, early_stop: bool) -> Measurement:
    """In a new copy of the store that holds only the baseline. The model's export is in the host's cache."""
    shutil.rmtree(store := workload.folder / "tonight", ignore_errors=True)
    shutil.copytree(workload.folder / "store", store)
    candidates = {
        adapter.name: {"model": MODEL, "engine": "openvino", "adapter": str(adapter)} for adapter in workload.adapters
    }
    drops = {"gsm8k.number": MARGIN, "arc_easy.acc": MARGIN}
    gate = {"baseline": f"release@{baseline.result['version']}:base", "max_drop": drops, "early_stop": early_stop}
    spec = write_spec(workload, candidates, gate=gate)
    return measure(COMMAND, "run", spec, "--store", store, "--json", statuses=(NOT_PASSED,))


def merge_for_lm_eval(workload: Workload) -> None:
    """It is faster on merged weights, and the merging is not counted."""
    from peft import AutoPeftModelForCausalLM

    for adapter in workload.adapters:
        model = AutoPeftModelForCausalLM.from_pretrained(adapter, dtype="float32").merge_and_unload()
        model.save_pretrained(workload.folder / "merged" / adapter.name)


def peer(folder: Path, checkpoint: str, phase: float, samples: Samples) -> None:
    """Print the seconds that each sample took in the model, for a row."""
    from lm_eval.models.huggingface import HFLM

    seconds = []

    class TimedModel(HFLM):
        def generate_until(self, requests):
            return self._timed(super().generate_until, requests)

        def loglikelihood(self, requests):
            return self._timed(super().loglikelihood, requests)

        def _timed(self, method, requests):
            start = time.perf_counter()
            results = method(requests)
            seconds.append(time.perf_counter() - start)
            return results

    def texts(rows: int) -> list[dict]:
        positions = evenly_by_length(json.loads((folder / "lengths.json").read_text()), rows, phase)
        return [gsm8k_task(Workload("few-shot", folder).sample(positions, folder / f"sample-{phase}-{rows}"))]

    def choices(rows: int) -> list[dict]:
        records = read_jsonl(folder / "arc_easy.jsonl")
        positions = evenly_by_length([len(json.dumps(record)) for record in records], rows, phase)
        return lm_eval_peer.local_tasks("arc_easy", [records[position] for position in positions], [], 0)

    model = TimedModel(str(folder / "merged" / checkpoint), tokenizer=MODEL, dtype="float32", device="cpu")
    a_row: dict[str, list[float]] = {work: [] for work in samples}
    for work, own in samples.items():
        for rows, batch_size in own:
            model.batch_size_per_gpu = batch_size
            lm_eval_peer.evaluate(model, choices(rows) if work == "choices" else texts(rows))
            a_row[work].append(seconds[-1] / rows)
    print(json.dumps({"seconds": {"generate": sum(seconds)}, "a_row": a_row}))


def run_peer(folder: Path, checkpoint: str, phase: float, samples: Samples) -> Measurement:
    run = measure(sys.executable, __file__, folder, "--peer", json.dumps([checkpoint, phase, samples]))
    for work, own in samples.items():
        for sample, seconds in zip(own, run.result["a_row"][work], strict=True):
            print(f"lm-eval, {checkpoint}, {work} at batch {sample.batch_size}: {seconds:.3f} s a row", file=sys.stderr)
    return run


def fastest(folder: Path, work: str) -> Sample:
    checkpoint = "step-3" if work == "ruined texts" else "step-1"
    seconds = run_peer(folder, checkpoint, 0.5, {work: SAMPLES[work]}).result["a_row"][work]
    return SAMPLES[work][seconds.index(min(seconds))]


def lm_eval(folder: Path, best: dict[str, Sample], phases: Iterator[float]) -> Measurement:
    """A command for each checkpoint. Each takes other rows."""
    runs = []
    for checkpoint, expected in EXPECTED.items():
        works = ("good texts" if expected == "pass" else "ruined texts", "choices")
        run = run_peer(folder, checkpoint, next(phases), {work: [best[work]] for work in works})
        runs.append(run.scaled(ROWS * sum(seconds for (seconds,) in run.result["a_row"].values()) / run.generate))
    output = json.dumps({"seconds": {"generate": sum(run.generate for run in runs)}})
    return Measurement(sum(run.whole for run in runs), max(run.peak_gb for run in runs), output)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="public benchmarks, as benchmarks/README.md says")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--in-full", action="store_true", help="run our gate without `early_stop`")
    parser.add_argument("--sweep", action="store_true", help="first try lm-eval's batch sizes, and keep the best")
    parser.add_argument("--peer", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        peer(arguments.data, *arguments.peer)
        return 0
    with clean_slate() as folder:
        (workload := Workload("few-shot", folder)).write(arguments.data, ROWS)
        choices = standard_data.arc_rows(arguments.data, "arc_easy")[:ROWS]
        (folder / "arc_easy.jsonl").write_text("".join(json.dumps(record) + "\n" for record in choices))
        save_adapters(folder, range(1, 3), SLIGHT)
        save_adapters(folder, range(3, 5), HARMFUL)
        merge_for_lm_eval(workload)
        spec = write_spec(workload, {"base": {"model": MODEL, "engine": "openvino"}})
        baseline = report("the baseline, with the export", measure(COMMAND, "run", spec, "--json"))
        lengths = [row["output_tokens"] for row in baseline.rows if row["benchmark"] == "gsm8k"]
        (folder / "lengths.json").write_text(json.dumps(lengths))
        best = {work: fastest(folder, work) if arguments.sweep else own[0] for work, own in SAMPLES.items()}
        # Each pair of like checkpoints lies on both sides of the middle.
        phases = itertools.cycle([0.25, 0.75, 0.25, 0.75, 0.1, 0.9, 0.1, 0.9, 0.4, 0.6, 0.4, 0.6])
        commands = {
            "prefect-evals": lambda: ours(workload, baseline, early_stop=not arguments.in_full),
            "lm-eval, scaled": lambda: lm_eval(folder, best, phases),
        }
        our, their = interleaved(commands, arguments.runs).values()
    comparisons = our.result["gate"]["comparisons"]
    for found in comparisons:
        print(
            "{candidate} on {benchmark}: {baseline_value:.3f} to {value:.3f} on {n} rows, {verdict}".format_map(found)
        )
    verdicts = {name: {found["verdict"] for found in comparisons if found["candidate"] == name} for name in EXPECTED}
    decided = {
        name: "fail" if "fail" in own else "pass" if own == {"pass"} else "open" for name, own in verdicts.items()
    }
    print(f"Our seconds: {our.result['seconds']}")
    speed, generated = their.whole / our.whole, our.result["requests"]["generated"]
    return verdict(
        [
            (
                f"the verdicts are {decided}, after {generated} of {2 * ROWS * len(EXPECTED)} requests",
                decided == EXPECTED,
            ),
            (f"they come {speed:.1f} times sooner than lm-eval's scores (goal: {GOAL})", speed >= GOAL),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
