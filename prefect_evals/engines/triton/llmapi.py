"""A request as the inputs of the `llmapi` model, which takes text and says why a completion ended."""

import functools

from prefect_evals.engines.tensorrt_llm.sampling import sampling
from prefect_evals.engines.triton.client import TritonArrays
from prefect_evals.engines.triton.tensors import TextTensors
from prefect_evals.engines.worker.protocol import Completion, Request, Update
from prefect_evals.engines.worker.retry import Failed
from prefect_evals.engines.worker.stop_strings import first_stop

# It is sent no stops, so only an end token stops it.
_FINISH_REASONS = {"stop": "eos", "length": "length"}
_BROKEN_OFF = ("cancelled", "timeout")


class LlmApiTensors(TextTensors):
    """Each streamed response has all the text so far.

    `sampling_param_stop` stays unset, because the model hands it to its tokenizer as bytes, which that refuses.
    """

    def inputs(self, request: Request) -> TritonArrays:
        values = sampling(request) | {"text_input": self._text(request), "max_tokens": request.max_tokens}
        # A stream has no echo.
        streams = self._model.is_decoupled and bool(request.stop) and not self._needs_the_echo
        values |= {"stream": streams, "exclude_input_in_output": not self._needs_the_echo}
        return self._spelt(values | {"return_finish_reason": True})

    def outputs(self, request: Request) -> list[str]:
        return [name for name in ("text_output", "finish_reason") if name in self._model.outputs]

    def update(self, request: Request, arrays: TritonArrays) -> Update:
        reason = arrays["finish_reason"].flat[0].decode() if "finish_reason" in arrays else ""
        if reason in _BROKEN_OFF:
            raise Failed(f"the server broke off its answer ({reason})")
        text = arrays["text_output"].flat[0].decode(errors="replace")
        if self._needs_the_echo:
            text = self._after_the_echo(request.token_ids, text)
        whole = Completion(request.key, text, _FINISH_REASONS.get(reason, "unknown"), None, token_ids=None)
        return Update(request.key, [], whole=whole)

    def is_enough(self, request: Request, update: Update) -> bool:
        assert update.whole
        return first_stop(update.whole.text, request.stop, request.hold_stops) is not None

    @functools.cached_property
    def _needs_the_echo(self) -> bool:
        """SentencePiece drops the first space of a completion that is decoded alone."""
        second_word = self._detokenizer.decode(self._detokenizer.encode("a b")[1:])
        return not second_word.startswith(" ")
