"""How long a run's multiplications alone would take, at this machine's best rate for a large matrix product."""

import json
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from workloads import MODEL

from prefect_evals.engines.worker.loglikelihood import common_length


def flops_a_second() -> float:
    matrix, best = np.ones((2048, 2048), np.float32), float("inf")
    for _ in range(20):
        start = time.perf_counter()
        matrix @ matrix
        best = min(best, time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / best


def flops_of(rows: list[dict]) -> int:
    """Each token that prompts share counts once, and the output head only where a token is chosen."""
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    width, layers = config["hidden_size"], config["num_hidden_layers"]
    keys = width * config["num_key_value_heads"] // config["num_attention_heads"]
    a_token = 2 * layers * width * (2 * width + 2 * keys + 3 * config["intermediate_size"])
    a_pair, a_choice = 4 * layers * width, 2 * width * config["vocab_size"]
    tokenizer, total, previous = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")), 0, []
    for prompt, said in sorted((tokenizer.encode(row["prompt"]).ids, row["output_tokens"]) for row in rows):
        fed = range(common_length(previous, prompt) + 1, len(prompt) + said)
        total, previous = total + len(fed) * a_token + sum(fed) * a_pair + said * a_choice, prompt
    return total
