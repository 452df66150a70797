"""Apply a model's chat template so that the result depends only on recorded inputs and loses no message."""

import datetime
import json
from collections.abc import Mapping, Sequence
from typing import Protocol

from prefect_evals.dataset.prompts.chat_jinja import render_chat
from prefect_evals.dataset.prompts.messages import ChatMessage, turn, with_parts
from prefect_evals.errors import InputError, RowError
from prefect_evals.tools.calls.schema import DeclaredTool
from prefect_evals.utils.json_text import JsonObject

Declared = list[DeclaredTool] | None


class Rendering(Protocol):
    """The keys of a candidate that a chat template reads."""

    @property
    def template_args(self) -> Mapping[str, object]: ...

    @property
    def date(self) -> datetime.date: ...

    @property
    def fold_system(self) -> bool: ...


def folded(messages: list[ChatMessage]) -> list[ChatMessage]:
    """With the system prompt in the first turn."""
    if messages[0]["role"] != "system":
        return messages
    system, first, *rest = messages
    opening = f"{system['content']}\n\n"
    if "image_offsets" in first:
        first = first | {"image_offsets": [len(opening) + offset for offset in first["image_offsets"]]}
    return [first | {"content": opening + first["content"]}, *rest]


def as_json(messages: list[ChatMessage], *, fold_system: bool, media: Sequence[str] = ()) -> str:
    """For a server that applies its own template. An image's reference stands where its URL will."""
    remaining = iter(media)

    def image_part() -> JsonObject:
        return {"type": "image_url", "image_url": {"url": next(remaining)}}

    messages = folded(messages) if fold_system else messages
    sent = [with_parts(message, image_part) if "image_offsets" in message else message for message in messages]
    return json.dumps(sent, ensure_ascii=False, default=float)


class ChatTemplate:
    def __init__(
        self, source: str, special_tokens: Mapping[str, str], candidate: Rendering, sample_tools: Declared = None
    ) -> None:
        """A template for tool use may not render without `sample_tools`."""
        if unread := [name for name in candidate.template_args if name not in source]:
            raise InputError(f"the chat template does not read {unread[0]!r}. Remove it from `template_args`.")
        self._source = source
        self._sample_tools = sample_tools
        self._fold_system = candidate.fold_system
        self._arguments: dict[str, object] = {
            "bos_token": "",
            "eos_token": "",
            **special_tokens,
            "strftime_now": candidate.date.strftime,
            "date_string": candidate.date.strftime("%d %b %Y"),
            **candidate.template_args,
        }
        self._checked: set[tuple[str, ...]] = set()
        # Some templates of models that see would drop a plain text, or fail on it.
        self._takes_only_parts = False
        try:
            self._check([turn("user", "")])
        except RowError as error:
            self._takes_only_parts = True
            try:
                self._check([turn("user", "")])
            except RowError:
                raise InputError(f"{error}. Correct `chat_template`, or set `chat: false`.") from None

    def render(self, messages: list[ChatMessage], *, add_generation_prompt: bool = True, tools: Declared = None) -> str:
        """Without a generation prompt, the last message is left open."""
        messages = folded(messages) if self._fold_system else messages
        if messages[0]["role"] == "system":
            try:
                self._check([turn("system", ""), turn("user", "")])
            except RowError as error:
                advice = "Set `fold_system` to put the system prompt in the first user turn, or remove it."
                raise InputError(f"{error}. {advice}") from None
        self._check(messages)
        return self._apply(messages, tools, is_open=not add_generation_prompt)

    def _check(self, messages: list[ChatMessage]) -> None:
        """Render these roles with numbers for content, which survive a template that trims or escapes text."""
        roles = tuple(message["role"] + " with images" * ("image_offsets" in message) for message in messages)
        if roles not in self._checked:
            numbered = [message | {"content": f"739{index}937"} for index, message in enumerate(messages)]
            for message in numbered:
                if "image_offsets" in message:
                    message["image_offsets"] = [0]
            rendered = self._apply(numbered, self._sample_tools)
            for message in numbered:
                if message["content"] not in rendered and "tool_calls" not in message:
                    raise RowError(f"the chat template leaves out a {message['role']} message")
            self._checked.add(roles)

    def _apply(self, messages: list[ChatMessage], tools: Declared, *, is_open: bool = False) -> str:
        variables = self._arguments | ({"tools": tools} if tools else {})
        try:
            return render_chat(
                self._source, messages, is_open=is_open, variables=variables, all_in_parts=self._takes_only_parts
            )
        except Exception as error:  # A template is a small program, and can raise anything.
            raise RowError(f"the chat template failed: {str(error).rstrip('.')}") from None
