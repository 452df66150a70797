"""The conversation that a record stands for: from the benchmark's templates, or else the record's own."""

import itertools
import re
from collections.abc import Callable
from typing import Any, NotRequired, TypedDict, cast

from prefect_evals.errors import RowError, suggest
from prefect_evals.media.parts import as_parts
from prefect_evals.media.sources import IMAGE_PARTS, sources_in
from prefect_evals.scoring.reasoning import breaks_off_in_reasoning
from prefect_evals.spec import Benchmark, Candidate
from prefect_evals.utils.json_text import Fields, JsonObject, as_text, from_cell
from prefect_evals.utils.templates import Template, field_hint

PROMPT_FIELDS = ("instruction", "messages", "prompt")
# How the data of LLaVA and LLaMA-Factory marks an image's place in a text.
_IMAGE_MARK = re.compile(r"<image>\n?")
_ROLES = {
    "system": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "bot": "assistant",
    "gpt": "assistant",
    "tool": "tool",
}


class ChatMessage(TypedDict):
    """As chat templates and OpenAI's API take it. One from a user's record keeps any other keys that it has."""

    role: str
    content: str
    tool_calls: NotRequired[list[JsonObject]]
    tool_call_id: NotRequired[str | None]
    name: NotRequired[str]
    image_offsets: NotRequired[list[int]]
    """Ours alone: the places in `content` before which images stand."""


def turn(role: str, content: str) -> ChatMessage:
    return {"role": role, "content": content}


def with_description(system: list[ChatMessage], description: str) -> list[ChatMessage]:
    if not description:
        return system
    return [turn("system", "\n\n".join([*(message["content"] for message in system), description]))]


class Conversation:
    def __init__(self, benchmark: Benchmark, candidate: Candidate) -> None:
        prompt = benchmark.prompt if candidate.prompt is None else candidate.prompt
        system = benchmark.system if candidate.system is None else candidate.system
        self._prompt = None if prompt is None else Template("prompt", prompt)
        self._system = Template("system", system) if system else None
        self._description = Template("description", benchmark.description) if benchmark.description else None
        self._prefill = Template("prefill", benchmark.prefill) if benchmark.prefill else None
        self._turns = benchmark.turns
        self._splits_reasoning = bool(candidate.reasoning)

    def of(self, fields: Fields) -> tuple[list[ChatMessage], list[ChatMessage]]:
        """The system message, if any, and the other turns. A record's own system message wins."""
        messages = self._messages(fields)
        if messages[0]["role"] == "system":
            return messages[:1], messages[1:]
        system = self.system(fields)
        return [turn("system", system)] if system else [], messages

    def system(self, fields: Fields) -> str:
        return self._system.render(fields) if self._system else ""

    def description(self, fields: Fields) -> str:
        return self._description.render(fields) if self._description else ""

    def prefill(self, fields: Fields) -> str:
        text = self._prefill.render(fields) if self._prefill else ""
        if self._splits_reasoning and breaks_off_in_reasoning(text):
            raise RowError(
                "`prefill` ends inside a reasoning, so an unfinished one would be scored as the answer. End it at the "
                "opening delimiter, or set `reasoning: false`"
            )
        return text

    def turns(self, fields: Fields) -> list[ChatMessage]:
        return [message for message in self._messages(fields) if message["role"] != "system"]

    def _messages(self, fields: Fields) -> list[ChatMessage]:
        if self._turns:
            return [turn("user", text) for text in _scripted_turns(fields, self._turns)]
        return [turn("user", self._prompt.render(fields))] if self._prompt else own_messages(fields)


def _scripted_turns(fields: Fields, name: str) -> list[str]:
    if name not in fields:
        raise RowError(f"`turns`: the record has no field {name!r}. {field_hint(name, fields)}")
    turns = fields[name]
    if isinstance(turns, str) and turns.lstrip().startswith("["):
        turns = from_cell(turns)
    if not (turns and isinstance(turns, list) and all(isinstance(text, str) and text.strip() for text in turns)):
        raise RowError(f'`turns`: {name!r} is not a list of texts, or one is blank. Write it as ["Hello.", "Go on."]')
    return turns


def own_prompt_field(fields: Fields) -> str | None:
    return next((name for name in PROMPT_FIELDS if fields.get(name) not in (None, "", [])), None)


def own_messages(fields: Fields) -> list[ChatMessage]:
    """The record's turns, less a final assistant turn, which is the answer."""
    name = own_prompt_field(fields)
    if name is None:
        spelled = {text.lower() for text in (*fields, *fields.values()) if isinstance(text, str)} - fields.keys()
        if meant := next((name for name in PROMPT_FIELDS if name in spelled), None):
            raise RowError(f"the record has no field {meant!r}. {field_hint(meant, fields)}")
        raise RowError(
            f"the record has no text in `instruction`, `messages` or `prompt` (its fields: {', '.join(fields)}). "
            'Rename a field, or give a prompt such as "{{ field }}"'
        )
    value = fields[name]
    if isinstance(value, list):
        messages = [_message(item, name) for item in value]
    elif name == "messages" or isinstance(value, dict):
        raise RowError(f'`{name}` is not a list of messages. Write it as [{{"role": "user", "content": "..."}}]')
    elif name == "instruction" and fields.get("input") not in (None, ""):
        messages = [turn("user", f"{as_text(value)}\n\n{as_text(fields['input'])}")]
    else:
        messages = [turn("user", as_text(value))]
    if messages[-1]["role"] == "assistant":
        messages.pop()
    if all(message["role"] == "system" for message in messages):
        raise RowError(f"`{name}` holds nothing to answer. Add a user turn")
    if fields.get("system") and messages[0]["role"] != "system":
        messages.insert(0, turn("system", as_text(fields["system"])))
    return messages


def image_sources_of_messages(fields: Fields) -> list[str | None]:
    """Of the image parts in a record's own messages. A part that only marks a place has none."""
    name = own_prompt_field(fields)
    messages = name and fields[name]
    contents = (
        [item.get("content") or item.get("value") for item in messages if isinstance(item, dict)]
        if isinstance(messages, list)
        else []
    )
    parts = (part for content in contents if isinstance(content, list) for part in content if _is_image(part))
    return [next(iter(sources_in(part)), None) for part in parts]


def with_leading_images(turns: list[ChatMessage], count: int) -> list[ChatMessage]:
    """Of a record's so many images, those that no part or mark has placed come before its first question."""
    leading = count - sum(len(message.get("image_offsets", ())) for message in turns)
    first = next((index for index, message in enumerate(turns) if message["role"] == "user"), None)
    if not leading:
        return turns
    if leading < 0 or first is None:
        raise RowError("its messages have no place for its images. Give it a user's turn, and no `prompt`")
    marks = sum(len(_IMAGE_MARK.findall(message["content"])) for message in turns if message["role"] == "user")
    if marks == leading == count:
        return [_with_marks_as_images(message) if message["role"] == "user" else message for message in turns]
    offsets = [0] * leading + turns[first].get("image_offsets", [])
    return [*turns[:first], turns[first] | {"image_offsets": offsets}, *turns[first + 1 :]]


def _with_marks_as_images(message: ChatMessage) -> ChatMessage:
    texts = _IMAGE_MARK.split(message["content"])
    offsets = list(itertools.accumulate(map(len, texts[:-1])))
    return message | {"content": "".join(texts), "image_offsets": offsets} if offsets else message


def with_parts(message: ChatMessage, image_part: Callable[[], JsonObject]) -> JsonObject:
    parts = as_parts(message["content"], message.get("image_offsets", ()), image_part)
    return {key: value for key, value in message.items() if key != "image_offsets"} | {"content": parts}


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in ("text", "input_text")


def _is_image(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in IMAGE_PARTS


def _message(item: Any, name: str) -> ChatMessage:
    if not isinstance(item, dict):
        raise RowError(f"`{name}` holds an item that is not a message. Give each a `role` and a `content`")
    # Arrow fills in, as nulls, the keys that only other messages have.
    rest = {key: value for key, value in item.items() if value is not None}
    role = str(rest.pop("role", None) or rest.pop("from", "")).lower()
    content = rest.pop("content", rest.pop("value", None))
    if role not in _ROLES:
        raise RowError(f"`{name}` has a message with the role {role!r}. {suggest(role, _ROLES)}")
    rest.pop("image_offsets", None)
    if isinstance(content, list) and all(_is_text(part) or _is_image(part) for part in content):
        texts = [as_text(part.get("text") or "") if _is_text(part) else "" for part in content]
        ends = itertools.accumulate(map(len, texts))
        if offsets := [end for part, end in zip(content, ends, strict=True) if _is_image(part)]:
            if _ROLES[role] != "user":
                raise RowError(f"`{name}` has an image in a message of the {role}'s. Move it to a user's turn")
            rest["image_offsets"] = offsets
        content = "".join(texts)
    if isinstance(content, list | dict) or (content is None and "tool_calls" not in rest):
        raise RowError(f"`{name}` has a {role} message whose `content` is not text or images. Give it those")
    return cast(ChatMessage, rest | turn(_ROLES[role], "" if content is None else as_text(content)))
