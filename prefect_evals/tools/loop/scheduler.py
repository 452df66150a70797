"""A lane's conversations, with tools or with scripted turns. Each moves on as soon as what it waits for is there."""

import contextlib
import functools
import json
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple

from prefect_evals.engines.worker.protocol import Completion, Request
from prefect_evals.errors import EngineError, RowError
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.store.store import Store
from prefect_evals.tools.loop.agent import ConversationResult, Solver, Talk, ToolLoop, resume
from prefect_evals.tools.loop.config import ConversationConfig
from prefect_evals.tools.loop.executor import FunctionCall, ToolExecutor
from prefect_evals.tools.loop.step_cache import StepCache
from prefect_evals.tools.loop.turns import ScriptedTurns


class _Conversation(NamedTuple):
    key: str
    fingerprint: str
    config_key: str
    talk: Talk


class Conversations:
    """The lane runs the steps that `next_steps` gives it. This runs the tools, and reports each conversation's end."""

    def __init__(
        self,
        configs: Mapping[str, ConversationConfig],
        store: Store,
        *,
        is_fresh: bool,
        on_end: Callable[[Completion], None],
        on_failure: Callable[[str, str], None],
    ) -> None:
        self._configs = configs
        self._on_end = on_end
        self._on_failure = on_failure
        self._resources = contextlib.ExitStack()
        self._cache = self._resources.enter_context(contextlib.closing(StepCache(store, is_fresh=is_fresh)))
        self._solvers: dict[tuple[str, str], Solver] = {}
        self._executor = functools.cache(self._open_executor)
        # The rest are by the key of a step or of a call.
        self._waiting: dict[str, list[_Conversation]] = {}
        self._fingerprints: dict[str, str] = {}
        self._calls: dict[str, Future[Completion]] = {}
        self._errors: dict[str, str] = {}
        self._unsent: list[Request] = []

    def close(self) -> None:
        self._resources.close()

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def begin(self, model: ResolvedModel, request: Request) -> None:
        config_key = json.loads(request.loop or "")["setup"]
        self._cache.load(model.fingerprint)
        if (config_key, model.fingerprint) not in self._solvers:
            config = self._configs[config_key]
            kind = ToolLoop if config.tools else ScriptedTurns
            self._solvers[config_key, model.fingerprint] = kind(config, model)
        talk = self._solvers[config_key, model.fingerprint].begin(request)
        self._advance(_Conversation(request.key, model.fingerprint, config_key, talk), None)

    def next_steps(self) -> list[Request]:
        steps, self._unsent = self._unsent, []
        return steps

    def awaits(self, key: str) -> bool:
        return key in self._fingerprints

    def complete(self, completion: Completion) -> None:
        self._cache.add(self._fingerprints.pop(completion.key), completion)
        self._wake(completion.key, completion)

    def fail(self, key: str, error: str) -> None:
        del self._fingerprints[key]
        self._errors[key] = error
        self._wake(key, RowError(error))

    def take_tool_results(self, seconds: float = 0) -> None:
        """Wait up to that long for the first."""
        if seconds:
            wait(self._calls.values(), seconds, FIRST_COMPLETED)
        for key in [key for key, call in self._calls.items() if call.done()]:
            try:
                result = self._calls.pop(key).result()
            except EngineError as error:
                self.fail(key, str(error))
            else:
                self.complete(result)

    def save(self) -> None:
        self._cache.save()

    def forget_running(self) -> None:
        """After a crash they are begun again, and find their steps so far in the cache."""
        self._waiting = {}
        self._unsent = []

    def _wake(self, key: str, outcome: Completion | RowError) -> None:
        for conversation in self._waiting.pop(key, ()):
            self._advance(conversation, outcome)

    def _advance(self, conversation: _Conversation, outcome: Completion | RowError | None) -> None:
        """As far as the cache takes it."""
        try:
            needed = resume(conversation.talk, outcome)
            while not isinstance(needed, ConversationResult):
                error = self._errors.get(needed.key)
                outcome = RowError(error) if error else self._cache.get(needed.key)
                if not outcome:
                    return self._start(conversation, needed)
                needed = resume(conversation.talk, outcome)
        except (RowError, RecursionError) as error:
            self._on_failure(conversation.key, str(error))
        else:
            self._on_end(needed.completion)

    def _start(self, conversation: _Conversation, needed: Request | FunctionCall) -> None:
        """Conversations that need the same share it."""
        if isinstance(needed, Request):
            if needed.key not in self._waiting:
                self._unsent.append(needed)
        elif needed.key not in self._calls:
            executor = self._executor(conversation.config_key)
            if isinstance(executor, EngineError):
                raise RowError(str(executor))
            self._calls[needed.key] = executor.submit(needed)
        self._fingerprints[needed.key] = conversation.fingerprint
        self._waiting.setdefault(needed.key, []).append(conversation)

    def _open_executor(self, config_key: str) -> ToolExecutor | EngineError:
        """The error is returned, so that it is cached too."""
        config = self._configs[config_key]
        assert config.tools
        try:
            return self._resources.enter_context(ToolExecutor(config.tools, config.code))
        except EngineError as error:
            return error
