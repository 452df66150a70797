"""Multiple choice beside lm-eval. Run it on a machine that is doing nothing else."""

import argparse
import json
import shutil
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
from measuring import COMMAND, Check, clean_slate, measure, median, report, verdict
from workloads import MODEL, read_jsonl

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))

import lm_eval_peer
import standard_data

# By built-in: its shots, and how many times as fast we must be with no engine named.
CONTESTS = {"mmlu": (5, 6.0), "arc_easy": (0, 2.5), "hellaswag": (0, 1.8)}
WHOLE_COMMAND = {"mmlu": 4.0, "arc_easy": 2.2, "hellaswag": 2.0}
ON_OPENVINO = 1.5
WITH_A_WINDOW = 2.0
ENGINES = (None, "openvino", "transformers")


def write_rows(data: Path, folder: Path) -> None:
    rows = {
        "mmlu": standard_data.mmlu_rows(data, "marketing", "test")[:64],
        "shots": standard_data.mmlu_rows(data, "marketing", "dev"),
        "arc_easy": standard_data.arc_rows(data, "arc_easy")[:100],
        "hellaswag": standard_data.hellaswag_rows(data)[:100],
    }
    for name, records in rows.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def save_with_a_window(folder: Path, window: int) -> str:
    """The same weights as a Mistral, which differs from a Llama only in its sliding window."""
    from huggingface_hub import snapshot_download

    model = Path(
        shutil.copytree(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"]), folder / "model")
    )
    config = json.loads((model / "config.json").read_text())
    config |= {"model_type": "mistral", "architectures": ["MistralForCausalLM"], "sliding_window": window}
    (model / "config.json").write_text(json.dumps(config))
    return str(model)


def write_spec(folder: Path, model: str, name: str, engine: str | None) -> Path:
    shots = {"data": "shots.jsonl", "count": CONTESTS[name][0]}
    benchmarks = {name: {"use": name, "data": f"{name}.jsonl", "shots": shots}}
    spec = {"name": name, "store": "store", "candidates": {"smol": {"model": model, "engine": engine}}}
    (path := folder / "spec.json").write_text(json.dumps(spec | {"benchmarks": benchmarks}))
    return path


def peer(folder: Path, model: str, name: str, batch_size: int) -> None:
    from lm_eval.models.huggingface import HFLM

    class TimedModel(HFLM):
        def _loglikelihood_tokens(self, *args, **kwargs):
            start = time.perf_counter()
            results = super()._loglikelihood_tokens(*args, **kwargs)
            print(json.dumps({"seconds": {"generate": time.perf_counter() - start}, "results": results}))
            return results

    shots, rows = CONTESTS[name][0], read_jsonl(folder / f"{name}.jsonl")
    tasks = lm_eval_peer.local_tasks(name, rows, read_jsonl(folder / "shots.jsonl") if shots else [], shots)
    lm_eval_peer.evaluate(TimedModel(model, dtype="float32", device="cpu", batch_size=batch_size), tasks)


def contest(folder: Path, model: str, name: str, batch_sizes: list[int], repeats: int) -> list[Check]:
    command = (sys.executable, __file__, folder, "--model", model, "--peer", name, "--batch-sizes")
    tried = [report(f"{name}: lm-eval, batch {size}", measure(*command, size)) for size in batch_sizes]
    best, checks = min(tried, key=lambda measured: measured.generate), []
    goals = (CONTESTS[name][1], ON_OPENVINO, 0) if model == MODEL else [WITH_A_WINDOW] * len(ENGINES)
    whole_goal = WHOLE_COMMAND[name] if model == MODEL else 0
    for engine, goal in zip(ENGINES, goals, strict=True):
        run = (COMMAND, "run", write_spec(folder, model, name, engine), "--fresh", "--json")
        ours = median([measure(*run) for _ in range(repeats)], "generate")
        report(label := f"{name}: {engine or 'no engine named'}", ours)
        rows = pq.read_table(Path(ours.result["uri"], "rows"))["loglikelihoods"].to_pylist()
        pairs = zip((value for row in rows for value in row), best.result["results"], strict=True)
        error, speed = max(abs(our - their) for our, (their, _) in pairs), best.generate / ours.generate
        finding = (
            f"{label}: {speed:.1f} times as fast (whole command: {best.whole / ours.whole:.1f}), error {error:.5f}"
        )
        is_fast = speed >= goal and (engine is not None or best.whole / ours.whole >= whole_goal)
        checks.append((finding, is_fast and error <= (0.001 if engine == "transformers" else 0.05)))
    return checks


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="public benchmarks, as benchmarks/README.md says")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 8, 32], help="for lm-eval; the best counts")
    parser.add_argument("--repeats", type=int, default=1, help="runs of ours; the median counts")
    parser.add_argument("--window", type=int, help="run only MMLU, on the model with a sliding window of this length")
    parser.add_argument("--model", help=argparse.SUPPRESS)
    parser.add_argument("--peer", choices=CONTESTS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        peer(arguments.data, arguments.model, arguments.peer, *arguments.batch_sizes)
        return 0
    with clean_slate() as folder:
        write_rows(arguments.data, folder)
        model = save_with_a_window(folder, arguments.window) if arguments.window else MODEL
        # It exports the model.
        measure(COMMAND, "run", write_spec(folder, model, "arc_easy", "openvino"), "--limit", 1)
        names = ["mmlu"] if arguments.window else CONTESTS
        return verdict(
            [
                check
                for name in names
                for check in contest(folder, model, name, arguments.batch_sizes, arguments.repeats)
            ]
        )


if __name__ == "__main__":
    sys.exit(main())
