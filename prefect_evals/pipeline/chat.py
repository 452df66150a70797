"""A conversation with one candidate, rendered and stopped by the parts that an evaluation uses."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from prefect_evals.dataset.prompts.messages import ChatMessage, turn
from prefect_evals.dataset.prompts.renderer import DEFAULT_MAX_TOKENS
from prefect_evals.dataset.prompts.samples import Sample
from prefect_evals.dataset.sources import Record
from prefect_evals.engines.worker.adapter_check import CHANGES_NOTHING, PROVES_NOTHING
from prefect_evals.engines.worker.messages import AdapterChecked, AdapterFailed, PartialText, Progress
from prefect_evals.engines.worker.protocol import Completion, Request, WorkloadSize
from prefect_evals.errors import EngineError, InputError, RowError
from prefect_evals.execution.build import build
from prefect_evals.execution.engine_client import EngineClient, LoadedModel, load_engine, prepare_model
from prefect_evals.planning.plan import scratch_folder
from prefect_evals.planning.resolve import resolve_models, with_adapters
from prefect_evals.planning.rows import RowPlanner
from prefect_evals.spec import Generation, Spec
from prefect_evals.store.store import open_store
from prefect_evals.tools.calls.transcript import UNANSWERED, TranscriptStep, as_lines, ending_of, step_lines
from prefect_evals.tools.loop.agent import ConversationResult, Opening, ToolLoop, resume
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
        engine: EngineClient,
        model: LoadedModel,
        planner: RowPlanner,
        executor: ToolExecutor | None,
        *,
        has_turns: bool,
    ) -> None:
        self.has_turns = has_turns
        self.history: list[ChatMessage] = []
        self._engine = engine
        self._model = model
        self._planner = planner
        self._executor = executor
        self._asked = 0
        self._wait_until_loaded()
        # This loads and checks the adapter, so that no reply's duration includes that.
        engine.submit(model, [])
        self._wait_until_loaded()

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
            ending = ending_of(completion.transcript)
            if ending in UNANSWERED:
                raise RowError(f"this turn: it {UNANSWERED[ending]}, with no answer. --verbose shows its steps")
            show(as_lines(completion.transcript or "") if ending == "call" else completion.text)
        else:
            completion = self._generate(request, show)
            answer = None if completion.only_reasoned else self._planner.answer_in(completion.text, row.prompt)
            if answer is None:
                logger.warning("The reasoning did not end, so there is no answer. Raise --max-tokens, or drop --stop.")
            # Templates expect earlier turns without their reasoning, and gpt-oss's refuses any other.
            added = [turn("assistant", answer or "")]
        if self.has_turns:
            self.history = [*messages, *added]
        return Reply(completion, time.monotonic() - started)

    def _talk(self, loop: ToolLoop, request: Request) -> ConversationResult:
        talk = loop.talk(request.key, Opening.of(request)[1], _log_step)
        outcome: Completion | RowError | None = None
        while True:
            needed = resume(talk, outcome)
            if isinstance(needed, ConversationResult):
                return needed
            try:
                outcome = self._generate(needed, lambda _: None) if isinstance(needed, Request) else self._call(needed)
            except RowError as error:
                outcome = error

    def _call(self, call: FunctionCall) -> Completion:
        assert self._executor
        return self._executor.submit(call).result()

    def _generate(self, request: Request, show: Callable[[str], None]) -> Completion:
        shown = ""
        completions, failures = [], {}
        self._engine.submit(self._model, [request], drain=True)
        for message in self._engine.poll():
            if isinstance(message, PartialText) and message.text.startswith(shown):
                show(message.text[len(shown) :])
                shown = message.text
            elif isinstance(message, Progress):
                completions += message.completions
                failures.update(message.failures)
        if failures:
            raise RowError(failures[request.key])
        show(completions[0].text[len(shown) :])
        return completions[0]

    def _wait_until_loaded(self) -> None:
        for message in self._engine.poll():
            match message:
                case AdapterFailed(error):
                    raise EngineError(error)
                case AdapterChecked(check={"acts": False}):
                    raise EngineError(CHANGES_NOTHING)
                case AdapterChecked(check={"acts": None}):
                    logger.warning("Warning: %s.", PROVES_NOTHING)


def _log_step(number: int, step: TranscriptStep) -> None:
    logger.debug("%s", "\n".join(step_lines(number, step)))


@contextmanager
def open_chat(spec: Spec) -> Iterator[Chat]:
    """The spec has one candidate, and one benchmark whose data is not read. Only builds use its store, if any."""
    ((name, candidate),) = spec.candidates.items()
    (benchmark,) = spec.benchmarks.values()
    tools = ToolDefinitions(benchmark.tools) if benchmark.tools else None
    keys = (benchmark, candidate, spec.seed)
    planner = ToolPlanner(tools, *keys) if tools else RowPlanner(*keys)
    if candidate.place:
        logger.warning("A chat runs on this host, not on %s.", candidate.place)
    resolved = resolve_models(spec.candidates)[name]
    setup = planner.bind(resolved)
    try:
        planner.refuse_if_none_works([Record("a turn", {"messages": [turn("user", "Hello")]})])
    except InputError as error:
        raise InputError(f"{error} A chat has no record: replace the system prompt with --system.") from None
    store = open_store(spec.store) if spec.store else None
    if store:
        store.prepare_for_writing()
    context = resolved.model.context or 0
    settings = setup.settings or Generation()
    workload = WorkloadSize(
        prompt_tokens=context,
        new_tokens=settings.max_tokens or DEFAULT_MAX_TOKENS,
        total_tokens=context,
        has_schemas=setup.has_schemas,
        beams=settings.beams or 1,
        has_logprobs=bool(settings.logprobs),
    )
    workload = with_adapters(workload, [resolved])
    with scratch_folder() as scratch, ExitStack() as opened:
        executor = opened.enter_context(ToolExecutor(tools.tools, tools.code)) if tools and tools.code else None
        built = build(resolved, workload, store)
        model = prepare_model(resolved, scratch)
        logger.info("Loading the model on %s.", resolved.engine.options.name)
        with load_engine(built, [model], workload, stream=True) as engine:
            yield Chat(engine, model, planner, executor, has_turns=bool(tools or setup.chat_template))
