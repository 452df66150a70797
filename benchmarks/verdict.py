"""The user's whole job: four new checkpoints against a stored baseline, on GSM8K and ARC-Easy, to a verdict.

Two of the checkpoints are as good as the baseline, and two are clearly worse. lm-eval would run each on all the rows,
which takes hours here, so it is timed on a sample and scaled. Run it on a machine that is doing nothing else.
"""

import argparse
import itertools
import json
import random
import shutil
import sys
import time
from pathlib import Path

from adapters import save_adapters
from measuring import COMMAND, Measurement, clean_slate, interleaved, measure, report, verdict
from peers import gsm8k_task
from workloads import MODEL, Workload, read_jsonl

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))

import lm_eval_peer
import standard_data

ROWS = 1000
GOAL = 20
MARGIN = 0.02
# The noise in the adapters of steps 1 and 2, and in those of 3 and 4.
SLIGHT, HARMFUL = 0.002, 0.5
EXPECTED = {"step-1": "pass", "step-2": "pass", "step-3": "fail", "step-4": "fail"}
# For each checkpoint, the rows that lm-eval runs and its best batch size, by what it is asked for.
SAMPLES = {"generate_until": 6, "loglikelihood": 32}
BATCH_SIZES = {"generate_until": 1, "loglikelihood": 32}
NOT_PASSED = 1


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


def peer(folder: Path, checkpoint: str, seed: int) -> None:
    """Print the seconds that its sample took in the model, and those that all rows would."""
    from lm_eval.models.huggingface import HFLM

    seconds = {}

    class TimedModel(HFLM):
        def generate_until(self, requests):
            return self._timed("generate_until", requests)

        def loglikelihood(self, requests):
            return self._timed("loglikelihood", requests)

        def _timed(self, kind, requests):
            self.batch_size_per_gpu, start = BATCH_SIZES[kind], time.perf_counter()
            results = getattr(super(), kind)(requests)
            seconds[kind] = time.perf_counter() - start
            return results

    draws = random.Random(seed)
    sample = Workload("few-shot", folder).sample(
        draws.sample(range(ROWS), SAMPLES["generate_until"]), folder / "sample"
    )
    choices = draws.sample(read_jsonl(folder / "arc_easy.jsonl"), SAMPLES["loglikelihood"])
    model = TimedModel(str(folder / "merged" / checkpoint), tokenizer=MODEL, dtype="float32", device="cpu")
    lm_eval_peer.evaluate(model, [gsm8k_task(sample), *lm_eval_peer.local_tasks("arc_easy", choices, [], 0)])
    in_full = sum(seconds[kind] * ROWS / SAMPLES[kind] for kind in SAMPLES)
    print(json.dumps({"seconds": {"generate": sum(seconds.values()), "in_full": in_full}}))


def lm_eval(folder: Path, seeds: itertools.count) -> Measurement:
    """A command for each checkpoint. Each draws other rows."""
    runs = [measure(sys.executable, __file__, folder, "--peer", name, "--seed", next(seeds)) for name in EXPECTED]
    scaled = [run.scaled(run.result["seconds"]["in_full"] / run.generate) for run in runs]
    output = json.dumps({"seconds": {"generate": sum(run.generate for run in scaled)}})
    return Measurement(sum(run.whole for run in scaled), max(run.peak_gb for run in runs), output)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="public benchmarks, as tests/support/standard_data.py says")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--in-full", action="store_true", help="run our gate without `early_stop`")
    parser.add_argument("--peer", choices=EXPECTED, help=argparse.SUPPRESS)
    parser.add_argument("--seed", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        peer(arguments.data, arguments.peer, arguments.seed)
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
        seeds = itertools.count()
        commands = {
            "prefect-evals": lambda: ours(workload, baseline, early_stop=not arguments.in_full),
            "lm-eval, scaled": lambda: lm_eval(folder, seeds),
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
