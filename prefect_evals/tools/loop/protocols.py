"""The ways in which a model is offered tools, writes its calls, and gets their results."""

import json
import re
from collections.abc import Sequence

from prefect_evals.dataset.prompts.messages import ChatMessage, turn, with_description
from prefect_evals.engines.worker.protocol import Completion
from prefect_evals.tools.calls.parsers import CALL_TAGS, NATIVE, ParsedReply, ToolCall, call_of, read_step
from prefect_evals.tools.calls.schema import DeclaredTool, Tool
from prefect_evals.tools.calls.transcript import FINAL
from prefect_evals.tools.loop.config import ConversationConfig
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

    def __init__(self, config: ConversationConfig, tools: Sequence[Tool]) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self._config = config

    def opening(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        return messages

    def declared(self) -> list[DeclaredTool] | None:
        return [tool.declared() for tool in self.tools.values()] or None

    def constraint(self) -> str | None:
        return None

    def read(self, text: str, completion: Completion) -> ParsedReply:
        return NATIVE[self._config.dialect](text, self.tools)

    def is_final(self, call: ToolCall) -> bool:
        return False

    def complaint(self, error: str) -> ChatMessage:
        return turn("user", f"Your call cannot be read: {error}. Try again.")

    def exchange(self, reply: ParsedReply, completion: Completion, results: list[str], step: int) -> list[ChatMessage]:
        # Mistral's templates want an id of nine letters and digits.
        ids = [f"c{step:05}{index:03}" for index in range(len(reply.calls))]
        asked, responses = [], []
        for call_id, call, result in zip(ids, reply.calls, results, strict=True):
            asked.append(call.in_a_message(call_id))
            responses.append(turn("tool", result) | {"tool_call_id": call_id, "name": call.name})
        if self._config.dialect != "llama":
            return [turn("assistant", reply.text) | {"tool_calls": asked}, *responses]
        # Llama's take one call in a turn.
        messages = []
        for entry, response in zip(asked, responses, strict=True):
            messages += [turn("assistant", "") | {"tool_calls": [entry]}, response]
        return messages


class ServerProtocol(NativeProtocol):
    """Through the `tools` of OpenAI's API, which allows no dot in a name."""

    def declared(self) -> list[DeclaredTool] | None:
        return [tool._replace(name=served_name(tool.name)).declared() for tool in self.tools.values()] or None

    def read(self, text: str, completion: Completion) -> ParsedReply:
        if not completion.calls and any(tag in text for tag in CALL_TAGS):
            raise ValueError("the server found no call in the reply")
        names = {served_name(name): name for name in self.tools}
        functions = (entry.get("function") or {} for entry in json.loads(completion.calls or "[]"))
        calls = [call_of(function.get("name"), function.get("arguments")) for function in functions]
        return ParsedReply(text, [call._replace(name=names.get(call.name, call.name)) for call in calls])

    def exchange(self, reply: ParsedReply, completion: Completion, results: list[str], step: int) -> list[ChatMessage]:
        # As they came, since some servers sign their calls.
        asked = json.loads(completion.calls or "[]")
        for function in (call["function"] for call in asked):
            # Some hosts refuse the blank that they wrote for a call with no arguments.
            if not str(function.get("arguments") or "").strip():
                function["arguments"] = "{}"
        pairs = zip(asked, results, strict=True)
        responses = [turn("tool", result) | {"tool_call_id": call.get("id")} for call, result in pairs]
        return [models_turn(reply, completion) | {"tool_calls": asked}, *responses]


class JsonProtocol(NativeProtocol):
    """Through a system prompt, for any model."""

    def __init__(self, config: ConversationConfig, tools: Sequence[Tool]) -> None:
        super().__init__(config, [*tools, _FINAL_TOOL])

    def opening(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        filling = {"tools": "\n".join(dumps(tool.declared()) for tool in self.tools.values()), "schema": self._schema()}
        system = re.sub(r"\{(tools|schema)\}", lambda place: filling[place[1]], self._config.system or "")
        own = [message for message in messages[:1] if message["role"] == "system"]
        return with_description(own, system) + messages[len(own) :]

    def declared(self) -> None:
        return None

    def constraint(self) -> str | None:
        return self._schema() if self._config.is_constrained else None

    def read(self, text: str, completion: Completion) -> ParsedReply:
        return read_step(text, self.tools)

    def is_final(self, call: ToolCall) -> bool:
        return call.name == FINAL

    def complaint(self, error: str) -> ChatMessage:
        advice = "Reply with one JSON object that has `step`, `description`, `tool` and `arguments`"
        return turn("user", f"<tool_response>{dumps({'error': f'{error}. {advice}'})}</tool_response>")

    def exchange(self, reply: ParsedReply, completion: Completion, results: list[str], step: int) -> list[ChatMessage]:
        name = reply.calls[0].name
        response = f'{{"name": {dumps(name if name in self.tools else None)}, "content": {results[0]}}}'
        return [turn("assistant", reply.text), turn("user", f"<tool_response>{response}</tool_response>")]

    def _schema(self) -> str:
        properties = {
            "step": {"type": "integer"},
            "description": {"type": "string"},
            "tool": {"enum": list(self.tools)},
            "arguments": {"type": "object", "additionalProperties": True},
        }
        closed = {"required": list(properties), "additionalProperties": False}
        return dumps({"type": "object", "properties": properties} | closed)


def models_turn(reply: ParsedReply, completion: Completion) -> ChatMessage:
    """With any reasoning that a server set apart, without which some refuse the next step."""
    return {**turn("assistant", reply.text), **json.loads(completion.reasoning_fields or "{}")}


def protocol_of(config: ConversationConfig, tools: Sequence[Tool]) -> NativeProtocol:
    return {"json": JsonProtocol, "server": ServerProtocol}.get(config.dialect, NativeProtocol)(config, tools)


def served_name(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:_SERVERS_NAME_LENGTH]
