"""Read a reply, in the shapes that hosts give it."""

import json
import re
from typing import Any

from prefect_evals.engines.worker.protocol import Request
from prefect_evals.utils.json_text import storable

OpenAiJson = dict[str, Any]

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
_REASONING_PARTS = ("thinking", "reasoning")
_FINISH_REASONS = {
    **dict.fromkeys(("length", "model_length", "max_tokens"), "length"),
    **dict.fromkeys(("tool_calls", "eos", "eos_token", "end_turn"), "eos"),
}
_CJK = "\u3040-\u9fff\uac00-\ud7af"
# What takes at least one token: a word, or a few characters of a script that has no spaces.
_WORD = re.compile(rf"[{_CJK}]{{1,3}}|[^\W{_CJK}]+(?:['\u2019]\w+)?")
_SHORTEST_CONTEXT = 256


class Reply:
    """One that has a first choice."""

    def __init__(self, body: OpenAiJson) -> None:
        self._body = body
        self.choice: OpenAiJson = body["choices"][0]
        self._message: OpenAiJson = self.choice["message"] if isinstance(self.choice.get("message"), dict) else {}
        self.finish_reason = self.choice.get("finish_reason")
        self.tool_calls = self._message.get("tool_calls")
        self._content, self._thoughts = _split_parts(self._message.get("content"))

    @property
    def model(self) -> str | None:
        model = self._body.get("model")
        return storable(model) if model and isinstance(model, str) else None

    @property
    def text(self) -> Any:
        """`None` if it holds no answer, and no cause for that."""
        places = (self.choice.get("text"), self._content, self._message.get("refusal"))
        found = [text for text in places if text is not None]
        is_spent = self.has_reasoned or self.tool_calls or self.is_cut_off or self.finish_reason == "content_filter"
        return next(filter(None, found), "" if found or is_spent else None)

    @property
    def is_blank(self) -> bool:
        return not (str(self.text or "").strip() or self.tool_calls)

    @property
    def is_cut_off(self) -> bool:
        return _FINISH_REASONS.get(str(self.finish_reason)) == "length"

    @property
    def reasoning(self) -> str | None:
        """Some hosts give it twice, under two names."""
        texts = map(_text_of, [*map(self._message.get, _REASONING_FIELDS), self._thoughts])
        return next((storable(text.strip()) for text in texts if text.strip()), None)

    @property
    def has_reasoned(self) -> bool:
        """OpenAI's own models hide their reasoning, and give only its length."""
        details = _field(self._body.get("usage"), "completion_tokens_details")
        is_shown = self._thoughts or any(map(self._message.get, _REASONING_FIELDS))
        return bool(is_shown or _field(details, "reasoning_tokens"))

    @property
    def reasoning_fields(self) -> str | None:
        """As they came, since some hosts sign them."""
        fields = {name: self._message[name] for name in _REASONING_FIELDS if self._message.get(name) is not None}
        if self._thoughts:
            fields["content"] = self._message["content"]
        return json.dumps(fields) if fields else None

    def count(self, name: str) -> int | None:
        count = _field(self._body.get("usage"), name)
        return count if type(count) is int else None

    def ending(self, stops: list[str], *, sent_stops: bool) -> tuple[str, str | None]:
        """Our finish reason, and the stop that matched."""
        if self.finish_reason not in ("stop", "stop_sequence"):
            return _FINISH_REASONS.get(str(self.finish_reason), "unknown"), None
        # The standard says "stop" for an end token too. vLLM and SGLang each add what matched.
        matched = [self.choice[name] for name in ("stop_reason", "matched_stop") if name in self.choice]
        if matched and matched[0] in stops:
            return "stop", matched[0]
        return ("eos" if matched or not sent_stops else "unknown"), None

    def has_cut_prompt(self, request: Request) -> bool:
        """Ollama drops what does not fit and answers as usual. Only its count of tokens shows it."""
        counted = self.count("prompt_tokens")
        if not counted:
            return False
        return max(counted, _SHORTEST_CONTEXT) < (len(request.token_ids) or _fewest_tokens(request.messages or "[]"))


def _field(section: Any, name: str) -> Any:
    return section.get(name) if isinstance(section, dict) else None


def _split_parts(content: Any) -> tuple[Any, list[OpenAiJson]]:
    """Some hosts give the content as a list of parts. Return its text, and the parts that are reasoning."""
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        return content, []
    texts = [part["text"] for part in content if part.get("type") == "text" and isinstance(part.get("text"), str)]
    thoughts = [part for part in content if part.get("type") in _REASONING_PARTS]
    if len(texts) + len(thoughts) < len(content):
        return content, []
    return "".join(texts), thoughts


def _text_of(reasoning: Any) -> str:
    if isinstance(reasoning, list):
        return "".join(map(_text_of, reasoning))
    if isinstance(reasoning, dict):
        return _text_of([reasoning.get(name) for name in ("text", "summary", *_REASONING_PARTS)])
    return reasoning if isinstance(reasoning, str) else ""


def _fewest_tokens(messages: str) -> int:
    texts = [message["content"] for message in json.loads(messages) if isinstance(message.get("content"), str)]
    # Templates leave out the reasoning of earlier turns.
    words = sum(len(_WORD.findall(text.rpartition("</think>")[2])) for text in texts)
    # A few tokens hold two words.
    return words * 9 // 10
