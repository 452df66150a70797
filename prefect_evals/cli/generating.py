"""`generate`."""

import logging
import re
from collections.abc import Sequence
from typing import Annotated, Any

from cyclopts import Parameter

from prefect_evals.cli.common import INCOMPLETE, StoreFlag, VerboseFlag, set_up_logs
from prefect_evals.errors import InputError

logger = logging.getLogger(__name__)

_Repeatable = Annotated[list[str] | None, Parameter(allow_leading_hyphen=True, json_list=False)]
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\"}


def generate(
    *,
    model: str,
    input: str,
    output: str,
    max_tokens: int | None = None,
    stop: _Repeatable = None,
    temperature: float | None = None,
    top_p: float | None = None,
    top_k: int | None = None,
    repetition_penalty: float | None = None,
    keep_special_tokens: bool = False,
    seed: int = 0,
    prompt: str | None = None,
    system: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    fold_system: bool = False,
    chat: Annotated[bool | None, Parameter(negative="--no-chat")] = None,
    truncate: str | None = None,
    answer_field: str = "answer",
    error_field: str = "error",
    revision: str | None = None,
    tokenizer: str | None = None,
    context: int | None = None,
    engine: str | None = None,
    engine_option: _Repeatable = None,
    store: StoreFlag = None,
    verbose: VerboseFlag = False,
) -> int:
    r"""Answer every record of a file, with no spec.

    Args:
        model: A folder, Hub id or URL.
        input: A path, URL or glob. Each record holds `instruction`, `messages` or `prompt`.
        output: A .jsonl, .json, .csv or .tsv file: the same records in order, each with its answer.
        max_tokens: The most tokens in an answer. Default: 512, or what the context leaves.
        stop: End an answer before this text; repeatable. `\n`, `\r`, `\t` and `\\` are understood.
        temperature: Sample at this temperature. Default: greedy.
        top_p: Sample from the likeliest tokens that add up to this probability.
        top_k: Sample from this many likeliest tokens.
        repetition_penalty: Above 1, discourage tokens that are in the prompt or the answer.
        keep_special_tokens: Keep special tokens, but for the end token, in the answer.
        seed: The seed for sampling.
        prompt: A Jinja template over the record's fields, in place of the record's own prompt.
        system: The system prompt, for records that have none of their own.
        fold_system: Put the system prompt in the first user turn.
        chat: Use the model's chat template. Default: if it has one.
        truncate: `left` cuts the start of a prompt that does not fit.
        answer_field: The field that is added for the answer.
        error_field: The field that is added to a record that failed.
        revision: A branch, tag or commit of a Hub model.
        tokenizer: Another folder, Hub id or URL for the tokenizer.
        context: The most tokens in a prompt and its answer. Default: the model's.
        engine: `openvino` or `transformers`. Default: the best one installed.
        engine_option: KEY=VALUE for the engine that --engine names; repeatable.
    """
    set_up_logs(verbose)
    from prefect_evals.batch import answer_records
    from prefect_evals.locations import absolute, redact
    from prefect_evals.prompts.templates import literal
    from prefect_evals.spec import validate

    candidate = {
        "model": model,
        "revision": revision,
        "tokenizer": tokenizer,
        "context": context,
        "fold_system": fold_system,
        "engine": _engine(engine, engine_option or []),
    }
    generation = {
        "max_tokens": max_tokens,
        "stop": [re.sub(r"\\([nrt\\])", lambda escape: _ESCAPES[escape[1]], text) for text in stop or []],
        "temperature": temperature,
        "top_p": top_p,
        "top_k": top_k,
        "repetition_penalty": repetition_penalty,
        "keep_special_tokens": keep_special_tokens,
    }
    benchmark = {
        "data": input,
        "prompt": prompt,
        "system": system and literal(system),
        "chat": chat,
        "truncate": truncate,
        "generation": generation,
    }
    content = {"name": "generate", "store": store, "seed": seed}
    spec = validate(content | {"candidates": {"model": candidate}, "benchmarks": {"input": benchmark}}, place=_flag)
    try:
        counts = answer_records(spec, absolute(output), answer_field, error_field)
    except InputError as error:
        # The user named no benchmark or candidate.
        raise InputError(re.sub(r"^(benchmark 'input'[,:] )?(candidate 'model': )?", "", str(error))) from None
    logger.info(
        "Wrote %s: %s", redact(output), "{generated} generated, {reused} reused, {failed} failed.".format(**counts)
    )
    if counts["failed"]:
        logger.error("Each failed record has a null answer, and the cause in %r.", error_field)
    return INCOMPLETE if counts["failed"] else 0


def _engine(name: str | None, options: list[str]) -> dict[str, Any] | None:
    for malformed in [option for option in options if "=" not in option]:
        raise InputError(f"--engine-option {malformed} has no value. Write it as KEY=VALUE.")
    if options and not name:
        raise InputError("--engine-option belongs to one engine. Name it with --engine.")
    return dict(option.split("=", 1) for option in options) | {"name": name} if name else None


def _flag(keys: Sequence[str | int]) -> str:
    """The flag behind a key of the spec."""
    names = [key for key in keys if isinstance(key, str)]
    if names[-2:-1] == ["engine"]:
        return f"--engine-option {names[-1]}"
    return "--" + {"data": "input"}.get(names[-1], names[-1]).replace("_", "-")
