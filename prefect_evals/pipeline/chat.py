"""A conversation with one candidate, rendered and stopped by the parts that an evaluation uses."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from prefect_evals.dataset.prompts.messages import Message, turn
from prefect_evals.dataset.prompts.renderer import DEFAULT_MAX_TOKENS
from prefect_evals.dataset.prompts.samples import Sample
from prefect_evals.dataset.sources import Record
from prefect_evals.engines.process import WorkerProcess
from prefect_evals.engines.worker.adapter_check import CHANGES_NOTHING, PROVES_NOTHING
from prefect_evals.engines.worker.protocol import Completion, Request, WorkloadSize
from prefect_evals.errors import EngineError, InputError, RowError
from prefect_evals.execution.build import build
from prefect_evals.execution.load import LoadedModel, load_engine, seat
from prefect_evals.planning.plan import scratch_folder
from prefect_evals.planning.resolve import resolve_models, with_adapters
from prefect_evals.planning.rows import RowPlanner
from prefect_evals.spec import Spec
from prefect_evals.store.store import open_store
from prefect_evals.tools.calls.transcript import UNANSWERED, Step, as_lines, ending_of, step_lines
from prefect_evals.tools.loop.agent import ConversationResult, Opening, ToolLoop
from prefect_evals.tools.loop.definitions import ToolDefinitions
from prefect_evals.tools.loop.executor import FunctionCall, ToolExecutor
from prefect_evals.tools.loop.planner import ToolPlanner

logger = logging.getLogger(__name__)


class Reply(NamedTuple):
    completion: Completion
    seconds: float


class Chat:
    def __init__(
        self,
        child: WorkerProcess,
        place: LoadedModel,
        planner: RowPlanner,
        executor: ToolExecutor | None,
        *,
        has_turns: bool,
    ) -> None:
        self._executor = executor
        self.has_turns = has_turns
        self.history: list[Message] = []
        self._child = child
        self._seat = place
        self._planner = planner
        self._asked = 0
        self._until_it_wants_more()
        # An empty shard loads and probes the adapter, so that no answer's duration includes that.
        child.send(place.shard([]))
        self._until_it_wants_more()

    def ask(self, text: str, show: Callable[[str], None]) -> Reply:
        """Call `show` with each new piece of the answer. A `RowError` leaves the conversation as it was."""
        messages = [*self.history, turn("user", text)]
        self._asked += 1
        sample = Sample(str(self._asked), Record("this turn", {"messages": messages}), [])
        ((row, request),) = self._planner.plan(sample)
        if not request:
            raise RowError(row.error)
        started = time.monotonic()
        if isinstance(self._planner, ToolPlanner):
            completion, added = self._talk(self._planner.loop, request)
            if (ending := ending_of(completion.transcript)) in UNANSWERED:
                raise RowError(f"this turn: it {UNANSWERED[ending]}, with no answer. --verbose shows its steps")
            show(as_lines(completion.transcript or "") if ending == "call" else completion.text)
        else:
            completion = self._generate(request, show)
            added = [turn("assistant", completion.text)]
        if self.has_turns:
            self.history = [*messages, *added]
        return Reply(completion, time.monotonic() - started)

    def _talk(self, loop: ToolLoop, request: Request) -> ConversationResult:
        talk = loop.talk(request.key, Opening.of(request)[1], _log_step)
        need = next(talk)
        try:
            while True:
                try:
                    completion = self._generate(need, lambda _: None) if isinstance(need, Request) else self._call(need)
                except RowError as error:
                    need = talk.throw(error)
                else:
                    need = talk.send(completion)
        except StopIteration as end:
            return ConversationResult(*end.value)

    def _call(self, run: FunctionCall) -> Completion:
        assert self._executor
        return self._executor.submit(run).result()

    def _generate(self, request: Request, show: Callable[[str], None]) -> Completion:
        shown = ""
        self._child.send(self._seat.shard([request]))
        while not (message := self._child.receive()).get("answers") and not message.get("failures"):
            if message.get("text", "").startswith(shown) and "text" in message:
                show(message["text"][len(shown) :])
                shown = message["text"]
        self._until_it_wants_more()
        if message["failures"]:
            raise RowError(message["failures"][request.key])
        completion = Completion(*message["answers"][0])
        show(completion.text[len(shown) :])
        return completion

    def _until_it_wants_more(self) -> None:
        while "wants" not in (message := self._child.receive()):
            acts: Any = message.get("probe", {}).get("acts", True)
            if "fault" in message or acts is False:
                raise EngineError(message.get("fault", CHANGES_NOTHING))
            if acts is None:
                logger.warning("Warning: %s.", PROVES_NOTHING)


def _log_step(number: int, step: Step) -> None:
    logger.debug("%s", "\n".join(step_lines(number, step)))


@contextmanager
def open_chat(spec: Spec) -> Iterator[Chat]:
    """The spec has one candidate, and one benchmark whose data is not read. Only builds use its store, if any."""
    ((name, candidate),), (benchmark,) = spec.candidates.items(), spec.benchmarks.values()
    kit, keys = benchmark.tools and ToolDefinitions(benchmark.tools), (benchmark, candidate, spec.seed)
    planner = ToolPlanner(kit, *keys) if kit else RowPlanner(*keys)
    if candidate.place:
        logger.warning("A chat runs on this host, not on %s.", candidate.place)
    generator = resolve_models(spec.candidates)[name]
    resolved = planner.bind(generator)
    try:
        planner.refuse_if_none_works([Record("a turn", {"messages": [turn("user", "Hello")]})])
    except InputError as error:
        raise InputError(f"{error} A chat has no record: replace the system prompt with --system.") from None
    store = open_store(spec.store) if spec.store else None
    if store:
        store.prepare_for_writing()
    context, settings = generator.model.context or 0, resolved["generation"]
    new_tokens, beams = settings["max_tokens"] or DEFAULT_MAX_TOKENS, settings.get("beams", 1)
    has_schemas = "json_schema" in settings or bool(kit and resolved["tools"]["constrained"])
    workload = WorkloadSize(context, new_tokens, context, has_schemas, beams, "logprobs" in settings)
    workload = with_adapters(workload, [generator])
    with scratch_folder() as scratch, ExitStack() as opened:
        executor = opened.enter_context(ToolExecutor(kit.tools, kit.code)) if kit and kit.code else None
        built, place = build(generator, workload, store), seat(generator, scratch)
        logger.info("Loading the model on %s.", generator.engine.options.name)
        with load_engine(built, [place], workload, stream=True) as child:
            yield Chat(child, place, planner, executor, has_turns=bool(kit or resolved["chat_template"]))
