"""A table as plain text or as Markdown."""

import re
from collections.abc import Sequence

from rich.cells import cell_len

from prefect_evals.utils.escapes import visible_line

Table = list[list[str]]
"""The header, then the rows."""


def as_plain_text(table: Sequence[Sequence[str]]) -> str:
    """Never narrowed to the terminal, which would cut names and numbers."""
    table = [[visible_line(cell) for cell in row] for row in table]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    padded = ([cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)] for row in table)
    return "\n".join("  ".join(row).rstrip() for row in padded)


def width_of(table: Table) -> int:
    return max(map(cell_len, as_plain_text(table).splitlines()))


def without_idle_columns(table: Table, optional: Sequence[str]) -> Table:
    """Of the optional columns, drop those that hold only zeros and dashes."""
    columns = zip(*table, strict=True)
    kept = [column for column in columns if column[0] not in optional or set(column[1:]) - {"0", "-"}]
    return [list(line) for line in zip(*kept, strict=True)]


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_{}\[\]<>()#!|&~$:@]", r"\\\g<0>", visible_line(re.sub(r"[ \t\r\n]+", " ", text).strip()))


def as_markdown(table: Table) -> str:
    header, *rows = ([escape_markdown(cell) for cell in row] for row in table)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
