"""The ways in which a model is offered tools, writes its calls, and gets their results."""

import json
import re
from collections.abc import Sequence
from typing import Any

from prefect_evals.dataset.prompts.messages import Message, turn, with_description
from prefect_evals.engines.worker.protocol import Completion
from prefect_evals.tools.calls.parsers import MARKS, NATIVE, ParsedReply, ToolCall, call_of, read_step
from prefect_evals.tools.calls.schema import Tool
from prefect_evals.tools.calls.transcript import FINAL
from prefect_evals.tools.loop.config import ToolConfig
from prefect_evals.utils.json_text import dumps

DEFAULT_SECTIONS = {
    "Task": "Answer the user's request. You can call tools, one in each step.",
    "Tools": "{tools}",
    "Format": "Each of your replies is one JSON object, and nothing else, that follows this schema:\n{schema}",
    "Rules": (
        "Say in `description` what the step is for. Name the tool in `tool`, and give its `arguments` by name. Its "
        "result comes back between <tool_response> and </tool_response>: never make one up. To end, call "
        f"`{FINAL}` with your answer to the user in `final_response`."
    ),
}
_FINAL_TOOL = Tool(
    FINAL,
    "Give the user your answer, and end.",
    {"type": "object", "properties": {"final_response": {}}, "required": ["final_response"]},
)
_SERVERS_NAME_LENGTH = 64


class NativeProtocol:
    """Through the chat template."""

    def __init__(self, config: ToolConfig, tools: Sequence[Tool]) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self._config = config

    def opening(self, messages: list[Message]) -> list[Message]:
        return messages

    def declared(self) -> list[dict[str, Any]] | None:
        return [tool.declared() for tool in self.tools.values()] or None

    def constraint(self) -> str | None:
        return None

    def read(self, text: str, completion: Completion) -> ParsedReply:
        return NATIVE[self._config.dialect](text, self.tools)

    def is_final(self, call: ToolCall) -> bool:
        return False

    def complaint(self, error: str) -> Message:
        return turn("user", f"Your call cannot be read: {error}. Try again.")

    def exchange(self, reading: ParsedReply, completion: Completion, results: list[str], step: int) -> list[Message]:
        # Mistral's templates want an id of nine letters and digits.
        asked = [
            {"id": f"c{step:05}{index:03}", "type": "function", "function": call._asdict()}
            for index, call in enumerate(reading.calls)
        ]
        replies = [
            turn("tool", result) | {"tool_call_id": each["id"], "name": call.name}
            for each, call, result in zip(asked, reading.calls, results, strict=True)
        ]
        if self._config.dialect != "llama":
            return [turn("assistant", reading.text) | {"tool_calls": asked}, *replies]
        # Llama's take one call in a turn.
        pairs = zip(asked, replies, strict=True)
        return [message for each, reply in pairs for message in (turn("assistant", "") | {"tool_calls": [each]}, reply)]


class ServerProtocol(NativeProtocol):
    """Through the `tools` of OpenAI's API, which allows no dot in a name."""

    def declared(self) -> list[dict[str, Any]] | None:
        return [tool._replace(name=served_name(tool.name)).declared() for tool in self.tools.values()] or None

    def read(self, text: str, completion: Completion) -> ParsedReply:
        if not completion.calls and any(mark in text for mark in MARKS):
            raise ValueError("the server found no call in the reply")
        names = {served_name(name): name for name in self.tools}
        functions = (each.get("function") or {} for each in json.loads(completion.calls or "[]"))
        calls = [call_of(each.get("name"), each.get("arguments")) for each in functions]
        return ParsedReply(text, [call._replace(name=names.get(call.name, call.name)) for call in calls])

    def exchange(self, reading: ParsedReply, completion: Completion, results: list[str], step: int) -> list[Message]:
        # As they came, since some servers sign their calls.
        asked = json.loads(completion.calls or "[]")
        for function in (call["function"] for call in asked):
            # Some hosts refuse the blank that they wrote for a call with no arguments.
            if not str(function.get("arguments") or "").strip():
                function["arguments"] = "{}"
        pairs = zip(asked, results, strict=True)
        replies = [turn("tool", result) | {"tool_call_id": each.get("id")} for each, result in pairs]
        return [turn("assistant", reading.text) | {"tool_calls": asked}, *replies]


class JsonProtocol(NativeProtocol):
    """Through a system prompt, for any model."""

    def __init__(self, config: ToolConfig, tools: Sequence[Tool]) -> None:
        super().__init__(config, [*tools, _FINAL_TOOL])

    def opening(self, messages: list[Message]) -> list[Message]:
        filling = {"tools": "\n".join(dumps(tool.declared()) for tool in self.tools.values()), "schema": self._schema()}
        system = re.sub(r"\{(tools|schema)\}", lambda place: filling[place[1]], self._config.system or "")
        own = [each for each in messages[:1] if each["role"] == "system"]
        return with_description(own, system) + messages[len(own) :]

    def declared(self) -> None:
        return None

    def constraint(self) -> str | None:
        return self._schema() if self._config.is_constrained else None

    def read(self, text: str, completion: Completion) -> ParsedReply:
        return read_step(text, self.tools)

    def is_final(self, call: ToolCall) -> bool:
        return call.name == FINAL

    def complaint(self, error: str) -> Message:
        advice = "Reply with one JSON object that has `step`, `description`, `tool` and `arguments`"
        return turn("user", f"<tool_response>{dumps({'error': f'{error}. {advice}'})}</tool_response>")

    def exchange(self, reading: ParsedReply, completion: Completion, results: list[str], step: int) -> list[Message]:
        name = reading.calls[0].name
        response = f'{{"name": {dumps(name if name in self.tools else None)}, "content": {results[0]}}}'
        return [turn("assistant", reading.text), turn("user", f"<tool_response>{response}</tool_response>")]

    def _schema(self) -> str:
        properties = {
            "step": {"type": "integer"},
            "description": {"type": "string"},
            "tool": {"enum": list(self.tools)},
            "arguments": {"type": "object", "additionalProperties": True},
        }
        closed = {"required": list(properties), "additionalProperties": False}
        return dumps({"type": "object", "properties": properties} | closed)


def protocol_of(config: ToolConfig, tools: Sequence[Tool]) -> NativeProtocol:
    return {"json": JsonProtocol, "server": ServerProtocol}.get(config.dialect, NativeProtocol)(config, tools)


def served_name(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:_SERVERS_NAME_LENGTH]
