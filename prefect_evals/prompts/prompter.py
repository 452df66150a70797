"""The one place where a sample becomes a prompt, and a prompt becomes token ids."""

import json
from typing import NamedTuple

from prefect_evals.errors import InputError, RowError
from prefect_evals.jsontext import storable
from prefect_evals.models.model import Model
from prefect_evals.prompts.chat import ChatTemplate, folded
from prefect_evals.prompts.messages import Conversation, Message, turn
from prefect_evals.prompts.samples import Sample, Target
from prefect_evals.spec import Benchmark, Candidate

DEFAULT_MAX_TOKENS = 512


class Encoded(NamedTuple):
    token_ids: list[int]
    max_tokens: int
    truncated: bool
    messages: str | None = None


def prompter_for(benchmark: Benchmark, candidate: Candidate, model: Model) -> "Prompter | MessagePrompter":
    return Prompter(benchmark, candidate, model) if model.tokenizer else MessagePrompter(benchmark, candidate)


class MessagePrompter:
    """For a server that applies its own chat template. The prompt is the messages, as JSON."""

    chat_template = "the server's own"

    def __init__(self, benchmark: Benchmark, candidate: Candidate) -> None:
        if benchmark.chat is False or benchmark.truncate:
            key = "truncate" if benchmark.truncate else "chat: false"
            raise InputError(
                f"with `api: chat` the server makes the prompt. Remove `{key}`, or set `api: completions`."
            )
        self._conversation = Conversation(benchmark, candidate)
        self._target = Target(benchmark)
        self._fold_system = candidate.fold_system

    def render(self, sample: Sample) -> str:
        system, turns = self._conversation.of(sample.record.fields)
        messages = system + _shot_turns(sample, self._conversation, self._target) + turns
        return json.dumps(folded(messages) if self._fold_system else messages, ensure_ascii=False, default=float)

    def encode(self, prompt: str, max_tokens: int | None) -> Encoded:
        _require_whole_characters(prompt)
        return Encoded([], max_tokens or DEFAULT_MAX_TOKENS, False, prompt)


class Prompter:
    """Renders one benchmark's samples for one candidate."""

    def __init__(self, benchmark: Benchmark, candidate: Candidate, model: Model) -> None:
        assert model.tokenizer and model.context
        self._conversation = Conversation(benchmark, candidate)
        self._target = Target(benchmark)
        self._tokenizer, self._context, self._vocab_size = model.tokenizer, model.context, model.vocab_size
        self._truncate = benchmark.truncate is not None
        source = candidate.chat_template or model.tokenizer.chat_template
        if benchmark.chat and not source:
            raise InputError("the model has no chat template. Set `chat: false`, or give it a `chat_template`.")
        self.chat_template = source if benchmark.chat is not False else None
        self._chat = self.chat_template and ChatTemplate(self.chat_template, model.tokenizer.special_tokens, candidate)

    def render(self, sample: Sample) -> str:
        system, turns = self._conversation.of(sample.record.fields)
        shots = _shot_turns(sample, self._conversation, self._target)
        if self._chat:
            return self._chat.render(system + shots + turns)
        if len(turns) > 1 or len(shots) > 2 * len(sample.shots):
            raise RowError("a conversation of several turns needs a chat template. Turn `chat` on, or give one")
        ends = {"system": "\n\n", "user": " ", "assistant": "\n\n"}
        return "".join(part["content"] + ends.get(part["role"], " ") for part in system + shots) + turns[0]["content"]

    def encode(self, prompt: str, max_tokens: int | None) -> Encoded:
        tokenizer, context = self._tokenizer, self._context
        _require_whole_characters(prompt)
        ids = tokenizer.encode(prompt, add_special_tokens=not self._chat)
        if not ids:
            raise RowError("the prompt is empty. Fill in the record, or remove it")
        if max(ids) >= (self._vocab_size or float("inf")):
            raise RowError(f"the prompt holds token {max(ids)}, which the model lacks. Use the model's own tokenizer")
        truncated = len(ids) + (max_tokens or 1) > context
        if truncated and not self._truncate:
            raise RowError(
                f"the prompt has {len(ids)} tokens, and with {max_tokens or 1} new it exceeds the context of "
                f"{context}. Shorten it, lower `max_tokens`, or set `truncate: left`"
            )
        if truncated:
            room = context - (max_tokens or min(DEFAULT_MAX_TOKENS, context // 2))
            bos = int(ids[0] == tokenizer.bos_id and room > 1)
            ids = ids[:bos] + ids[len(ids) - room + bos :]
        return Encoded(ids, max_tokens or min(DEFAULT_MAX_TOKENS, context - len(ids)), truncated)


def _require_whole_characters(prompt: str) -> None:
    if storable(prompt) != prompt:
        raise RowError("the prompt holds a lone surrogate, which is half a character. Repair the record's text")


def _shot_turns(sample: Sample, conversation: Conversation, target: Target) -> list[Message]:
    messages = []
    for shot in sample.shots:
        try:
            messages += [*conversation.turns(shot.fields), turn("assistant", target.of(shot.fields) or "")]
        except RowError as error:
            raise InputError(f"the shot at {shot.place}: {error}") from None
    return messages
