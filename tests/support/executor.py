"""What TensorRT-LLM's C++ executor does with a request, on a real model in transformers.

The stand-in for the library and the Triton server's models both compute with it. It keeps the habits that lose a
setting: it stays greedy without `top_k` or `top_p`, drops the end token, holds back only that one under `min_tokens`,
matches stop and bad words into the prompt, counts the prompt in penalties, and shortens an output that would not fit.
"""

import contextlib
import functools
import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM, GenerationConfig

# By the executor's number: its name, and the layer of a Llama that it adapts.
MODULES = {
    1: ("attn_q", "self_attn.q_proj"),
    2: ("attn_k", "self_attn.k_proj"),
    3: ("attn_v", "self_attn.v_proj"),
    4: ("attn_dense", "self_attn.o_proj"),
    5: ("mlp_h_to_4h", "mlp.gate_proj"),
    6: ("mlp_4h_to_h", "mlp.down_proj"),
    7: ("mlp_gate", "mlp.up_proj"),
}


@dataclass
class Job:
    ids: list
    max_tokens: int
    end_id: int = -1
    stop_words: list = field(default_factory=list)
    bad_words: list = field(default_factory=list)
    embedding_bias: Any = None
    top_k: int = 0
    top_p: float = 0.0
    min_p: float = 0.0
    temperature: float = 1.0
    seed: int = 0
    min_tokens: int = 0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    prompt_ignore_length: int = 0
    beam_width: int = 1
    length_penalty: float = 0.0
    lora: dict = field(default_factory=dict)
    """By layer, its A and B."""


class Step(NamedTuple):
    token: int
    logits: Any
    logprob: float
    """After the bias, the penalties and the temperature."""


def _add_lora(down, up, layer, inputs, output):
    return output + inputs[0] @ down.T @ up.T


class Executor:
    def __init__(self, folder):
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
        self.model.generation_config = GenerationConfig()
        self._lock = threading.Lock()

    def check(self, job, max_seq_len):
        if len(job.ids) >= max_seq_len:
            raise ValueError(f"Prompt length ({len(job.ids)}) exceeds maximum input length ({max_seq_len - 1}).")
        if job.embedding_bias is not None and len(job.embedding_bias) != self.model.config.vocab_size:
            raise ValueError("The embedding bias shape is not as expected.")
        job.max_tokens = min(job.max_tokens, max_seq_len - len(job.ids))

    def context_logits(self, job):
        with self._adapted(job):
            return self.model(torch.tensor([job.ids])).logits[0]

    def steps(self, job):
        if job.beam_width > 1:
            yield from self._search(job)
            return
        ids = list(job.ids)
        new = job.ids
        cache = None
        random = torch.Generator().manual_seed(job.seed)
        for count in range(job.max_tokens):
            with self._adapted(job):
                output = self.model(torch.tensor([new]), past_key_values=cache, use_cache=True, logits_to_keep=1)
            cache, logits = output.past_key_values, output.logits[0, -1]
            logprobs = self._shaped(job, ids, logits.clone(), count).log_softmax(-1)
            token = self._choose(job, logprobs.exp(), random)
            if token == job.end_id:
                return
            ids.append(token)
            new = [token]
            yield Step(token, logits, float(logprobs[token]))
            if any(ids[-len(word) :] == word for word in job.stop_words):
                return

    def _shaped(self, job, ids, scores, count):
        if job.embedding_bias is not None:
            scores += torch.tensor(job.embedding_bias)
        scores /= job.temperature
        if job.repetition_penalty != 1:
            seen = list(set(ids))
            scores[seen] *= torch.where(scores[seen] > 0, 1 / job.repetition_penalty, job.repetition_penalty)
        if job.presence_penalty or job.frequency_penalty:
            for token, times in Counter(ids[job.prompt_ignore_length :]).items():
                scores[token] -= job.presence_penalty + job.frequency_penalty * times
        for *start, last in job.bad_words:
            if not start or ids[-len(start) :] == start:
                scores[last] = -torch.inf
        if count < job.min_tokens and job.end_id >= 0:
            scores[job.end_id] = -torch.inf
        return scores

    def _choose(self, job, probabilities, random):
        if job.top_k == 1 or not (job.top_k or job.top_p):
            return int(probabilities.argmax())
        probabilities[probabilities < job.min_p * probabilities.max()] = 0
        probabilities, tokens = probabilities.topk(min(job.top_k, 1024) or len(probabilities))
        probabilities[(probabilities.cumsum(0) - probabilities) / probabilities.sum() >= (job.top_p or 1)] = 0
        return int(tokens[torch.multinomial(probabilities, 1, generator=random)])

    def _search(self, job):
        ends = [word[0] for word in job.stop_words if len(word) == 1]
        if job.end_id >= 0:
            ends.append(job.end_id)
        settings = {"num_beams": job.beam_width, "length_penalty": job.length_penalty, "eos_token_id": ends or None}
        prompt = torch.tensor([job.ids])
        with self._adapted(job):
            best = self.model.generate(
                prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=job.max_tokens, **settings
            )
        return [Step(token, None, 0.0) for token in best[0, len(job.ids) :].tolist() if token != job.end_id]

    @contextlib.contextmanager
    def _adapted(self, job):
        with self._lock, torch.no_grad(), contextlib.ExitStack() as hooks:
            for name, matrices in job.lora.items():
                layer = self.model.get_submodule(name)
                hooks.enter_context(layer.register_forward_hook(functools.partial(_add_lora, *matrices)))
            yield
