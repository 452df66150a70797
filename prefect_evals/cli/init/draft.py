"""`init`: write a first spec, with the reason for each choice beside its key."""

import itertools
import math
import os
import posixpath
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from prefect_evals.cli.init.columns import Columns, as_list, is_blank
from prefect_evals.cli.init.comments import Commented, as_read, as_yaml
from prefect_evals.cli.init.scorers import Scoring, Unclear, of_choices, of_text, require_clear
from prefect_evals.dataset.headers import Named
from prefect_evals.dataset.prompts.messages import Conversation
from prefect_evals.dataset.prompts.targets import Expectations
from prefect_evals.dataset.sources import read_records
from prefect_evals.errors import InputError, RowError
from prefect_evals.media.sources import sources_in
from prefect_evals.spec import Spec, validate
from prefect_evals.spec.json_schema import SCHEMA_FILE
from prefect_evals.utils.json_text import RawConfig, as_text
from prefect_evals.utils.paths import absolute, is_http, is_url, redact, require_writable, whole_file, without_query
from prefect_evals.utils.templates import literal, reading

MOST_RECORDS = 2000
_HOW_TO_SCORE = "To score it, run init with --target-column NAME --force, or add `target` and `scorers` here."


class InitFlags(NamedTuple):
    data: str
    model: str
    name: str | None
    prompt_columns: list[str]
    target_column: str | None
    encoding: str | None
    sheet: str | None


def write_spec(flags: InitFlags, output: str, *, force: bool) -> list[str]:
    """Return what was chosen, in words."""
    path = _free_path(output, force=force)
    stem = _word(posixpath.basename(without_query(flags.data).rstrip("/")).partition(".")[0], "data")
    label = _word(posixpath.basename(without_query(flags.model).rstrip("/")), "model")
    how = {key: value for key, value in {"encoding": flags.encoding, "sheet": flags.sheet}.items() if value}
    candidate = {"model": flags.model}
    benchmark = {"data": flags.data} | how
    content = {"name": flags.name or stem, "candidates": {label: candidate}, "benchmarks": {stem: benchmark}}
    given = validate(content, place=lambda keys: f"--{keys[-1] if keys else 'name'}")
    candidate |= _model(str(given.candidates[label].model), path)
    data = absolute(flags.data)
    named = Named(frozenset(filter(None, [*flags.prompt_columns, flags.target_column])))
    read = itertools.islice(read_records(data, flags.encoding, flags.sheet, named), MOST_RECORDS + 1)
    records = [record.fields for record in read]
    columns = Columns(records[:MOST_RECORDS])
    images = [name for name in columns.images() if name not in (*flags.prompt_columns, flags.target_column)]
    keys = (
        _id(columns, is_whole=len(records) <= MOST_RECORDS) | _images(columns, images) | _task(columns, flags, images)
    )
    benchmark |= {"data": _seen_from(path, data), **keys}
    tolerance = _tolerance(validate(as_read(content), path), columns)
    text = as_yaml({"name": content["name"]} | tolerance | content)
    with whole_file(path) as scratch:
        scratch.write_text(f"# yaml-language-server: $schema={SCHEMA_FILE.as_uri()}\n{text}", encoding="utf-8")
    said = [value.comment for value in (keys | tolerance).values() if isinstance(value, Commented)]
    if len(records) > MOST_RECORDS:
        said.append(f"These choices rest on the first {MOST_RECORDS:,} records. `check` reads them all.")
    if any(is_url(location) and redact(location) != location for location in (data, flags.model)):
        said.append("The spec holds a URL with its login or query. If that is a secret, do not share the file.")
    return said


def _free_path(output: str, *, force: bool) -> str:
    if is_url(output) or not output.lower().endswith((".yaml", ".yml")) or os.path.isdir(absolute(output)):
        raise InputError(f"--output {redact(output)} is no local YAML file. Name one such as spec.yaml.")
    path = absolute(output)
    if os.path.lexists(path) and not force:
        raise InputError(f"{output} exists. Name another with --output, or add --force to replace it.")
    require_writable(os.path.dirname(path), "spec")
    return path


def _word(text: str, otherwise: str) -> str:
    return "-".join(re.findall(r"[\w.-]+", text))[:100] or otherwise


def _seen_from(spec: str, location: str) -> str:
    folder = os.path.dirname(spec)
    if is_url(location) or os.path.commonpath([folder, location]) == os.sep:
        return location
    relative = os.path.relpath(location, folder)
    return f"./{relative}" if relative.startswith("~") else relative


def _model(model: str, spec: str) -> dict[str, str]:
    if os.path.isabs(model):
        if not os.path.isdir(model):
            raise InputError(f"--model: there is no folder at {model}. Check the path.")
        # The dot keeps it from ever being read as a Hub id.
        seen = _seen_from(spec, model)
        return {"model": seen if seen.startswith(("/", "./", "../")) else f"./{seen}"}
    # Beside a folder of its owner's name, only a revision shows a Hub id.
    is_shadowed = not is_url(model) and "/" in model and Path(spec).with_name(model.partition("/")[0]).is_dir()
    return {"model": model} | ({"revision": "main"} if is_shadowed else {})


def _id(columns: Columns, *, is_whole: bool) -> RawConfig:
    name = columns.unique_id()
    if not name:
        return {}
    if is_whole:
        return {"id": Commented(name, f"The id is {name!r}, which is unique.")}
    return {"id": Commented(None, f"If {name!r} is unique in all the data, name it as the `id`.")}


def _images(columns: Columns, names: list[str]) -> RawConfig:
    if not names:
        return {}
    comment = f"The images are in {' and '.join(map(repr, names))}, and come before the prompt."
    keys = {"images": Commented(names if names[1:] else names[0], comment)}
    urls = (source for name in names for source in sources_in(columns.values(name)) if is_http(source))
    if hosts := sorted({str(urlsplit(url).hostname) for url in urls}):
        # Records are data, so only the user may allow what they name.
        keys["image_hosts"] = Commented(
            None, f"To let their URLs be fetched, add image_hosts: [{', '.join(hosts[:10])}]"
        )
    return keys


def _task(columns: Columns, flags: InitFlags, images: list[str]) -> RawConfig:
    """The keys that say what is asked, and how it is scored."""
    asked = flags.prompt_columns
    named = flags.target_column
    if not asked:
        columns.refuse_a_title()
    for name in asked:
        columns.require("--prompt-column", name)
    if named is not None:
        columns.require("--target-column", named)
        if named in asked:
            raise InputError(f"The prompt would give the target {named!r} away. Name another column for one of them.")
    targets = columns.targets([*asked, *images]) if named is None else [named]
    options = columns.choices([*asked, *targets, *images])
    own = None if asked else columns.own_prompt(targets)
    asked = asked or ([own] if own else columns.prompt([*targets, *options, *images]))
    choices = _choices(columns, options)
    try:
        scoring = _scoring(columns, targets, asked, options, choices, is_named=named is not None)
        keys = dict(scoring.keys)
        first = next(iter(keys))
        scorers = " and ".join(scorer if isinstance(scorer, str) else scorer["name"] for scorer in keys["scorers"])
        keys[first] = Commented(keys[first], f"The target is {targets[0]!r}: {scoring.reason}. Scored by {scorers}.")
    except Unclear as reason:
        scoring = Scoring("", {} if choices else {"generation": {"max_tokens": 512}})
        keys = scoring.keys | {"scorers": Commented(None, f"Nothing is scored: {reason}. {_HOW_TO_SCORE}")}
    template = "\n\n".join(reading(name) for name in asked)
    if choices:
        template += "\nAnswer:"
        listed = [reading(name) for name in options]
        comment = f"The choices are in {', '.join(map(repr, options))}. The likeliest is the model's answer."
        keys = {"choices": Commented(listed if len(listed) > 1 else listed[0], comment)} | keys
        keys = keys if own or images else {"chat": False} | keys
    elif request := scoring.request:
        template += "\n\n" + (literal(request) if "{" in request else request)
    if own:
        return {"prompt": Commented(None, f"The prompt is each record's own {own!r}.")} | keys
    return {"prompt": Commented(template, f"The prompt is made of {' and '.join(map(repr, asked))}.")} | keys


def _choices(columns: Columns, options: list[str]) -> list[list[str]]:
    """Each record's, if most have some."""
    found = [
        as_list(fields.get(options[0]) if len(options) == 1 else [fields.get(name) for name in options]) or []
        for fields in columns.records
    ]
    found = [listed if len(listed) > 1 and not any(map(is_blank, listed)) else [] for listed in found]
    return found if 2 * sum(map(bool, found)) > len(found) else []


def _scoring(
    columns: Columns,
    targets: list[str],
    asked: list[str],
    options: list[str],
    choices: list[list[str]],
    *,
    is_named: bool,
) -> Scoring:
    if len(targets) != 1:
        several = f"the target may be {' or '.join(map(repr, targets))}"
        raise Unclear(several if targets else "no column is named like an answer, a label or a target")
    try:
        if not is_named:
            require_clear(columns, targets[0])
            if options and not choices:
                raise Unclear(f"may refer to {options[0]!r}, which holds no plain choices")
        if choices:
            return of_choices(columns, targets[0], choices, is_named=is_named)
        prompts = [" ".join(as_text(fields.get(name)) for name in asked) for fields in columns.records]
        return of_text(columns, targets[0], prompts, is_named=is_named)
    except Unclear as reason:
        if is_named:
            raise InputError(
                f"--target-column: {targets[0]!r} {reason}. Leave the flag out, and write the spec's `target` yourself."
            ) from None
        raise Unclear(f"{targets[0]!r} {reason}") from None


def _tolerance(spec: Spec, columns: Columns) -> RawConfig:
    """Try the spec on the records, and let it be complete without the few that cannot work."""
    (benchmark,) = spec.benchmarks.values()
    (candidate,) = spec.candidates.values()
    conversation = Conversation(benchmark, candidate)
    expectations = Expectations(benchmark)
    errors = []
    for number, fields in enumerate(columns.records, 1):
        try:
            expectations.of(fields)
            if not any(turn["content"].strip() for turn in conversation.turns(fields)):
                raise RowError("the prompt is blank")
        except RowError as error:
            errors.append(f"record {number}: {str(error).rstrip('.')}")
    if not errors:
        return {}
    count = f"{len(errors)} of {len(columns.records)} records are unusable, such as {errors[0]}"
    if 2 * len(errors) > len(columns.records):
        raise InputError(f"{count}. Fix the data, or name other columns with --prompt-column and --target-column.")
    share = math.ceil(100 * len(errors) / len(columns.records)) / 100
    return {"max_failed": Commented(share, f"{count}. They score 0: fix them, and remove `max_failed`.")}
