"""One conversation, as a generator that asks for each step and each tool's result, and does no work itself."""

import json
import re
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import NamedTuple

from prefect_evals.dataset.prompts.chat_template import ChatTemplate, as_json
from prefect_evals.dataset.prompts.messages import Message, turn
from prefect_evals.dataset.prompts.renderer import encode_prompt
from prefect_evals.engines.worker.protocol import Completion, Request
from prefect_evals.errors import PromptTooLong, RowError, suggest
from prefect_evals.planning.request_keys import make_request
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.sampling_params import with_held_stops
from prefect_evals.tools.calls.parsers import MARKS, ParsedReply, ToolCall
from prefect_evals.tools.calls.schema import Tool
from prefect_evals.tools.calls.transcript import Step
from prefect_evals.tools.loop.config import ToolConfig
from prefect_evals.tools.loop.executor import FunctionCall
from prefect_evals.tools.loop.format_detection import SAMPLE_TOOLS
from prefect_evals.tools.loop.host import capped
from prefect_evals.tools.loop.protocols import NativeProtocol, protocol_of
from prefect_evals.utils.json_text import as_text, digest, dumps, storable

# A server that takes messages has no code for it.
_TOO_LONG = re.compile(r"context[ _](length|window|size)|maximum model length|prompt is too long", re.IGNORECASE)


class Opening(NamedTuple):
    """What sets one conversation apart from the others of its benchmark and candidate."""

    messages: list[Message]
    tools: list[Tool]
    draw: tuple[int, str, int] | tuple[()]

    @classmethod
    def of(cls, request: Request) -> tuple[str, "Opening"]:
        """With the key of its `ToolConfig`."""
        loop = json.loads(request.loop or "")
        return loop["setup"], cls(loop["messages"], [Tool(*each) for each in loop["tools"]], tuple(loop["draw"]))


class ConversationResult(NamedTuple):
    completion: Completion
    messages: list[Message]
    """The turns that it added."""


Talk = Generator[Request | FunctionCall, Completion, ConversationResult]


def resume(talk: Talk, outcome: Completion | RowError | None) -> Request | FunctionCall | ConversationResult:
    """Give a conversation the outcome of what it last needed, and return what it needs next, or its result."""
    try:
        if outcome is None:
            return next(talk)
        return talk.throw(outcome) if isinstance(outcome, RowError) else talk.send(outcome)
    except StopIteration as end:
        return ConversationResult(*end.value)


class _Ending(NamedTuple):
    name: str
    output: str = ""


class ToolLoop:
    def __init__(self, config: ToolConfig, resolved: ResolvedModel) -> None:
        self.config, self._resolved = config, resolved
        tokenizer = resolved.model.tokenizer
        self._template = None
        if config.template and tokenizer:
            tools = None if config.dialect == "json" else SAMPLE_TOOLS
            self._template = ChatTemplate(config.template, tokenizer.special_tokens, config, tools)
        special = tokenizer.special_texts().values() if tokenizer else ()
        marks = {*MARKS, "<tool_response>", "</tool_response>", *(text for text in special if text[:1] in "<[")}
        self._marks = re.compile("|".join(map(re.escape, sorted(marks))))

    def first_prompt(self, opening: Opening) -> str:
        protocol = self._protocol(opening)
        return self._prompt(protocol, protocol.opening(opening.messages))

    def request(self, opening: Opening, first_prompt: str) -> Request:
        """The whole conversation as one request. It has its first step's tokens and settings, for sizing and order."""
        first = self._step(self._protocol(opening), first_prompt, opening, 1)
        reach = self.config.context if self.config.tools.max_steps > 1 else None
        loop = json.dumps({"setup": self.config.key, "reach": reach, **opening._asdict()})
        return replace(first, key=digest(first.key, loop), loop=loop)

    def talk(self, key: str, opening: Opening, watch: Callable[[int, Step], None] = lambda *_: None) -> Talk:
        """Throw a `RowError` in for what could not be had. One that comes out fails the row."""
        protocol, limits = self._protocol(opening), self.config.tools
        messages = protocol.opening(opening.messages)
        opened, errors, ending = len(messages), 0, None
        steps: list[Step] = []
        completions: list[Completion] = []
        while not ending:
            try:
                prompt = self._prompt(protocol, messages)
                completions.append(completion := (yield self._step(protocol, prompt, opening, len(steps) + 1)))
            except RowError as error:
                if not (steps and (isinstance(error, PromptTooLong) or _TOO_LONG.search(str(error)))):
                    raise RowError(f"step {len(steps) + 1}: {error}") from None
                ending = _Ending("context")
                break
            step: Step = {"output": completion.text, "finish_reason": completion.finish_reason, "calls": []}
            steps.append(step)
            reading, ending = self._read(protocol, prompt, completion, step)
            if ending or "fault" in step:
                messages = [*messages, turn("assistant", reading.text)]
                messages += [] if ending else [protocol.complaint(step["error"])]
            elif len(steps) < limits.max_steps:
                results = yield from self._results(protocol, completion, step)
                messages = [*messages, *protocol.exchange(reading, completion, results, len(steps))]
            watch(len(steps), step)
            errors += any("fault" in each for each in (step, *step["calls"]))
            if not ending and (errors > limits.max_errors or len(steps) == limits.max_steps):
                ending = _Ending("errors" if errors > limits.max_errors else "max_steps")
        return ConversationResult(_whole(key, ending, steps, completions), messages[opened:])

    def _protocol(self, opening: Opening) -> NativeProtocol:
        return protocol_of(self.config, [*self.config.listed, *opening.tools])

    def _prompt(self, protocol: NativeProtocol, messages: list[Message]) -> str:
        if self._template:
            return storable(self._template.render(messages, tools=protocol.declared()))
        if not self._resolved.model.tokenizer:
            return storable(as_json(messages, fold_system=self.config.fold_system))
        return storable("".join(f"{each['role'].title()}: {each['content']}\n\n" for each in messages) + "Assistant:")

    def _step(self, protocol: NativeProtocol, prompt: str, opening: Opening, number: int) -> Request:
        config, resolved = self.config, self._resolved
        encoded = encode_prompt(
            resolved.model,
            prompt,
            config.max_tokens,
            is_chat=bool(self._template),
            truncate=False,
            remedy="offer fewer tools",
        )
        declared = protocol.declared() if config.dialect == "server" else None
        more = {"json_schema": protocol.constraint(), "tools": declared and dumps(declared)}
        fields = with_held_stops(config.settings, config.reasoning, prompt)
        fields = fields | {name: value for name, value in more.items() if value}
        request = make_request(resolved.fingerprint, encoded, fields, (*opening.draw, number))
        # Apart from an equal request of a benchmark without tools, which is stored elsewhere.
        return replace(request, key=digest("step", request.key))

    def _read(
        self, protocol: NativeProtocol, prompt: str, completion: Completion, step: Step
    ) -> tuple[ParsedReply, _Ending | None]:
        """Enter the calls in the step, each with any fault that shows before it runs."""
        reasoning = None if self.config.is_constrained else self.config.reasoning
        text = reasoning.answer_in(completion.text, prompt) if reasoning else completion.text
        try:
            if text is None:
                raise ValueError("the reasoning did not end")
            reading = protocol.read(text, completion)
            if not (reading.calls or text.strip()):
                raise ValueError("the reply is empty")
            if reading.calls and protocol.is_final(call := reading.calls[0]):
                if fault := protocol.tools[call.name].fault_in(call.arguments):
                    raise ValueError(f"in the arguments of {call.name}, {fault}")
                return reading, _Ending("answer", storable(as_text(call.arguments["final_response"])))
        except ValueError as error:
            step |= {
                "fault": "format",
                "error": f"{error}{', and was cut off' * (completion.finish_reason == 'length')}",
            }
            return ParsedReply(text or "", []), None
        step["calls"] = [call._asdict() | _fault_in(call, protocol) for call in reading.calls]
        if any(
            protocol.tools[call.name].ends_the_conversation for call in reading.calls if call.name in protocol.tools
        ):
            return reading, _Ending("call")
        return reading, None if reading.calls else _Ending("answer", text)

    def _results(
        self, protocol: NativeProtocol, completion: Completion, step: Step
    ) -> Generator[FunctionCall, Completion, list[str]]:
        """In the order of the calls, since one may depend on what another did."""
        limits, results = self.config.tools, []
        for index, call in enumerate(step["calls"]):
            if "fault" not in call and (tool := protocol.tools[call["name"]]).function:
                shaping = (self.config.code, limits.version, limits.timeout, limits.max_result)
                run = FunctionCall(
                    digest(completion.key, index, tool.function, *shaping), tool.function, call["arguments"]
                )
                _, text, reason, *_ = yield run
                call |= {"result": text} if reason == "result" else {"fault": reason, "error": text}
            elif "fault" not in call:
                call["result"] = capped(tool.result or "", limits.max_result)
            results.append(self._as_text(dumps({"error": call["error"]}) if "fault" in call else call["result"]))
        return results

    def _as_text(self, result: str) -> str:
        """The same JSON, in which nothing can end a turn or pass for a call."""
        return self._marks.sub(lambda mark: f"\\u{ord(mark[0][0]):04x}{mark[0][1:]}", result)


def _fault_in(call: ToolCall, protocol: NativeProtocol) -> dict[str, str]:
    if call.name not in protocol.tools:
        hint = suggest("", protocol.tools)
        return {"fault": "unknown_tool", "error": f"there is no tool {call.name[:100]!r}. {hint}"}
    fault = protocol.tools[call.name].fault_in(call.arguments)
    return {"fault": "arguments", "error": f"the arguments are wrong: {fault}"} if fault else {}


def _whole(key: str, ending: _Ending, steps: list[Step], completions: list[Completion]) -> Completion:
    last = completions[-1].finish_reason
    is_the_last_steps = ending.name in ("answer", "call") or (last == "length" and ending.name != "context")
    counts = [completion.output_tokens for completion in completions]
    return Completion(
        key,
        ending.output,
        last if is_the_last_steps else ending.name,
        completions[-1].stop if is_the_last_steps else None,
        None,
        counted_prompt=completions[0].counted_prompt,
        counted_output=None if None in counts else sum(filter(None, counts)),
        transcript=storable(json.dumps({"ending": ending.name, "steps": steps}, ensure_ascii=False)),
    )
