"""Find the calls in what a model wrote. A `ValueError` says, to the model, why they cannot be read."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from prefect_evals.tools.calls.schema import Tool
from prefect_evals.utils.json_text import Arguments, JsonObject, decoder

CALL_TAGS = ("<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]")
"""Those that are special tokens must stay in the text."""
_XML_FUNCTION = re.compile(r"\s*<function=([^>\n]+)>(.*?)</function>", re.DOTALL)
_XML_PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_MISTRAL_NAME = re.compile(r"\s*([^\s\[{]+)(?:\[CALL_ID\]\w*)?(?:\[ARGS\])?")
_SPACE = re.compile(r"\s*")
_DECODER = decoder(floats="finite", allow_nan=False)


class ToolCall(NamedTuple):
    name: str
    arguments: Arguments

    def in_a_message(self, call_id: str) -> JsonObject:
        return {"id": call_id, "type": "function", "function": self._asdict()}


class ParsedReply(NamedTuple):
    text: str
    """What the model is reminded of, besides its calls."""
    calls: list[ToolCall]


CallParser = Callable[[str, Mapping[str, Tool]], ParsedReply]


def _json_at(text: str, start: int) -> tuple[Any, int]:
    space = _SPACE.match(text, start)
    try:
        return _DECODER.raw_decode(text, space.end() if space else start)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"the JSON is not valid: {error.msg}") from None


def call_of(name: Any, arguments: Any) -> ToolCall:
    if not isinstance(name, str):
        raise ValueError("the call names no tool")
    if isinstance(arguments, str):  # As OpenAI's API spells them.
        text = arguments.strip() or "{}"
        arguments, end = _json_at(text, 0)
        if end < len(text):
            raise ValueError("text follows the arguments")
    if not isinstance(arguments, dict | None):
        raise ValueError("the arguments are not an object of names and values")
    return ToolCall(name, arguments or {})


def _call_in(value: Any) -> ToolCall:
    if not isinstance(value, dict):
        raise ValueError("a call is not a JSON object")
    return call_of(value.get("name"), value.get("arguments", value.get("parameters")))


def read_step(text: str, tools: Mapping[str, Tool]) -> ParsedReply:
    """The first object counts. A model may go on to make up the tool's response."""
    start = text.find("{")
    if start < 0:
        raise ValueError("the reply holds no JSON object")
    step, end = _json_at(text, start)
    return ParsedReply(text[start:end], [call_of(step.get("tool"), step.get("arguments"))])


def read_hermes(text: str, tools: Mapping[str, Tool]) -> ParsedReply:
    calls = []
    end = 0
    while (found := text.find("<tool_call>", end)) >= 0:
        start = found + len("<tool_call>")
        if xml := _XML_FUNCTION.match(text, start):
            call = _xml_call(xml[1], xml[2], tools)
            end = xml.end()
        else:
            value, end = _json_at(text, start)
            call = _call_in(value)
        rest = text[end:].lstrip()
        if rest and not rest.startswith("</tool_call>"):
            raise ValueError("a call is not followed by </tool_call>")
        calls.append(call)
    return ParsedReply(text.partition("<tool_call>")[0].strip(), calls)


def _xml_call(name: str, body: str, tools: Mapping[str, Tool]) -> ToolCall:
    """Qwen's newer form does not quote text, so the schema tells it from JSON."""
    schemas = tools[name].parameters.get("properties", {}) if name in tools else {}
    arguments: Arguments = {}
    for key, text in _XML_PARAMETER.findall(body):
        arguments[key] = text
        if not _takes_text(schemas.get(key)):
            try:
                spelled = text.strip().lower() if text.strip() in ("True", "False") else text.strip()
                arguments[key] = _DECODER.decode(spelled)
            except (ValueError, RecursionError):  # The schema's check reports it.
                continue
    return ToolCall(name, arguments)


def _takes_text(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return True
    return "string" in schema.get("type", ()) or any(map(_takes_text, schema.get("anyOf", ())))


def read_mistral(text: str, tools: Mapping[str, Tool]) -> ParsedReply:
    calls: list[ToolCall] = []
    end = 0
    while (found := text.find("[TOOL_CALLS]", end)) >= 0:
        start = found + len("[TOOL_CALLS]")
        named = _MISTRAL_NAME.match(text, start)
        value, end = _json_at(text, named.end() if named else start)
        if named:
            calls.append(call_of(named[1], value))
        else:
            calls += map(_call_in, value if isinstance(value, list) else [value])
    return ParsedReply(text.partition("[TOOL_CALLS]")[0].strip(), calls)


def read_llama(text: str, tools: Mapping[str, Tool]) -> ParsedReply:
    """A call has no tag, so other JSON is an answer."""
    calls = []
    rest = text.strip().removeprefix("<|python_tag|>").lstrip()
    while rest.startswith("{") and re.search(r'"name"\s*:', rest) and re.search(r'"(parameters|arguments)"\s*:', rest):
        value, end = _json_at(rest, 0)
        calls.append(_call_in(value))
        rest = rest[end:].lstrip("; \n")
    return ParsedReply("" if calls else text, calls)


NATIVE: dict[str, CallParser] = {"hermes": read_hermes, "mistral": read_mistral, "llama": read_llama}
