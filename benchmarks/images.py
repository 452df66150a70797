"""SmolVLM on ChartQA beside transformers' batched `generate`, and the memory of runs with many images."""

import argparse
import functools
import json
import sys
import time
from pathlib import Path

from measuring import COMMAND, Check, Measurement, clean_slate, count_equal, interleaved, measure, report, verdict
from PIL import Image
from workloads import read_jsonl

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))

from seeing import SMOL_VLM, asking, picture, save_seeing_model

GOAL = 1.5
MOST_GROWTH = 1.1
MAX_TOKENS = 16
ENGINES = ("transformers", "openvino")


def peer(data: Path, rows: int, batch_size: int) -> None:
    from transformers import AutoModelForImageTextToText, AutoProcessor

    processor = AutoProcessor.from_pretrained(SMOL_VLM, padding_side="left")
    model = AutoModelForImageTextToText.from_pretrained(SMOL_VLM, dtype="float32")
    records, texts, start = read_jsonl(data)[:rows], [], time.perf_counter()
    for first in range(0, rows, batch_size):
        chats = [
            [
                asking(
                    f"{record['query']}\nAnswer the question with a single word.",
                    Image.open(data.parent / record["image"]),
                )
            ]
            for record in records[first : first + batch_size]
        ]
        keys = {"tokenize": True, "return_dict": True, "return_tensors": "pt", "processor_kwargs": {"padding": True}}
        batch = processor.apply_chat_template(chats, add_generation_prompt=True, **keys)
        new = model.generate(**batch, do_sample=False, max_new_tokens=MAX_TOKENS)[:, batch["input_ids"].shape[1] :]
        texts += processor.batch_decode(new, skip_special_tokens=True)
    print(json.dumps({"seconds": {"generate": time.perf_counter() - start}, "texts": texts}))


def write_spec(folder: Path, model: str, engine: str, benchmark: dict) -> Path:
    candidates = {"model": {"model": model, "engine": engine}}
    spec = {"name": "images", "store": "store", "candidates": candidates, "benchmarks": {"images": benchmark}}
    (path := folder / f"{engine}.json").write_text(json.dumps(spec))
    return path


def run(spec: Path) -> Measurement:
    return measure(COMMAND, "run", spec, "--fresh", "--json")


def race(folder: Path, data: Path, rows: int, batch_size: int, runs: int) -> list[Check]:
    specs = {
        engine: write_spec(folder, SMOL_VLM, engine, {"use": "chartqa", "data": str(data), "limit": rows})
        for engine in ENGINES
    }
    measure(COMMAND, "build", specs["openvino"])
    commands = {engine: functools.partial(run, spec) for engine, spec in specs.items()}
    flags = ("--rows", rows, "--batch-size", batch_size, "--peer")
    medians = interleaved(commands | {"generate": lambda: measure(sys.executable, __file__, data, *flags)}, runs)
    theirs, checks = medians.pop("generate"), []
    for engine, ours in medians.items():
        equal, speed = count_equal(ours.texts, theirs.texts), theirs.generate / ours.generate
        checks.append(
            (f"{engine}: {equal} of {rows} texts are equal, and it is {speed:.2f} times as fast", equal == rows)
        )
    best = theirs.generate / min(ours.generate for ours in medians.values())
    return [*checks, (f"the best is {best:.2f} times as fast (goal: {GOAL})", best >= GOAL)]


def memory(folder: Path) -> list[Check]:
    """A tiny random model that sees, so that what grows would show."""
    model, peaks = str(save_seeing_model("idefics3", folder / "tiny")), []
    for seed in range(10_000):
        picture(seed, (320, 240)).save(folder / f"{seed}.jpg")
    (folder / "data.jsonl").write_text("".join(json.dumps({"image": f"{seed}.jpg"}) + "\n" for seed in range(10_000)))
    for count in (1000, 10_000):
        benchmark = {"data": "data.jsonl", "images": "image", "prompt": "What?", "generation": {"max_tokens": 1}}
        peaks.append(
            report(
                f"{count} images", run(write_spec(folder, model, "transformers", benchmark | {"limit": count}))
            ).peak_gb
        )
    return [(f"the peak goes from {peaks[0]:.2f} to {peaks[1]:.2f} GB", peaks[1] <= peaks[0] * MOST_GROWTH)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="ChartQA as JSON Lines. Without it, memory is measured")
    parser.add_argument("--rows", type=int, default=8)
    parser.add_argument("--batch-size", type=int, default=2, help="of `generate`")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        peer(arguments.data, arguments.rows, arguments.batch_size)
        return 0
    with clean_slate() as folder:
        if not arguments.data:
            return verdict(memory(folder))
        return verdict(race(folder, arguments.data.absolute(), arguments.rows, arguments.batch_size, arguments.runs))


if __name__ == "__main__":
    sys.exit(main())
