"""Follow one request's tokens, and say when and why it is finished, the same way on every engine."""

from prefect_evals.worker.decoding import Decoder
from prefect_evals.worker.protocol import Answer, Request
from prefect_evals.worker.stops import first_stop

_CONTEXT_TOKENS = 4


class Watcher:
    def __init__(self, request: Request, decoder: Decoder, eos_ids: set[int]) -> None:
        self._request = request
        self._decoder = decoder
        self._eos_ids = eos_ids
        self._context, _ = decoder.tail(request.token_ids, _CONTEXT_TOKENS)
        self._ids = list(self._context)
        # A token is at least a byte, so a stop that has just finished lies within this many.
        self._window = max((len(stop.encode()) for stop in request.stop), default=0) + 1

    @property
    def share_done(self) -> float:
        """A low estimate, since most answers end before their limit."""
        return (len(self._ids) - len(self._context)) / self._request.max_tokens

    def feed(self, token_ids: list[int]) -> Answer | None:
        for token in token_ids:
            self._ids.append(token)
            if token in self._eos_ids:
                return self._answer("eos")
            if self._has_met_a_stop() or len(self._ids) - len(self._context) == self._request.max_tokens:
                return self._answer("length")
        return None

    def _has_met_a_stop(self) -> bool:
        if not (stops := self._request.stop):
            return False
        # The recent text is cheap but may reach into the prompt, so only the generated text decides.
        _, recent = self._decoder.tail(self._ids, self._window)
        if not any(stop in recent for stop in stops):
            return False
        return first_stop(self._decoder.continuation(self._context, self._ids[len(self._context) :]), stops) is not None

    def _answer(self, reason_without_stop: str) -> Answer:
        generated = self._ids[len(self._context) :]
        spoken = generated[:-1] if reason_without_stop == "eos" else generated
        text = self._decoder.continuation(self._context, spoken)
        cut, stop = first_stop(text, self._request.stop) or (len(text), None)
        text = text[:cut]
        if not self._request.keep_special_tokens:
            text = self._decoder.without_special_tokens(self._context, spoken, text)
        return Answer(self._request.key, text, "stop" if stop else reason_without_stop, stop, generated)
