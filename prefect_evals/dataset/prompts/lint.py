"""Templates that render, but are probably not what their author meant."""

import contextlib
import difflib
from collections.abc import Iterator, Mapping

from prefect_evals.dataset.prompts.messages import PROMPT_FIELDS
from prefect_evals.errors import InputError, RowError
from prefect_evals.utils.json_text import Fields, from_cell
from prefect_evals.utils.templates import Template, field_hint, printing, reading, variable

_NEARLY_A_FIELD = 0.8


def template_warnings(templates: Mapping[str, str | None], fields: Fields) -> Iterator[str]:
    """Yield warnings about templates, by their keys. A misspelt target would score 0 on every row, so it raises."""
    if not templates.get("prompt") and fields.keys() & PROMPT_FIELDS:
        for name in (name for name in fields if name.lower() in {"input", "system"} - fields.keys()):
            yield f"the field {name!r} is not in the prompt. Letter case counts: name it {name.lower()!r}."
    for key, source in templates.items():
        if not source:
            continue
        template = Template(key, source)
        if key == "target" and "{" not in source:
            names = {name.lower(): name for name in fields}
            if near := difflib.get_close_matches(source.lower(), names, n=1, cutoff=_NEARLY_A_FIELD):
                field = names[near[0]]
                raise InputError(
                    f"`target` is the text {source!r}, not the field {field!r}. Write {reading(field)} "
                    f"for the field, or {{{{ {source!r} }}}} for the text."
                )
        if key not in ("system", "description") and template.is_constant:
            yield f"`{key}` reads no field, so it is the same for every record. A field is written {{{{ name }}}}."
        if key == "target" and "|" not in source:
            yield from _lists_taken_as_text(template, fields)
        for missing in template.fields_missing(fields):
            # A prompt is never rendered for a column, but its samples' ids come from it.
            reads_nothing = key == "prompt" and not template.fields_read(fields)
            if reads_nothing or missing.lower() in map(str.lower, fields):
                yield f"`{key}` reads {missing!r}, which the first record lacks. {field_hint(missing, fields)}"
        for name in fields:
            if f"{{{name}}}" in template.plain_text:
                yield f"`{key}` holds {{{name}}}, which stays as it is. For the field, write {reading(name)}."
        if "\\n" in template.plain_text and "\n" not in source:
            yield f'`{key}` holds a backslash and an n. For a newline in YAML, write "\\n" in double quotes.'


def _lists_taken_as_text(target: Template, fields: Fields) -> Iterator[str]:
    for name, value in target.fields_read(fields).items():
        with contextlib.suppress(RowError):
            if isinstance(value, str) and target.render(fields) == value and isinstance(from_cell(value), list):
                several = printing(f"{variable(name)} | fromjson")
                as_one = printing(f"{variable(name)} | string")
                yield (
                    f"`target` is the one text {value[:60]!r}, which spells a list. For several accepted answers, "
                    f"write {several}. For that text, write {as_one}."
                )
