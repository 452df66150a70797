"""A lane's conversations with tools. Each moves on as soon as what it waits for is there."""

import contextlib
import functools
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple, Self

from prefect_evals.engines.worker.protocol import Completion, Request
from prefect_evals.errors import EngineError, RowError
from prefect_evals.execution.job_dir import Job
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.store.store import Store
from prefect_evals.tools.loop.agent import Opening, Talk, ToolLoop
from prefect_evals.tools.loop.executor import FunctionCall, ToolExecutor
from prefect_evals.tools.loop.step_cache import Steps


class _Conversation(NamedTuple):
    key: str
    generator: str
    setup: str
    talk: Talk


class Conversations:
    """Answers and failures of all kinds pass through it, and those of whole requests gather in two attributes."""

    def __init__(self, job: Job) -> None:
        self._setups = job.setups
        self._open = contextlib.ExitStack()
        self._steps = self._open.enter_context(contextlib.closing(Steps(Store(job.store), is_fresh=job.is_fresh)))
        self._loops: dict[tuple[str, str], ToolLoop] = {}
        self._executor = functools.cache(self._open_executor)
        self._waiting: dict[str, list[_Conversation]] = {}  # by the key of a step or a call
        self._makers: dict[str, str] = {}  # generators, by the key of a step or a call that is under way
        self._unsent: list[Request] = []
        self._calls: dict[str, Future[Completion]] = {}
        self._failed_steps: dict[str, str] = {}
        self.completions: list[Completion] = []
        self.failures: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._open.close()

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def begin(self, generator: ResolvedModel, request: Request) -> None:
        setup, opening = Opening.of(request)
        self._steps.load(generator.key)
        if (setup, generator.key) not in self._loops:
            self._loops[setup, generator.key] = ToolLoop(self._setups[setup], generator)
        talk = self._loops[setup, generator.key].talk(request.key, opening)
        self._advance(_Conversation(request.key, generator.key, setup, talk), None)

    def take(self, completions: list[Completion], failures: Mapping[str, str]) -> None:
        for completion in completions:
            if generator := self._makers.pop(completion.key, None):
                self._steps.add(generator, completion)
                self._wake(completion.key, completion)
            else:
                self.completions.append(completion)
        for key, error in failures.items():
            if self._makers.pop(key, None):
                self._failed_steps[key] = error
                self._wake(key, RowError(error))
            else:
                self.failures[key] = error

    def take_results(self, seconds: float = 0) -> None:
        if seconds:
            wait(self._calls.values(), seconds, FIRST_COMPLETED)
        for key in [key for key, call in self._calls.items() if call.done()]:
            try:
                self.take([self._calls.pop(key).result()], {})
            except EngineError as error:
                self.take([], {key: str(error)})

    def next_steps(self) -> list[Request]:
        steps, self._unsent = self._unsent, []
        return steps

    def forget_finished(self) -> None:
        self.completions, self.failures = [], {}

    def save(self) -> None:
        self._steps.save()

    def engine_ended(self) -> None:
        """They will be begun again, and find their steps so far."""
        self._waiting, self._unsent = {}, []

    def _wake(self, key: str, news: Completion | RowError) -> None:
        for conversation in self._waiting.pop(key, ()):
            self._advance(conversation, news)

    def _advance(self, conversation: _Conversation, news: Completion | RowError | None) -> None:
        talk = conversation.talk
        try:
            while True:
                need = talk.throw(news) if isinstance(news, RowError) else talk.send(news) if news else next(talk)
                error = self._failed_steps.get(need.key)
                if not (news := RowError(error) if error else self._steps.get(need.key)):
                    return self._ask(conversation, need)
        except StopIteration as end:
            self.completions.append(end.value.completion)
        except (RowError, RecursionError) as error:
            self.failures[conversation.key] = str(error)

    def _ask(self, conversation: _Conversation, need: Request | FunctionCall) -> None:
        """Conversations that need the same get one answer."""
        if isinstance(need, Request):
            self._unsent += [] if need.key in self._waiting else [need]
        elif need.key not in self._calls:
            if isinstance(executor := self._executor(conversation.setup), str):
                raise RowError(executor)
            self._calls[need.key] = executor.submit(need)
        self._makers[need.key] = conversation.generator
        self._waiting.setdefault(need.key, []).append(conversation)

    def _open_executor(self, setup: str) -> ToolExecutor | str:
        """Or why there is none."""
        try:
            return self._open.enter_context(ToolExecutor(self._setups[setup].tools, self._setups[setup].code))
        except EngineError as error:
            return str(error)
