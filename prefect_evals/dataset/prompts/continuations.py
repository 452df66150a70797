"""Texts to score, as token ids. Where the context ends and how a document is cut follow lm-eval, so that sums agree."""

import functools
from typing import NamedTuple

from prefect_evals.dataset.prompts.renderer import (
    ContextAndContinuation,
    require_known_tokens,
    require_whole_characters,
)
from prefect_evals.engines.worker.loglikelihood import common_length
from prefect_evals.errors import RowError
from prefect_evals.models.model import Model


class Scorable(NamedTuple):
    ids: list[int]
    scored: int
    """How many of the last ids count."""
    truncated: bool = False


class Continuations:
    def __init__(self, model: Model, window: int, *, is_chat: bool, truncate: bool) -> None:
        """`window` is the most tokens that the engine can be fed. A text's last is not among them."""
        assert model.tokenizer
        self._model = model
        self._tokenizer = model.tokenizer
        self._window = window
        self._is_chat = is_chat
        self._truncate = truncate
        self._context_ids = functools.lru_cache(maxsize=1)(self._encode)

    def of_pair(self, pair: ContextAndContinuation) -> Scorable:
        # A space belongs to the token that follows it.
        context = pair[0].rstrip()
        whole = "".join(pair)
        if context:
            before = self._context_ids(context)
            scored = self._encode(whole)[len(before) :]
        else:
            before = [self._opening()]
            scored = self._encode(whole, is_bare=True)
            scored = scored[1:] if scored[:1] == before else scored
        if not scored:
            raise RowError(f"{pair[1][:60]!r} adds no token to its prompt. Start it with a space")
        return self._fitted(before, scored)

    def of_answer(self, prompt: str, answer: str) -> Scorable:
        """The prompt keeps the tokens that it had in generation, its last space included."""
        whole = self._encode(prompt + answer)
        shared = max(1, min(common_length(self._encode(prompt), whole), len(whole) - 1))
        return self._fitted(whole[:shared], whole[shared:])

    def _fitted(self, before: list[int], scored: list[int]) -> Scorable:
        ids = before + scored
        room = self._window + 1
        require_known_tokens(ids, self._model)
        if len(ids) > room and (not self._truncate or len(scored) >= room):
            way_out = "Shorten them" + (", or set `truncate: left`" if len(scored) < room else "")
            raise RowError(f"a prompt and the text to score have {len(ids)} tokens, and {room} fit. {way_out}")
        return Scorable(ids[-room:], len(scored), len(ids) > room)

    def of_document(self, text: str) -> list[Scorable]:
        """Each token is scored once. The last window reaches back for a full context."""
        ids = [self._opening(), *self._encode(text, is_document=True)]
        if len(ids) < 2:
            raise RowError("the document has no tokens. Fill it in, or remove the record")
        require_known_tokens(ids, self._model)
        spans = [(start, min(start + self._window, len(ids))) for start in range(1, len(ids), self._window)]
        return [Scorable(ids[max(0, end - self._window - 1) : end], end - start) for start, end in spans]

    def _encode(self, text: str, *, is_bare: bool = False, is_document: bool = False) -> list[int]:
        require_whole_characters(text)
        return self._tokenizer.encode(text, add_special_tokens=is_document or not (is_bare or self._is_chat))

    def _opening(self) -> int:
        for token in (self._tokenizer.bos_id, self._tokenizer.eos_id):
            if token is not None:
                return token
        raise RowError("the tokenizer has no BOS or end token to put before the text. Give the benchmark a `prompt`")
