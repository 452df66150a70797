"""Put to TensorRT-LLM itself what the engine assumes of it. It runs under that library's interpreter.

Usage: tensorrt_questions.py MODEL ADAPTER HIGH_RANK_ADAPTER GPUS QUANTISATION OUTPUT
"""

import dataclasses
import inspect
import json
import sys
from pathlib import Path

PROMPT = list(range(40, 52))
LIMIT = 256


def names_of(kind):
    if hasattr(kind, "model_fields"):
        return list(kind.model_fields)
    return [field.name for field in dataclasses.fields(kind)]


def signatures():
    import tensorrt_llm
    from tensorrt_llm import llmapi
    from tensorrt_llm._tensorrt_engine import LLM
    from tensorrt_llm.lora_helper import LoraConfig

    kinds = [llmapi.SamplingParams, llmapi.LoRARequest, llmapi.BuildConfig, llmapi.KvCacheConfig, LoraConfig]
    kinds += [llmapi.QuantConfig, llmapi.CalibConfig, llmapi.CompletionOutput]
    calls = {"LLM": LLM.__init__, "PyTorch": tensorrt_llm.LLM.__init__, "save": LLM.save}
    calls["generate_async"] = LLM.generate_async
    found = {name: list(inspect.signature(call).parameters) for name, call in calls.items()}
    return found | {kind.__name__: names_of(kind) for kind in kinds}


def ask(model, adapter, too_high, gpus, quantisation):
    from tensorrt_llm._tensorrt_engine import LLM
    from tensorrt_llm.llmapi import BuildConfig, KvCacheConfig, LoRARequest, QuantAlgo, QuantConfig, SamplingParams
    from tensorrt_llm.lora_helper import LoraConfig

    lora = LoraConfig(lora_target_modules=["attn_q", "attn_k", "attn_v"], max_lora_rank=8, max_loras=2, max_cpu_loras=2)
    llm = LLM(
        model,
        skip_tokenizer_init=True,
        tensor_parallel_size=int(gpus),
        build_config=BuildConfig(max_seq_len=LIMIT, max_batch_size=8, gather_context_logits=True, lora_config=lora),
        enable_lora=True,
        gather_generation_logits=True,
        kv_cache_config=KvCacheConfig(enable_block_reuse=False, free_gpu_memory_fraction=0.3),
        **({"quant_config": QuantConfig(quant_algo=QuantAlgo[quantisation])} if quantisation else {}),
    )

    def start(ids=PROMPT, lora=None, streaming=False, **settings):
        parameters = SamplingParams(**{"end_id": -1, "top_k": 1, "max_tokens": 8, "logprobs": 1} | settings)
        return llm.generate_async(ids, parameters, lora_request=lora, streaming=streaming)

    def generated(handle):
        output = handle.result().outputs[0]
        return [
            output.token_ids,
            [table[token].logprob for token, table in zip(output.token_ids, output.logprobs, strict=False)],
        ]

    def likelihood(lora):
        logits = start(lora=lora, max_tokens=1, return_context_logits=True).result().context_logits
        vocab_size = json.loads(Path(model, "config.json").read_text())["vocab_size"]
        return logits[:-1, :vocab_size].float().log_softmax(-1)[range(len(PROMPT) - 1), PROMPT[1:]].tolist()

    def fails(**arguments):
        try:
            start(**arguments).result()
        except Exception as error:
            return type(error).__name__
        return None

    with llm:
        tuned = LoRARequest("tuned", 1, adapter)
        plain = generated(start())
        aborted = start(streaming=True, logprobs=None, max_tokens=LIMIT - len(PROMPT))
        aborted.abort()
        return {
            "likelihoods": [likelihood(lora) for lora in (None, None, tuned, tuned)],
            "plain": plain,
            "streamed": generated(start(streaming=True)),
            "warm": generated(start(temperature=2.0)),
            "ended": generated(start(end_id=plain[0][0]))[0],
            "aborted": aborted.result().outputs[0].finish_reason,
            "overlong": fails(ids=PROMPT * 30),
            "afterwards": generated(start()),
            "too_high": fails(lora=LoRARequest("high", 2, too_high)),
        }


if __name__ == "__main__":
    *arguments, output = sys.argv[1:]
    Path(output).write_text(json.dumps({"signatures": signatures()} | ask(*arguments)))
