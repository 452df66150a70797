"""MT-Bench's conversations, together and one after another. Run it on a machine that is doing nothing else.

The slow side holds an even sample of them, and its time is scaled up by the number of tokens.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
from measuring import COMMAND, clean_slate, measure, report, verdict
from workloads import MODEL

NEAR_TIE = 0.05  # Between the two likeliest tokens' logits.


def write_spec(folder: Path, name: str, benchmark: dict[str, object], max_tokens: int) -> Path:
    candidate = {"model": MODEL, "engine": "openvino", "generation": {"max_tokens": max_tokens}}
    spec = {"name": name, "store": "store", "candidates": {"smol": candidate}, "benchmarks": {"it": benchmark}}
    (path := folder / f"{name}.json").write_text(json.dumps(spec))
    return path


def one_after_another(spec: str, conversations: list[list[str]]) -> None:
    """On the same engine, loaded once, with its prefix cache."""
    from prefect_evals.pipeline.chat import open_chat
    from prefect_evals.spec import load_spec

    with open_chat(load_spec(spec)) as chat:
        start, answers = time.perf_counter(), []
        for turns in conversations:
            chat.history = []
            answers.append([chat.ask(turn, lambda text: None).completion.text for turn in turns])
        print(json.dumps({"seconds": {"generate": time.perf_counter() - start}, "texts": answers}))


def gap_at_the_fork(turns: list[str], ours: list[str], theirs: list[str]) -> float:
    """How near the two likeliest tokens are, by torch, where the conversations first differ."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from prefect_evals.engines.worker.loglikelihood import common_length

    tokenizer, model = (
        AutoTokenizer.from_pretrained(MODEL),
        AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32"),
    )
    fork = common_length(ours, theirs)
    texts = [text for exchange in zip(turns, ours, strict=True) for text in exchange][: 2 * fork + 1]
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    prompt = tokenizer.encode(tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True))
    first, second = (tokenizer.encode(answers[fork]) for answers in (ours, theirs))
    with torch.inference_mode():
        logits = model(torch.tensor([prompt + first[: common_length(first, second)]])).logits[0, -1]
    best, next_best = logits.topk(2).values.tolist()
    return best - next_best


def main() -> int:
    if sys.argv[1:2] == ["--alone"]:
        one_after_another(sys.argv[2], json.loads(sys.argv[3]))
        return 0
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds question.jsonl")
    parser.add_argument("--conversations", type=int, default=80)
    parser.add_argument("--every", type=int, default=10, help="the slow side holds one in this many")
    parser.add_argument("--max-tokens", type=int, default=64)
    arguments = parser.parse_args()
    data = {"data": str(arguments.data.resolve() / "question.jsonl"), "limit": arguments.conversations}
    with clean_slate() as folder:
        spec = write_spec(folder, "together", data | {"turns": "turns"}, arguments.max_tokens)
        # Exporting and loading the model are no part of the time for generation.
        ours = report("together", measure(COMMAND, "run", spec, "--json"))
        rows = pq.read_table(Path(ours.result["uri"], "rows")).to_pylist()
        sample = rows[:: arguments.every]
        asked = [json.loads(row["input"])["turns"] for row in sample]
        plain = write_spec(folder, "alone", data, arguments.max_tokens)
        single = report("one after another", measure(sys.executable, __file__, "--alone", plain, json.dumps(asked)))
    answers = [[step["output"] for step in json.loads(row["transcript"])["steps"]] for row in sample]
    sides = zip(asked, answers, single.texts, strict=True)
    gaps = [gap_at_the_fork(turns, our, their) for turns, our, their in sides if our != their]
    tokens, sampled_tokens = (sum(row["output_tokens"] for row in part) for part in (rows, sample))
    scaled = single.generate * tokens / sampled_tokens
    speed = scaled / ours.generate
    times = f"{len(rows)} conversations in {ours.generate:.1f} s, against {scaled:.1f} s scaled from {len(sample)}"
    equal = f"{len(sample) - len(gaps)} of {len(sample)} are equal"
    return verdict(
        [
            (f"{times}: {speed:.1f} times as fast (target: 4)", speed >= 4),
            (f"{equal}; any others fork at gaps of {[round(gap, 4) for gap in gaps]}", max(gaps, default=0) < NEAR_TIE),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
