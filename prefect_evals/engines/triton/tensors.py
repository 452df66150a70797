"""A request as the inputs of one of the backend's models, and its outputs as a completion."""

import itertools
from typing import Any

import numpy as np

from prefect_evals.engines.tensorrt_llm.sampling import NO_END, dense_bias, end_id, main_end, sampling
from prefect_evals.engines.triton.client import TritonArrays
from prefect_evals.engines.triton.metadata import TritonModel
from prefect_evals.engines.worker.detokenizer import Detokenizer
from prefect_evals.engines.worker.protocol import Completion, LoadConfig, Request, Update
from prefect_evals.errors import RowError


def _logprobs_of(token_ids: list[int], logits: Any, vocab_size: int | None) -> list[float]:
    """`logits` has a row for each token, and perhaps padding in both directions."""
    rows = logits[: len(token_ids), :vocab_size].astype(np.float64)
    if not rows.any():
        return []
    rows -= rows.max(-1, keepdims=True)
    rows -= np.log(np.exp(rows).sum(-1, keepdims=True))
    return [float(row[token]) for row, token in zip(rows, token_ids, strict=False)]


def _unless_all_zero(logprobs: Any) -> list[float]:
    """That is how some releases say that they have none."""
    return list(map(float, logprobs)) if logprobs.any() else []


def best_beam(array: Any, axes: int) -> Any:
    return array[(0,) * (array.ndim - axes)]


def _word_list(words: list[list[int]]) -> list[list[int]]:
    """All the ids, and below them where each word ends."""
    ids = [token for word in words for token in word]
    return [ids, [*itertools.accumulate(map(len, words)), *[-1] * (len(ids) - len(words))]]


class Tensors:
    """What the model that takes token ids and those that take text have in common."""

    def __init__(self, model: TritonModel, load_config: LoadConfig, logits: str | None) -> None:
        assert load_config.tokenizer
        self._model = model
        self._load_config = load_config
        self._logits = logits
        self._detokenizer = Detokenizer(load_config.tokenizer)

    def is_enough(self, request: Request, update: Update) -> bool:
        """Whether the call can be left here. For token ids, the worker says so."""
        return False

    def _common(self, request: Request, end: int) -> TritonArrays:
        values = sampling(request) | {"max_tokens": request.max_tokens, "end_id": end, "pad_id": max(end, 0)}
        if request.beams > 1:
            values["beam_width"] = request.beams
        if request.presence_penalty or request.frequency_penalty:
            values["prompt_ignore_length"] = len(request.token_ids)
        if request.logprobs and self._logits != "context":
            values["return_generation_logits" if self._logits else "return_log_probs"] = True
        return values

    def _spelt(self, values: TritonArrays) -> TritonArrays:
        """Planning has refused a setting whose input is missing, so what drops out here only saves time."""
        spelt = {self._model.spelling(name): value for name, value in values.items()}
        return {name: value for name, value in spelt.items() if name}

    def _stop_words(self, request: Request, end: int) -> list[list[int]]:
        ends = [[token] for token in request.end_ids if token != end]
        if request.beams > 1:
            return ends
        encoded = [(stop, self._detokenizer.encode(stop)) for stop in request.sure_stops]
        words = [ids for stop, ids in encoded if stop in self._detokenizer.decode(ids)]

        # The server matches into the prompt, and would end such a completion with no stop in it.
        def has_begun(word: list[int]) -> bool:
            return any(request.token_ids[-length:] == word[:length] for length in range(1, len(word)))

        return ends + [word for word in words if not has_begun(word)]


class IdTensors(Tensors):
    def streams(self, request: Request) -> bool:
        can_stream = self._model.is_decoupled and "streaming" in self._model.inputs
        return can_stream and request.beams == 1 and not request.logprobs

    def inputs(self, request: Request) -> TritonArrays:
        end = end_id(request, self._load_config)
        values = self._common(request, end) | {"input_ids": request.token_ids, "input_lengths": len(request.token_ids)}
        values |= {"stream": self.streams(request), "exclude_input_in_output": True}
        words = {"stop_words": self._stop_words(request, end), "bad_words": request.bad_words}
        values |= {name: _word_list(listed) for name, listed in words.items() if listed}
        if request.logit_bias:
            values["embedding_bias"] = dense_bias(request, self._load_config)
        return self._spelt(values)

    def outputs(self, request: Request) -> list[str]:
        wanted = ["output_ids", "sequence_length"]
        if request.logprobs and self._logits != "context":
            wanted.append("generation_logits" if self._logits else "output_log_probs")
        return wanted

    def update(self, request: Request, arrays: TritonArrays) -> Update:
        token_ids = best_beam(arrays["output_ids"], 1)[: arrays["sequence_length"].flat[0]].tolist()
        if self._model.echoes and "exclude_input_in_output" not in self._model.inputs and not self.streams(request):
            token_ids = token_ids[len(request.token_ids) :]
        logprobs = []
        if "generation_logits" in arrays:
            logprobs = _logprobs_of(token_ids, best_beam(arrays["generation_logits"], 2), self._load_config.vocab_size)
        elif "output_log_probs" in arrays:
            logprobs = _unless_all_zero(best_beam(arrays["output_log_probs"], 1)[: len(token_ids)])
        return Update(request.key, token_ids, None, logprobs)

    def dropped_end(self, request: Request) -> list[int]:
        """What a completion that nothing else has finished must have ended with."""
        end = end_id(request, self._load_config)
        return [] if end == NO_END else [end]

    def scoring(self, token_ids: list[int]) -> TritonArrays:
        """The inputs that ask for the context logits of these tokens."""
        return self.inputs(Request("", token_ids, 1)) | self._spelt({"stream": False, "return_context_logits": True})

    def scored(self, prompt: list[int], generated: list[int], logits: Any) -> list[float]:
        # Where the server reuses its cache, it leaves the first positions out.
        if len(logits) != len(prompt) + len(generated) - 1:
            return []
        return _logprobs_of(generated, logits[len(prompt) - 1 :], self._load_config.vocab_size)


class TextTensors(Tensors):
    """Never streamed, since pieces that are decoded apart lose spaces and break characters."""

    def inputs(self, request: Request) -> TritonArrays:
        end = main_end(request, self._load_config)
        # The echo is asked for, because only after it does a completion keep its first space.
        values = self._common(request, end) | {"text_input": self._text(request), "exclude_input_in_output": False}
        words = {"stop_words": self._stop_words(request, end), "bad_words": request.bad_words}
        values |= {name: list(map(self._spelling, listed)) for name, listed in words.items() if listed}
        if request.logit_bias:
            values["embedding_bias_words"] = [self._detokenizer.decode([token]) for token, _ in request.logit_bias]
            values["embedding_bias_weights"] = [bias for _, bias in request.logit_bias]
        return self._spelt(values | {"return_num_output_tokens": True})

    def outputs(self, request: Request) -> list[str]:
        wanted = ["text_output", "num_output_tokens", *(["output_log_probs"] if request.logprobs else [])]
        return [name for name in wanted if name in self._model.outputs]

    def update(self, request: Request, arrays: TritonArrays) -> Update:
        text = arrays["text_output"].flat[0].decode(errors="replace")
        echoed = len(request.token_ids) if self._model.echoes else 0
        if echoed:
            text = self._after_the_echo(request.token_ids, text)
        count = logprobs = None
        if "num_output_tokens" in arrays and request.beams == 1:
            count = int(arrays["num_output_tokens"].flat[0]) - echoed
        if "output_log_probs" in arrays:
            logprobs = _unless_all_zero(best_beam(arrays["output_log_probs"], 1)) or None
        # A short completion has met an end token, or a limit of the server's that it does not mention.
        reason = "length" if count == request.max_tokens else "unknown"
        whole = Completion(request.key, text, reason, None, token_ids=None, logprobs=logprobs, counted_output=count)
        return Update(request.key, [], whole=whole)

    def _text(self, request: Request) -> str:
        """The text from which the server makes the request's own ids, and so no second BOS."""
        ids = request.token_ids
        for text in (self._detokenizer.decode(ids), self._detokenizer.decode(ids[1:])):
            if self._detokenizer.encode(text, add_special_tokens=self._model.adds_special_tokens) == ids:
                return text
        setting = "Change the prompt" if self._model.is_llmapi else "Set its `add_special_tokens` to false"
        raise RowError(f"the server would turn this prompt into other tokens. {setting}, or {self._model.way_to_ids}")

    def _spelling(self, word: list[int]) -> str:
        """SentencePiece drops a word's first space, and may or may not put it back."""
        text = self._detokenizer.decode(word)
        return text if self._detokenizer.encode(text) == word else f" {text}"

    def _after_the_echo(self, prompt: list[int], text: str) -> str:
        """The server decodes the prompt anew, mostly without special tokens, and perhaps without some spaces."""
        for skips in (False, True):
            position = 0
            for character in self._detokenizer.decode(prompt, skip_special_tokens=skips):
                if text.startswith(character, position):
                    position += 1
                elif character != " ":
                    break
            else:
                return text[position:]
        raise RowError("the server's answer does not start with the prompt. Check that `tokenizer` is the server's")
