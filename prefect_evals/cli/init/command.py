"""`init` and `schema`."""

import shlex
from typing import Annotated

from cyclopts import Parameter

from prefect_evals.cli.common import VerboseFlag, set_up_logs
from prefect_evals.cli.flags import Repeatable, without_spec_places
from prefect_evals.errors import InputError
from prefect_evals.utils.escapes import visible_line


def init(
    file: str | None = None,
    /,
    *,
    model: str,
    data: str | None = None,
    output: str = "spec.yaml",
    name: str | None = None,
    prompt_column: Repeatable = None,
    target_column: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    encoding: str | None = None,
    sheet: str | None = None,
    force: bool = False,
    verbose: VerboseFlag = False,
) -> None:
    """Write a working spec from a data file and a model.

    Args:
        file: The data: a path, URL or glob.
        model: A folder, Hub id or URL. It is not loaded.
        data: The data, in place of FILE.
        output: The .yaml file to write.
        name: The evaluation's name. Default: the data file's.
        prompt_column: A column for the prompt; repeatable. Default: chosen by the columns' names.
        target_column: The column of expected answers. Default: the one that clearly is, if any.
        encoding: The data's encoding, such as cp1252 or utf-16. Default: UTF-8.
        sheet: The sheet to read, of a workbook that has several.
        force: Replace the output if it exists.
    """
    set_up_logs(verbose)
    source = file or data
    if not source or (file and data):
        raise InputError("Name one data file, as in: prefect-evals init tickets.csv --model MODEL")
    from prefect_evals.cli.init.draft import InitFlags, write_spec

    with without_spec_places():
        flags = InitFlags(source, model, name, prompt_column or [], target_column, encoding, sheet)
        choices = write_spec(flags, output, force=force)
    path = shlex.quote(f"./{output}" if output.startswith("-") else output)
    print(f"Wrote {output}.", *(f"  {visible_line(line)}" for line in choices), sep="\n")
    print(f"Next, see a prompt and then run it:\n  prefect-evals check {path}\n  prefect-evals run {path}")


def schema() -> None:
    """Print the spec's JSON Schema, for editors."""
    from importlib.metadata import entry_points

    from prefect_evals.engines.registry import plugin_names
    from prefect_evals.scoring.custom import GROUP
    from prefect_evals.spec.json_schema import schema_text

    print(schema_text(sorted(entry_points(group=GROUP).names), plugin_names()), end="")
