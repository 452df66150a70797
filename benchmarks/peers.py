"""The peers, each run as a command of its own: `peers.py PEER WORKLOAD FOLDER [SETTING]...`.

One line of output is JSON, with the seconds spent generating and the texts.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workloads import ADAPTED_LAYERS, MAX_TOKENS, MODEL, RANK, SHOTS, STOP, VLLM_ARGS, Workload


def gsm8k_task(workload: Workload) -> dict:
    return {
        "task": "gsm8k_speed",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {name: str(workload.folder / f"{name}.jsonl") for name in ("train", "test")}},
        "test_split": "test",
        "fewshot_split": "train",
        "fewshot_config": {"sampler": "default" if workload.name == "random-shots" else "first_n"},
        "num_fewshot": SHOTS,
        "output_type": "generate_until",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_target": "{{answer}}",
        "generation_kwargs": {"until": [STOP], "do_sample": False, "max_gen_toks": MAX_TOKENS},
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    }


def lm_eval_hf(workload: Workload, batch_size: str, adapter: str = "") -> tuple[float, list[str]]:
    import lm_eval
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    class TimedModel(HFLM):
        def generate_until(self, *args, **kwargs):
            start = time.perf_counter()
            texts = super().generate_until(*args, **kwargs)
            self.timed = time.perf_counter() - start, texts
            return texts

    model = TimedModel(MODEL, dtype="float32", device="cpu", batch_size=int(batch_size), peft=adapter or None)
    # An index of its built-in tasks would add seconds that this task does not need.
    tasks = TaskManager(include_defaults=False)
    lm_eval.simple_evaluate(model=model, tasks=[gsm8k_task(workload)], task_manager=tasks, bootstrap_iters=0)
    return model.timed


def transformers_generate(workload: Workload, batch_size: str) -> tuple[float, list[str]]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    prompts = workload.token_ids(tokenizer)
    by_length = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
    texts = {}
    start = time.perf_counter()
    for first in range(0, len(prompts), int(batch_size)):
        indices = by_length[first : first + int(batch_size)]
        batch = tokenizer.pad({"input_ids": [prompts[index] for index in indices]}, return_tensors="pt")
        new = model.generate(**batch, do_sample=False, max_new_tokens=MAX_TOKENS)[:, batch["input_ids"].shape[1] :]
        texts.update(zip(indices, tokenizer.batch_decode(new, skip_special_tokens=True), strict=True))
    return time.perf_counter() - start, [texts[index] for index in range(len(prompts))]


def bare_vllm(workload: Workload) -> tuple[float, list[str]]:
    """The base model and its adapters in one call, after a warm-up of each."""
    from vllm import LLM, SamplingParams
    from vllm.lora.request import LoRARequest

    loras = [None, *(LoRARequest(path.name, number, str(path)) for number, path in enumerate(workload.adapters, 1))]
    # On a CPU, the base model's requests get the adapter in the last slot, so that one is left empty.
    limits = {"max_model_len": 1024, "max_loras": len(loras), "max_lora_rank": RANK} | VLLM_ARGS
    # As our engine does. Otherwise every other layer multiplies by an adapter of zeros.
    limits["lora_target_modules"] = ADAPTED_LAYERS
    llm = LLM(MODEL, dtype="float32", enforce_eager=True, enable_prefix_caching=True, enable_lora=True, **limits)
    prompts = [{"prompt_token_ids": ids} for ids in workload.token_ids(llm.get_tokenizer())]
    llm.generate(["Then I said"] * len(loras), SamplingParams(max_tokens=6), lora_request=loras, use_tqdm=False)
    settings = SamplingParams(temperature=0, max_tokens=MAX_TOKENS, stop=[STOP])
    each = [lora for lora in loras for _ in prompts]
    start = time.perf_counter()
    results = llm.generate(prompts * len(loras), settings, lora_request=each, use_tqdm=False)
    return time.perf_counter() - start, [result.outputs[0].text for result in results]


def vllm_alone(workload: Workload, batch_tokens: str) -> tuple[float, list[str]]:
    from vllm import LLM, SamplingParams

    limits = VLLM_ARGS | {"max_model_len": 1024, "max_num_seqs": 256, "max_num_batched_tokens": int(batch_tokens)}
    llm = LLM(MODEL, dtype="float32", enforce_eager=True, enable_prefix_caching=True, **limits)
    prompts = [{"prompt_token_ids": ids} for ids in workload.token_ids(llm.get_tokenizer())]
    llm.generate(["Then I said"], SamplingParams(max_tokens=6), use_tqdm=False)
    start = time.perf_counter()
    results = llm.generate(prompts, SamplingParams(temperature=0, max_tokens=MAX_TOKENS), use_tqdm=False)
    return time.perf_counter() - start, [result.outputs[0].text for result in results]


def llama_server(workload: Workload, slots: str, program: str, *flags: str) -> tuple[float, list[str]]:
    from llama_cpp_peer import serving
    from transformers import AutoTokenizer

    prompts = workload.token_ids(AutoTokenizer.from_pretrained(MODEL))
    with serving(program, workload.folder / "model.gguf", int(slots), flags) as complete:
        complete(prompts[0][:4], 6)
        start = time.perf_counter()
        with ThreadPoolExecutor(int(slots)) as threads:
            texts = list(threads.map(lambda prompt: complete(prompt, MAX_TOKENS), prompts))
        return time.perf_counter() - start, texts


if __name__ == "__main__":
    # Otherwise vLLM keeps a core for its scheduler, which spins there.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    peer, name, folder, *settings = sys.argv[1:]
    seconds, texts = globals()[peer](Workload(name, Path(folder)), *settings)
    print(json.dumps({"seconds": {"generate": seconds}, "texts": texts}))
