"""`chat`."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from prefect_evals.cli.common import INCOMPLETE, VerboseFlag, set_up_logs
from prefect_evals.cli.flags import ModelFlags, SettingFlags, spec_from_flags, without_spec_places
from prefect_evals.errors import EngineError, InputError, RowError, suggest
from prefect_evals.utils.escapes import visible

if TYPE_CHECKING:
    from prefect_evals.pipeline.chat import Chat
    from prefect_evals.store.documents import SpecDump

logger = logging.getLogger(__name__)


def chat(
    spec: str | None = None,
    /,
    *,
    candidate: str | None = None,
    benchmark: str | None = None,
    prompt: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    store: str | None = None,
    verbose: VerboseFlag = False,
    flags: ModelFlags | None = None,
    settings: SettingFlags | None = None,
) -> int:
    """Talk to a model, or to a candidate of a spec. `/reset` forgets the history, and `/exit` or Ctrl-D ends it.

    Args:
        spec: A spec's path or URL, in place of --model. Flags override it.
        candidate: The spec's candidate, if it has several.
        benchmark: The benchmark whose system prompt and settings apply, if the candidate has several.
        prompt: Ask this once, and end.
        verbose: Show each step of a conversation with tools, and the engine's log.
        store: A store in which to find and keep builds. Default: the spec's, or none.
    """
    set_up_logs(verbose)
    from prefect_evals.pipeline.chat import open_chat

    flags, settings = flags or ModelFlags(), settings or SettingFlags()
    if bool(spec) == bool(flags.model):
        raise InputError("Name either a spec, or a model with --model.")
    if not spec and (candidate or benchmark):
        raise InputError("--candidate and --benchmark pick from a spec. Name one in place of --model.")
    adapters = flags.adapters()
    if len(adapters) > 1:
        raise InputError("A chat has one adapter at most. Give --adapter once.")
    top, own, shared = _from_spec(spec, candidate, benchmark) if spec else ({}, {}, {})
    own |= flags.candidate() | next(iter(adapters.values()), {})
    own["generation"] = own.get("generation", {}) | settings.generation() | {"repeats": 1}
    top |= {key: value for key, value in (("store", store), ("seed", settings.seed)) if value is not None}
    shared |= flags.benchmark(shared.pop("tools", None))
    parts = {"candidates": {"model": own}, "benchmarks": {"input": shared | {"data": "-"}}}
    try:
        with without_spec_places(), open_chat(spec_from_flags(top | {"name": "chat"} | parts)) as opened:
            turns = _lines(opened) if prompt is None else [prompt]
            answered = [_answer(opened, text) for text in turns]
    except EngineError as error:
        logger.error("Error: %s", error)
        return INCOMPLETE
    return 0 if all(answered) else INCOMPLETE


def _from_spec(source: str, candidate: str | None, benchmark: str | None) -> tuple["SpecDump", ...]:
    """The keys of the spec, the candidate and the benchmark that shape an answer to a typed turn."""
    from prefect_evals.planning.adapter_globs import expand_adapter_globs
    from prefect_evals.spec import load_spec

    spec = expand_adapter_globs(load_spec(source))
    name = _pick("candidate", candidate, [name for name in spec.candidates if spec.candidates[name].model])
    top = spec.model_dump(include={"store", "seed"})
    own = spec.candidates[name].model_dump(exclude={"prompt"})
    benchmarks = [key for key in spec.benchmarks if name in spec.candidates_of(spec.benchmarks[key])]
    if not benchmarks:  # It only judges.
        return top, own, {}
    picked = spec.benchmarks[_pick("benchmark", benchmark, benchmarks)]
    shared = picked.model_dump(include={"system", "chat", "generation", "truncate"})
    if picked.tools and picked.tools.column:
        logger.warning("A chat has no record, so the tools in %r are not offered.", picked.tools.column)
    if picked.tools and picked.tools.functions:
        shared["tools"] = picked.tools.model_dump(exclude={"column", "expected", "expected_in"})
    return top, own, shared


def _pick(noun: str, name: str | None, choices: list[str]) -> str:
    if name is None and len(choices) == 1:
        return choices[0]
    if name is None or name not in choices:
        raise InputError(f"Name a {noun} that generates, with --{noun}. {suggest(name or '', choices)}")
    return name


def _lines(opened: "Chat") -> Iterator[str]:
    if not opened.has_turns:
        logger.warning("With no chat template, each line is a prompt of its own, and there is no history.")
    if sys.stdin.isatty():
        import readline  # noqa: F401  It gives `input` line editing.

        logger.info("/reset forgets the history. /exit or Ctrl-D ends the chat.")
    with contextlib.suppress(EOFError):
        while True:
            line = input("> " if sys.stdin.isatty() else "")
            if line.strip() == "/exit":
                return
            if line.strip() == "/reset":
                opened.history = []
            elif line.strip():
                yield line


def _answer(opened: "Chat", text: str) -> bool:
    try:
        answer, seconds = opened.ask(text, lambda part: print(visible(part), end="", flush=True))
    except RowError as error:
        logger.error("Error in %s.%s", error, " /reset forgets the history." if opened.history else "")
        return False
    print(flush=True)
    count = "uncounted" if answer.output_tokens is None else answer.output_tokens
    logger.info("(%.2f s, %s tokens, ended by %s)", seconds, count, answer.finish_reason)
    return True
