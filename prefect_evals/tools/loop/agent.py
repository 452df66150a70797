"""One conversation, as a generator that asks for each step and each tool's result, and does no work itself."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import NamedTuple

from prefect_evals.dataset.prompts.chat_template import ChatTemplate, Declared, as_json
from prefect_evals.dataset.prompts.messages import ChatMessage
from prefect_evals.dataset.prompts.renderer import encode_prompt
from prefect_evals.engines.worker.protocol import Completion, Request
from prefect_evals.errors import PromptTooLong, RowError, suggest
from prefect_evals.planning.request_keys import make_request
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.sampling_params import RequestFields, with_held_stops
from prefect_evals.tools.calls.parsers import CALL_TAGS, ParsedReply, ToolCall
from prefect_evals.tools.calls.schema import Tool
from prefect_evals.tools.calls.transcript import TranscriptCall, TranscriptStep, error_kinds_of
from prefect_evals.tools.loop.config import ConversationConfig
from prefect_evals.tools.loop.executor import FunctionCall
from prefect_evals.tools.loop.format_detection import SAMPLE_TOOLS
from prefect_evals.tools.loop.host import capped
from prefect_evals.tools.loop.protocols import NativeProtocol, models_turn, protocol_of
from prefect_evals.utils.json_text import JsonObject, as_text, digest, dumps, storable

# A server that takes messages has no code for it.
_TOO_LONG = re.compile(r"context[ _](length|window|size)|maximum model length|prompt is too long", re.IGNORECASE)


class Opening(NamedTuple):
    """What sets one conversation apart from the others of its benchmark and candidate."""

    messages: list[ChatMessage]
    tools: list[Tool]
    draw: tuple[int, str, int] | tuple[()]

    @classmethod
    def of(cls, request: Request) -> tuple[str, "Opening"]:
        """With the key of its `ConversationConfig`."""
        loop = json.loads(request.loop or "")
        tools = [Tool(*values) for values in loop["tools"]]
        return loop["setup"], cls(loop["messages"], tools, tuple(loop["draw"]))


class ConversationResult(NamedTuple):
    completion: Completion
    messages: list[ChatMessage]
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


class Ending(NamedTuple):
    name: str
    output: str = ""


def is_too_long(error: RowError) -> bool:
    return isinstance(error, PromptTooLong) or bool(_TOO_LONG.search(str(error)))


class Solver(ABC):
    """Holds one benchmark's conversations with one model. All kinds render, key and so reuse their steps alike."""

    def __init__(self, config: ConversationConfig, resolved: ResolvedModel, sample_tools: Declared = None) -> None:
        self.config = config
        self._resolved = resolved
        tokenizer = resolved.model.tokenizer
        self._template = None
        if config.template and tokenizer:
            self._template = ChatTemplate(config.template, tokenizer.special_tokens, config, sample_tools)

    @abstractmethod
    def begin(self, request: Request) -> Talk:
        """Throw a `RowError` in for what could not be had. One that comes out fails the row."""

    def _whole_request(self, first: Request, opening: JsonObject, *, may_grow: bool) -> Request:
        """The whole conversation as one request. It has its first step's tokens and settings, for sizing and order."""
        loop = json.dumps({"setup": self.config.key, "reach": self.config.context if may_grow else None, **opening})
        return replace(first, key=digest(first.key, loop), loop=loop)

    def _render(self, messages: list[ChatMessage], tools: Declared = None) -> str:
        if self._template:
            return storable(self._template.render(messages, tools=tools))
        if not self._resolved.model.tokenizer:
            return storable(as_json(messages, fold_system=self.config.fold_system))
        turns = [f"{message['role'].title()}: {message['content']}" for message in messages]
        return storable("\n\n".join([*turns, "Assistant:"]))

    def _keyed_step(self, prompt: str, more: RequestFields, draw: tuple[int | str, ...], *, remedy: str) -> Request:
        config = self.config
        encoded = encode_prompt(
            self._resolved.model, prompt, config.max_tokens, is_chat=bool(self._template), truncate=False, remedy=remedy
        )
        fields = with_held_stops(config.settings, config.reasoning, prompt) | more
        request = make_request(self._resolved.fingerprint, encoded, fields, draw)
        # Apart from an equal request that is no step of a conversation, which is stored elsewhere.
        return replace(request, key=digest("step", request.key))


class ToolLoop(Solver):
    def __init__(self, config: ConversationConfig, resolved: ResolvedModel) -> None:
        super().__init__(config, resolved, None if config.dialect == "json" else SAMPLE_TOOLS)
        assert config.tools
        self._limits = config.tools
        tokenizer = resolved.model.tokenizer
        special = tokenizer.special_texts().values() if tokenizer else ()
        tags = {*CALL_TAGS, "<tool_response>", "</tool_response>", *(text for text in special if text[:1] in "<[")}
        self._tags = re.compile("|".join(map(re.escape, sorted(tags))))

    def first_prompt(self, opening: Opening) -> str:
        protocol = self._protocol(opening)
        return self._prompt(protocol, protocol.opening(opening.messages))

    def request(self, opening: Opening, first_prompt: str) -> Request:
        first = self._step_request(self._protocol(opening), first_prompt, opening, 1)
        return self._whole_request(first, opening._asdict(), may_grow=self._limits.max_steps > 1)

    def begin(self, request: Request) -> Talk:
        return self.talk(request.key, Opening.of(request)[1])

    def talk(self, key: str, opening: Opening, watch: Callable[[int, TranscriptStep], None] = lambda *_: None) -> Talk:
        protocol = self._protocol(opening)
        first_messages = protocol.opening(opening.messages)
        added: list[ChatMessage] = []
        steps: list[TranscriptStep] = []
        completions: list[Completion] = []
        ending = None
        while not ending:
            number = len(steps) + 1
            try:
                prompt = self._prompt(protocol, first_messages + added)
                request = self._step_request(protocol, prompt, opening, number)
                completion = with_prompt_size((yield request), request)
            except RowError as error:
                if not (steps and is_too_long(error)):
                    raise RowError(f"step {number}: {error}") from None
                ending = Ending("context")
                break
            step = TranscriptStep(output=completion.text, finish_reason=completion.finish_reason, calls=[])
            if completion.reasoning:
                step["reasoning"] = completion.reasoning
            steps.append(step)
            completions.append(completion)
            reply, ending = self._read(protocol, prompt, completion, step)
            if ending:
                added.append(models_turn(reply, completion))
            elif "fault" in step:
                added += [models_turn(reply, completion), protocol.complaint(step["error"])]
            elif number < self._limits.max_steps:
                results = yield from self._run_calls(protocol, completion, step)
                added += protocol.exchange(reply, completion, results, number)
            watch(number, step)
            ending = ending or self._limit_reached(steps)
        return ConversationResult(as_one_completion(key, ending, steps, completions), added)

    def _limit_reached(self, steps: list[TranscriptStep]) -> Ending | None:
        limits = self._limits
        if sum(1 for step in steps if error_kinds_of(step)) > limits.max_errors:
            return Ending("errors")
        return Ending("max_steps") if len(steps) == limits.max_steps else None

    def _protocol(self, opening: Opening) -> NativeProtocol:
        return protocol_of(self.config, [*self.config.listed, *opening.tools])

    def _prompt(self, protocol: NativeProtocol, messages: list[ChatMessage]) -> str:
        return self._render(messages, protocol.declared())

    def _step_request(self, protocol: NativeProtocol, prompt: str, opening: Opening, number: int) -> Request:
        fields: RequestFields = {}
        if schema := protocol.constraint():
            fields["json_schema"] = schema
        if self.config.dialect == "server" and protocol.tools:
            fields["tools"] = dumps(protocol.declared())
        return self._keyed_step(prompt, fields, (*opening.draw, number), remedy="offer fewer tools")

    def _read(
        self, protocol: NativeProtocol, prompt: str, completion: Completion, step: TranscriptStep
    ) -> tuple[ParsedReply, Ending | None]:
        """Enter the calls in the step, each with any error that shows before it runs."""
        reasoning = None if self.config.is_constrained else self.config.reasoning
        text = reasoning.answer_in(completion.text, prompt) if reasoning else completion.text
        try:
            if text is None or completion.only_reasoned:
                raise ValueError("the reasoning did not end")
            reply = protocol.read(text, completion)
            if not (reply.calls or text.strip()):
                raise ValueError("the reply is empty")
            if reply.calls and protocol.is_final(reply.calls[0]):
                return reply, Ending("answer", _final_response(reply.calls[0], protocol))
        except ValueError as error:
            step["fault"] = "format"
            step["error"] = f"{error}, and was cut off" if completion.finish_reason == "length" else str(error)
            return ParsedReply(text or "", []), None
        if not reply.calls:
            return reply, Ending("answer", text)
        step["calls"] = [_checked(call, protocol) for call in reply.calls]
        called = [protocol.tools[call.name] for call in reply.calls if call.name in protocol.tools]
        return reply, Ending("call") if any(tool.ends_the_conversation for tool in called) else None

    def _run_calls(
        self, protocol: NativeProtocol, completion: Completion, step: TranscriptStep
    ) -> Generator[FunctionCall, Completion, list[str]]:
        """Enter each result in the step. They run in order, since one may depend on what another did."""
        limits = self._limits
        for index, call in enumerate(step["calls"]):
            if "fault" in call:
                continue
            tool = protocol.tools[call["name"]]
            if not tool.function:
                call["result"] = capped(tool.result or "", limits.max_result)
                continue
            settings = (self.config.code, limits.version, limits.timeout, limits.max_result)
            sandbox = limits.model_dump(include={"sandbox"}, exclude_none=True).values()
            key = digest(completion.key, index, tool.function, *settings, *sandbox)
            outcome = yield FunctionCall(key, tool.function, call["arguments"])
            if outcome.finish_reason == "result":
                call["result"] = outcome.text
            else:
                call["fault"] = outcome.finish_reason
                call["error"] = outcome.text
        return [self._shown_to_the_model(call) for call in step["calls"]]

    def _shown_to_the_model(self, call: TranscriptCall) -> str:
        """JSON whose tags are escaped, so that nothing in it can end a turn or pass for a call."""
        result = dumps({"error": call["error"]}) if "fault" in call else call["result"]
        return self._tags.sub(lambda tag: f"\\u{ord(tag[0][0]):04x}{tag[0][1:]}", result)


def _final_response(call: ToolCall, protocol: NativeProtocol) -> str:
    if error := protocol.tools[call.name].error_in(call.arguments):
        raise ValueError(f"in the arguments of {call.name}, {error}")
    return storable(as_text(call.arguments["final_response"]))


def _checked(call: ToolCall, protocol: NativeProtocol) -> TranscriptCall:
    entry = TranscriptCall(name=call.name, arguments=call.arguments)
    if call.name not in protocol.tools:
        entry["fault"] = "unknown_tool"
        entry["error"] = f"there is no tool {call.name[:100]!r}. {suggest('', protocol.tools)}"
    elif error := protocol.tools[call.name].error_in(call.arguments):
        entry["fault"] = "arguments"
        entry["error"] = f"the arguments are wrong: {error}"
    return entry


def with_prompt_size(step: Completion, request: Request) -> Completion:
    """A server's count comes first, since that is what it charges for."""
    return step._replace(total_prompt=step.counted_prompt or len(request.token_ids) or None)


def as_one_completion(key: str, ending: Ending, steps: list[TranscriptStep], parts: list[Completion]) -> Completion:
    last = parts[-1]
    hit_max_tokens = last.finish_reason == "length" and ending.name != "context"
    ends_as_its_last_step = ending.name in ("answer", "call") or hit_max_tokens
    counts = [part.output_tokens for part in parts]
    prompt_sizes = [part.total_prompt for part in parts]
    times = [part.seconds for part in parts]
    return Completion(
        key,
        ending.output,
        finish_reason=last.finish_reason if ends_as_its_last_step else ending.name,
        stop=last.stop if ends_as_its_last_step else None,
        token_ids=None,
        counted_prompt=parts[0].counted_prompt,
        counted_output=None if None in counts else sum(filter(None, counts)),
        transcript=storable(json.dumps({"ending": ending.name, "steps": steps}, ensure_ascii=False)),
        reasoning="\n\n".join(part.reasoning for part in parts if part.reasoning) or None,
        gave_reason=last.gave_reason,
        prompt_cut=any(part.prompt_cut for part in parts),
        served_model=last.served_model,
        seconds=None if None in times else round(sum(filter(None, times)), 6),
        total_prompt=None if None in prompt_sizes else sum(filter(None, prompt_sizes)),
    )
