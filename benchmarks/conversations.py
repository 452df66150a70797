"""64 conversations with tools, together and one after another. Run it on a machine that is doing nothing else."""

import json
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
from measuring import COMMAND, clean_slate, count_equal, measure, report, verdict
from workloads import MODEL

SHOP = Path(__file__).resolve().parent.parent / "examples/shop"
GOODS = ("tea", "coffee", "honey", "rice", "soap", "jam")
QUESTIONS = [f"What do {2 + index // 6} packs of {GOODS[index % 6]} cost?" for index in range(64)]


def write_spec(folder: Path) -> Path:
    (folder / "data.jsonl").write_text("".join(json.dumps({"prompt": question}) + "\n" for question in QUESTIONS))
    tools = {"functions": ["shop:price", "shop:stock", "shop:multiply"], "max_steps": 5}
    tools |= {"folder": str(SHOP), "system_file": str(SHOP / "system.yaml")}
    candidate = {"model": MODEL, "adapter": str(SHOP / "adapter"), "engine": "openvino"}
    benchmark = {"data": "data.jsonl", "tools": tools, "generation": {"max_tokens": 64}}
    spec = {"name": "shop", "store": "store", "candidates": {"tuned": candidate}, "benchmarks": {"it": benchmark}}
    (path := folder / "spec.json").write_text(json.dumps(spec))
    return path


def one_after_another(spec: str) -> None:
    """On the same engine, loaded once, with its prefix cache."""
    from prefect_evals.pipeline.chat import open_chat
    from prefect_evals.spec import load_spec

    with open_chat(load_spec(spec)) as chat:
        start, transcripts = time.perf_counter(), []
        for question in QUESTIONS:
            chat.history = []
            transcripts.append(chat.ask(question, lambda text: None).completion.transcript)
        print(json.dumps({"seconds": {"generate": time.perf_counter() - start}, "texts": transcripts}))


def main() -> int:
    if sys.argv[1:]:
        one_after_another(sys.argv[1])
        return 0
    with clean_slate() as folder:
        # It exports the model, and creates Prefect's database.
        measure(COMMAND, "run", spec := write_spec(folder), "--limit", 1)
        ours = report("together", measure(COMMAND, "run", spec, "--fresh", "--json"))
        single = report("one after another", measure(sys.executable, __file__, spec))
        transcripts = pq.read_table(Path(ours.result["uri"], "rows"))["transcript"].to_pylist()
    steps = sum(len(json.loads(transcript)["steps"]) for transcript in transcripts)
    # A lane's time for generation leaves out its waits for tools, which the other side's includes.
    seconds = ours.generate + sum(lane["tool_wait_seconds"] for lane in ours.result["timing"])
    speed, equal = single.generate / seconds, count_equal(transcripts, single.texts)
    return verdict(
        [
            (f"{steps} steps in {seconds:.1f} s, {speed:.1f} times as fast (target: 4)", speed >= 4),
            (f"{equal} of 64 transcripts are equal", equal >= 62),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
