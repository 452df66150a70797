"""The one place where a sample becomes a prompt, and a prompt becomes token ids."""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from prefect_evals.dataset.prompts.chat_template import ChatTemplate, as_json
from prefect_evals.dataset.prompts.messages import (
    ChatMessage,
    Conversation,
    turn,
    with_description,
    with_leading_images,
)
from prefect_evals.dataset.prompts.placeholders import Placeholder
from prefect_evals.dataset.prompts.samples import Sample
from prefect_evals.dataset.prompts.targets import Expectations
from prefect_evals.errors import InputError, PromptTooLong, RowError
from prefect_evals.media.references import media_of
from prefect_evals.models.model import Model
from prefect_evals.scoring.base import Expected
from prefect_evals.spec import Benchmark, Candidate
from prefect_evals.utils.json_text import Fields, storable
from prefect_evals.utils.templates import Template

DEFAULT_MAX_TOKENS = 512

ContextAndContinuation = tuple[str, str]


class Encoded(NamedTuple):
    token_ids: list[int]
    max_tokens: int
    truncated: bool
    messages: str | None = None


class PromptRenderer:
    """Renders one benchmark's samples for one candidate. For a server that takes messages, a prompt is their JSON."""

    def __init__(self, benchmark: Benchmark, candidate: Candidate, model: Model) -> None:
        self._conversation = Conversation(benchmark, candidate)
        self._expectations = Expectations(benchmark)
        shots = benchmark.shots
        self._shot_answer = Template("shots.answer", shots.answer) if shots and shots.answer is not None else None
        self._delimiter = shots.delimiter if shots else None
        self._model = model
        self._fold_system = candidate.fold_system
        self._truncate = benchmark.truncate is not None
        self.chat_template: str | None = None
        self.apply_chat: Callable[..., str] | None = None
        self._has_images = benchmark.has_images
        source = model.tokenizer and (candidate.chat_template or model.chat_template(for_images=self._has_images))
        if not model.tokenizer:
            _require_chat(benchmark)
            self.chat_template, self.apply_chat = "the server's own", self._as_json
        elif source and benchmark.chat is not False:
            self.chat_template = source
            self.apply_chat = ChatTemplate(source, model.tokenizer.special_tokens, candidate).render
        elif self._has_images:
            raise InputError("images need a chat template, and the model has none. Give it a `chat_template`.")
        elif benchmark.chat:
            raise InputError("the model has no chat template. Set `chat: false`, or give it a `chat_template`.")
        self._placeholder = None
        if self._has_images and self.apply_chat and model.tokenizer:
            self._placeholder = Placeholder(self.apply_chat, model.tokenizer)

    @property
    def takes_a_system_prompt(self) -> bool:
        with contextlib.suppress(InputError, RowError):
            if self.apply_chat:
                self.apply_chat([turn("system", ""), turn("user", "")])
            return True
        return False

    def render(self, sample: Sample, ending: str = "") -> str:
        """`ending` follows the last turn's text."""
        system, turns = self._conversation.of(sample.record.fields)
        turns = self._with_images(turns, sample.record.fields)
        turns = [*turns[:-1], turns[-1] | {"content": turns[-1]["content"] + ending}]
        description = self._conversation.description(sample.record.fields)
        shots = self._shot_turns(sample)
        prefill = self._conversation.prefill(sample.record.fields)
        if self.apply_chat:
            messages = with_description(system, description) + shots + turns
            messages += [turn("assistant", prefill)] if prefill else []
            return self._as_chat(messages, self.media(sample), is_open=bool(prefill))
        if len(turns) > 1 or len(shots) > 2 * len(sample.shots):
            raise RowError("a conversation of several turns needs a chat template. Turn `chat` on, or give one")
        opening = "".join(f"{message['content']}\n\n" for message in system) + description
        answered = zip(shots[::2], shots[1::2], strict=True)
        solved = (self._solved(asked["content"], answer["content"], prefill) for asked, answer in answered)
        return opening + "".join(f"{shot}\n\n" for shot in solved) + _spaced(turns[0]["content"], prefill)

    def media(self, sample: Sample) -> list[str]:
        """The references of the prompt's images, in order."""
        records = (*sample.shots, sample.record) if self._has_images else ()
        return [reference for record in records for reference in media_of(record.fields)]

    @property
    def placeholder(self) -> str | None:
        """What stands for an image in a prompt."""
        return self._placeholder.text if self._placeholder else None

    def _with_images(self, turns: list[ChatMessage], fields: Fields) -> list[ChatMessage]:
        return with_leading_images(turns, len(media_of(fields)) if self._has_images else 0)

    def _as_chat(self, messages: list[ChatMessage], media: list[str], *, is_open: bool) -> str:
        assert self.apply_chat
        if media and not self._model.tokenizer:
            return self._as_json(messages, add_generation_prompt=not is_open, media=media)
        prompt = self.apply_chat(messages, add_generation_prompt=not is_open)
        if self._placeholder and media:
            self._placeholder.require_one_for_each(prompt, len(media))
        return prompt

    def _solved(self, asked: str, answer: str, prefill: str) -> str:
        if self._delimiter is not None:
            return asked + self._delimiter + answer
        return _spaced(asked, answer) if prefill else f"{asked} {answer}"

    def pairs(self, sample: Sample, expected: Expected) -> list[ContextAndContinuation]:
        """Each context, with the text that is scored after it."""
        ends_in_a_word = self._conversation.prefill(sample.record.fields)[-1:].strip()
        space = " " if ends_in_a_word or not self.apply_chat else ""
        if not expected.choices:
            return [(self.render(sample), expected.text or "")]
        if expected.text is not None:
            return [(self.render(sample, choice), space + expected.text) for choice in expected.choices]
        prompt = self.render(sample)
        return [(prompt, space + choice) for choice in expected.choices]

    def _as_json(
        self, messages: list[ChatMessage], *, add_generation_prompt: bool = True, media: Sequence[str] = ()
    ) -> str:
        if not add_generation_prompt:
            raise InputError("with `api: chat` an answer cannot be given its start. Set `api: completions`.")
        return as_json(messages, fold_system=self._fold_system, media=media)

    def _shot_turns(self, sample: Sample) -> list[ChatMessage]:
        messages = []
        for shot in sample.shots:
            try:
                *earlier, asked = self._with_images(self._conversation.turns(shot.fields), shot.fields)
                expected = self._shown_answer(shot.fields)
                prefill = self._conversation.prefill(shot.fields)
            except RowError as error:
                raise InputError(f"the shot at {shot.place}: {error}") from None
            if expected.targets and expected.text is not None:
                asked = asked | {"content": asked["content"] + expected.targets[0]}
            answer = expected.targets[0] if expected.text is None else expected.text
            messages += [*earlier, asked, turn("assistant", _spaced(prefill, answer))]
        return messages

    def _shown_answer(self, fields: Fields) -> Expected:
        return Expected([self._shot_answer.render(fields)]) if self._shot_answer else self._expectations.of(fields)

    def encode(self, prompt: str, max_tokens: int | None) -> Encoded:
        remedy = "set a larger `context`" if self._has_images else "set `truncate: left`"
        is_chat = bool(self.apply_chat)
        return encode_prompt(self._model, prompt, max_tokens, is_chat=is_chat, truncate=self._truncate, remedy=remedy)


def _spaced(first: str, second: str) -> str:
    """As lm-eval joins a `gen_prefix` to its neighbours: with a space, unless either brings its own."""
    return f"{first} {second}" if first[-1:].strip() and second[:1].strip() else first + second


def encode_prompt(
    model: Model,
    prompt: str,
    max_tokens: int | None,
    *,
    is_chat: bool,
    truncate: bool,
    remedy: str = "set `truncate: left`",
) -> Encoded:
    tokenizer, context = model.tokenizer, model.context
    require_whole_characters(prompt)
    if not (tokenizer and context):
        return Encoded([], max_tokens or DEFAULT_MAX_TOKENS, False, prompt)
    ids = tokenizer.encode(prompt, add_special_tokens=not is_chat)
    if not ids:
        raise RowError("the prompt is empty. Fill in the record, or remove it")
    require_known_tokens(ids, model)
    truncated = len(ids) + (max_tokens or 1) > context
    if truncated and not truncate:
        raise PromptTooLong(
            f"the prompt has {len(ids)} tokens, and with {max_tokens or 1} new it exceeds the context of "
            f"{context}. Shorten it, lower `max_tokens`, or {remedy}"
        )
    if truncated:
        room = context - (max_tokens or min(DEFAULT_MAX_TOKENS, context // 2))
        bos = 1 if ids[0] == tokenizer.bos_id and room > 1 else 0
        ids = ids[:bos] + ids[len(ids) - room + bos :]
    return Encoded(ids, max_tokens or min(DEFAULT_MAX_TOKENS, context - len(ids)), truncated)


def require_known_tokens(ids: list[int], model: Model) -> None:
    if max(ids) >= (model.vocab_size or float("inf")):
        raise RowError(f"the prompt holds token {max(ids)}, which the model lacks. Use the model's own tokenizer")


def require_whole_characters(prompt: str) -> None:
    if storable(prompt) != prompt:
        raise RowError("the prompt holds a lone surrogate, which is half a character. Repair the record's text")


def _require_chat(benchmark: Benchmark) -> None:
    problem = "with `api: chat` the server makes the prompt"
    if benchmark.use and benchmark.chat is False:
        raise InputError(
            f"{problem}, and {benchmark.use} is plain by default. Set `chat: true`, or `api: completions`."
        )
    if benchmark.prefill:
        raise InputError(
            f"{problem}, so `prefill` cannot start the answer. Set `api: completions`, or `prefill: null`."
        )
    # A standard benchmark's `truncate` is not the user's. The server refuses what is too long.
    if benchmark.chat is False or (benchmark.truncate and not benchmark.use):
        key = "chat: false" if benchmark.chat is False else "truncate"
        raise InputError(f"{problem}. Remove `{key}`, or set `api: completions`.")
