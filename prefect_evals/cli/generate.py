"""`generate`."""

import logging

from prefect_evals.cli.common import INCOMPLETE, FreshFlag, StoreFlag, VerboseFlag, set_up_logs
from prefect_evals.cli.flags import ModelFlags, SettingFlags, spec_from_flags, without_spec_places
from prefect_evals.errors import InputError

logger = logging.getLogger(__name__)

_BASE = "the base model"


def generate(
    *,
    input: str,
    output: str,
    encoding: str | None = None,
    sheet: str | None = None,
    prompt: str | None = None,
    repeats: int | None = None,
    logprobs: bool = False,
    answer_field: str = "answer",
    error_field: str = "error",
    adapter_field: str | None = None,
    fresh: FreshFlag = False,
    store: StoreFlag = None,
    verbose: VerboseFlag = False,
    flags: ModelFlags | None = None,
    settings: SettingFlags | None = None,
) -> int:
    """Answer every record of a file, with no spec.

    Args:
        input: A path, URL or glob. Each record holds `instruction`, `messages` or `prompt`.
        output: A .jsonl, .json, .csv or .tsv file: the same records in order, each with its answer.
        encoding: The input's encoding, such as cp1252 or utf-16. Default: UTF-8.
        sheet: The sheet to read, of a workbook that has several.
        prompt: A Jinja template over the record's fields, in place of the record's own prompt.
        repeats: Sample this many answers to each record, and write them as a list.
        logprobs: Also add the answer's `token_ids` and `logprobs`.
        answer_field: The field that is added for the answer.
        error_field: The field that is added to a record that failed.
        adapter_field: The field that holds the NAME of a record's --adapter. Where it is empty, the base model answers.
    """
    set_up_logs(verbose)
    from prefect_evals.pipeline.batch import FieldNames, answer_records
    from prefect_evals.results.text.scores import adapter_notices, request_counts, timing_lines, tool_notices
    from prefect_evals.utils.paths import absolute, redact

    flags, settings = flags or ModelFlags(), settings or SettingFlags()
    if not flags.model:
        raise InputError("There is no model. Name one with --model.")
    adapters = flags.adapters()
    if len(adapters) > 1 and not adapter_field:
        raise InputError("There are several adapters. Say with --adapter-field which field picks a record's.")
    if adapter_field and not adapters:
        raise InputError("--adapter-field picks among adapters. Name each with --adapter NAME=PATH.")
    has_base = adapter_field or not adapters
    variants = {_BASE: {}, **adapters} if has_base else adapters
    generation = settings.generation() | {"repeats": repeats, "logprobs": logprobs}
    source = {"data": input, "encoding": encoding, "sheet": sheet}
    spec = spec_from_flags(
        {
            "name": "generate",
            "store": store,
            "seed": settings.seed,
            "candidates": {name: flags.candidate() | keys for name, keys in variants.items()},
            "benchmarks": {"input": flags.benchmark() | source | {"prompt": prompt, "generation": generation}},
        }
    )
    with without_spec_places():
        names = FieldNames(answer_field, error_field, adapter_field)
        summary = answer_records(spec, absolute(output), names, fresh=fresh)
    for line in (*adapter_notices(summary["adapters"]), *timing_lines(summary["timing"])):
        logger.info(line)
    counts = summary["requests"]
    logger.info("Wrote %s: %s.", redact(output), request_counts(counts, [summary["health"]]))
    for line in tool_notices(summary["health"]):
        logger.warning("Note: %s", line.replace("`version`", "--tools-version"))
    if unfinished := summary["health"]["unfinished_reasoning"]:
        logger.warning("Note: %d answers are empty, as their reasoning did not end. Raise --max-tokens.", unfinished)
    if counts["failed"]:
        logger.error("A record that is unusable or had an error has a null answer, and the cause in %r.", error_field)
    return INCOMPLETE if counts["failed"] else 0
