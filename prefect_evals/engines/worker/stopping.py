"""Follow one request's tokens, and say when and why it is finished, the same way on every engine."""

import time

from prefect_evals.engines.worker.detokenizer import BROKEN_CHARACTER, Detokenizer
from prefect_evals.engines.worker.protocol import Completion, Request, Update
from prefect_evals.engines.worker.stop_strings import first_stop

_CONTEXT_TOKENS = 4


class TextWatcher:
    """For a completion that comes whole: log-likelihoods, or a server's text."""

    def __init__(self, request: Request) -> None:
        self.created = time.monotonic()
        self._request = request

    @property
    def share_done(self) -> float:
        return 0.0

    def take(self, update: Update) -> Completion | str | None:
        """The completion, or why there will be none, or nothing yet."""
        if not (completion := update.whole):
            return update.error
        if found := self._first_stop(completion.text):
            return completion._replace(text=completion.text[: found[0]], finish_reason="stop", stop=found[1])
        return completion

    def settled_text(self) -> str:
        return ""

    def _first_stop(self, text: str) -> tuple[int, str] | None:
        return first_stop(text, self._request.stop, self._request.hold_stops)


class Watcher(TextWatcher):
    def __init__(self, request: Request, detokenizer: Detokenizer) -> None:
        super().__init__(request)
        self._detokenizer = detokenizer
        self._logprobs: list[float] = []
        self._context, _ = detokenizer.tail(request.token_ids, _CONTEXT_TOKENS)
        self._ids = list(self._context)
        # A token is at least a byte, so a stop that has just finished lies within this many.
        self._window = max((len(stop.encode()) for stop in request.stop), default=0) + 1
        # Decoding is most of the work, so it waits for a token that could end a stop. A space may come from the token
        # before, and a stop that was held may come to count at any token.
        self._endings = {BROKEN_CHARACTER, *(stop[-1] for stop in request.stop)}
        has_unsure_ending = any(stop[-1] in (" ", BROKEN_CHARACTER) for stop in request.stop)
        self._decodes_every_token = bool(request.hold_stops) or has_unsure_ending

    @property
    def share_done(self) -> float:
        """A low estimate, since most completions end before their limit."""
        return (len(self._ids) - len(self._context)) / self._request.max_tokens

    def take(self, update: Update) -> Completion | str | None:
        if update.starts_over:
            self._ids, self._logprobs = list(self._context), []
        if not (completion := self.feed(update.token_ids, update.logprobs)):
            return super().take(update) if update.whole else update.error
        if self._ids[-1] in self._request.end_ids and len(self._ids) - len(self._context) <= self._request.min_tokens:
            return f"the engine let the end token {self._ids[-1]} come before `min_tokens`. Remove that setting"
        return completion

    def feed(self, token_ids: list[int], logprobs: list[float] | None = None) -> Completion | None:
        self._logprobs += logprobs or ()
        for token in token_ids:
            self._ids.append(token)
            if token in self._request.stop_token_ids:
                return self._completion("stop", self._detokenizer.decode([token]))
            if token in self._request.eos_ids:
                return self._completion("eos")
            if self._has_met_a_stop() or len(self._ids) - len(self._context) == self._request.max_tokens:
                return self._completion("length")
        return None

    def settled_text(self) -> str:
        """The text so far, less an end that may yet become a stop or a whole character."""
        generated = self._ids[len(self._context) :]
        text = self._detokenizer.continuation(self._context, generated).rstrip(BROKEN_CHARACTER)
        starts = (stop[:length] for stop in self._request.stop for length in range(len(stop)))
        held = max((len(start) for start in starts if text.endswith(start)), default=0)
        return self._shown(generated, text[: len(text) - held])

    def _has_met_a_stop(self) -> bool:
        if not (stops := self._request.stop):
            return False
        if not self._decodes_every_token and self._endings.isdisjoint(self._detokenizer.characters(self._ids[-1])):
            return False
        # The recent text is cheap but may reach into the prompt, so only the generated text decides.
        _, recent = self._detokenizer.tail(self._ids, self._window)
        if not any(stop in recent for stop in stops):
            return False
        text = self._detokenizer.continuation(self._context, self._ids[len(self._context) :])
        return self._first_stop(text) is not None

    def _completion(self, reason_without_stop: str, stop_token: str | None = None) -> Completion:
        generated = self._ids[len(self._context) :]
        in_text = generated if reason_without_stop == "length" else generated[:-1]
        text = self._detokenizer.continuation(self._context, in_text)
        cut, stop = self._first_stop(text) or (len(text), stop_token)
        has_logprobs = self._request.logprobs and len(self._logprobs) >= len(generated)
        logprobs = self._logprobs[: len(generated)] if has_logprobs else None
        reason = "stop" if stop else reason_without_stop
        return Completion(self._request.key, self._shown(in_text, text[:cut]), reason, stop, generated, logprobs)

    def _shown(self, ids: list[int], text: str) -> str:
        if self._request.keep_special_tokens:
            return text
        return self._detokenizer.without_special_tokens(self._context, ids, text, self._request.kept_ids)
