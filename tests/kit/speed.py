"""Generation and 5-shot scoring on a Llama of random weights, on each engine and with transformers alone."""

import gc
import logging
import random
import time
from typing import NamedTuple

import tiny

from prefect_evals.engines.worker.protocol import Request

_SHOT_TOKENS, _QUESTION_TOKENS, _CHOICE_TOKENS, _CHOICES = 100, 80, 6, 4


class Size(NamedTuple):
    hidden: int
    layers: int
    vocabulary: int
    prompts: int
    new_tokens: int
    questions: int
    batch_sizes: tuple
    """Those that transformers alone tries. The best counts."""


SIZES = {
    "tiny": Size(128, 2, 512, 4, 8, 2, (4,)),
    "small": Size(512, 8, 32_000, 64, 64, 16, (8, 32, 64)),
    "billion": Size(2048, 14, 32_000, 256, 256, 256, (32, 128, 256)),
}


class Speed(NamedTuple):
    tokens_a_second: float | None
    questions_a_second: float | None


class Benchmark:
    def __init__(self, size, scratch):
        import torch
        from transformers import LlamaConfig, LlamaForCausalLM

        self._size, self._folder = size, scratch / "benchmark"
        shape = {"hidden_size": size.hidden, "intermediate_size": 4 * size.hidden, "num_hidden_layers": size.layers}
        heads = {"num_attention_heads": size.hidden // 64, "num_key_value_heads": max(1, size.hidden // 256)}
        torch.manual_seed(0)
        model = LlamaForCausalLM(LlamaConfig(vocab_size=size.vocabulary, **shape, **heads))
        self.parameters = model.num_parameters()
        model.to(torch.bfloat16).save_pretrained(self._folder)
        tiny.save_tokenizer(self._folder)
        draw = random.Random(0)

        def tokens(count):
            return draw.choices(range(4, 260), k=count)

        self._prompts = [tokens(draw.randint(32, 160)) for _ in range(size.prompts)]
        shots = tokens(5 * _SHOT_TOKENS)
        self._questions = [
            (shots + tokens(_QUESTION_TOKENS), [tokens(_CHOICE_TOKENS) for _ in range(_CHOICES)])
            for _ in range(size.questions)
        ]

    def on_engine(self, engine):
        texts = [Request(f"text {number}", ids, self._size.new_tokens) for number, ids in enumerate(self._prompts)]
        questions = [
            Request(f"question {number}", ids, 1, continuations=[(choice, len(choice)) for choice in choices])
            for number, (ids, choices) in enumerate(self._questions)
        ]
        batches = [texts] if engine.is_npu else [texts, questions]
        outcome = engine.run(self._folder, [(None, batch) for batch in batches])
        if errors := [result for result in outcome.completions.values() if isinstance(result, str)]:
            raise RuntimeError(errors[0])
        tokens_a_second = len(texts) * self._size.new_tokens / outcome.seconds[0]
        return Speed(tokens_a_second, None if engine.is_npu else len(questions) / outcome.seconds[1])

    def on_peers(self):
        """By name, each peer's speed or why it has none. They run as our transformers engine does by default."""
        import torch
        from transformers import AutoModelForCausalLM

        device, dtype = ("cuda", "bfloat16") if torch.cuda.is_available() else ("cpu", "float32")
        model = AutoModelForCausalLM.from_pretrained(self._folder, dtype=dtype).to(device)
        tokens = len(self._prompts) * self._size.new_tokens
        peers = {
            "batched `generate`": lambda: Speed(tokens / self._best_seconds(self._generate, model), None),
            "`generate_batch`": lambda: Speed(tokens / self._best_seconds(self._generate_batch, model, (0,)), None),
            "plain batched passes": lambda: Speed(None, len(self._questions) / self._best_seconds(self._score, model)),
        }
        speeds = {}
        for name, measure in peers.items():
            try:
                speeds[name] = measure()
            except Exception as error:
                speeds[name] = f"{type(error).__name__}: {error}"
            gc.collect()
            torch.cuda.empty_cache()
        return speeds

    def _best_seconds(self, work, model, batch_sizes=None):
        import torch

        seconds = []
        with torch.no_grad():
            model(torch.tensor(self._prompts[:1], device=model.device))  # The warm-up.
            for batch_size in batch_sizes or self._size.batch_sizes:
                start = time.perf_counter()
                try:
                    work(model, batch_size)
                except torch.OutOfMemoryError:
                    continue
                seconds.append(time.perf_counter() - start)
        return min(seconds)

    def _settings(self):
        from transformers import GenerationConfig

        return GenerationConfig(max_new_tokens=self._size.new_tokens, do_sample=False, eos_token_id=-1, pad_token_id=0)

    def _generate(self, model, batch_size):
        import torch

        prompts = sorted(self._prompts, key=len)
        for start in range(0, len(prompts), batch_size):
            batch = prompts[start : start + batch_size]
            ids = torch.tensor([[0] * (len(batch[-1]) - len(prompt)) + prompt for prompt in batch], device=model.device)
            generated = model.generate(ids, attention_mask=ids != 0, generation_config=self._settings()).tolist()
            assert len(generated[0]) == len(batch[-1]) + self._size.new_tokens

    def _generate_batch(self, model, _):
        from transformers import ContinuousBatchingConfig

        logging.getLogger("ContinuousBatchingLogger").setLevel(logging.ERROR)
        # Left alone on a CPU, it would fill most of the machine's memory.
        sizes = {} if model.device.type == "cuda" else {"num_blocks": 2 * len(self._prompts), "max_batch_tokens": 512}
        outputs = model.generate_batch(
            self._prompts, self._settings(), ContinuousBatchingConfig(**sizes), progress_bar=False
        )
        lengths = [len(output.generated_tokens) for output in outputs.values()]
        assert lengths == [self._size.new_tokens] * len(self._prompts), "it did not finish every prompt"

    def _score(self, model, batch_size):
        import torch

        texts = [ids + choice for ids, choices in self._questions for choice in choices]
        for start in range(0, len(texts), batch_size):
            ids = torch.tensor(texts[start : start + batch_size], device=model.device)
            logits = model(ids[:, :-1], logits_to_keep=_CHOICE_TOKENS, use_cache=False).logits
            logits.float().log_softmax(-1).gather(-1, ids[:, -_CHOICE_TOKENS:, None]).sum((1, 2)).tolist()
