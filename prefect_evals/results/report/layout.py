"""Where a table's columns stand, so that a narrow window shows the names and the verdict."""

from typing import Literal, NamedTuple

from prefect_evals.results.text.tables import Table

_NAMES = ("benchmark", "candidate", "metric", "group", "label", "date (UTC)", "version")
_WORDS = ("rule", "notes", "served by")
_VERDICTS = ("pass", "fail", "inconclusive", "-")
_MAIN_FIGURES = ("value", "difference", "recovery")
_NARROW = 72
"""The characters that fit beside an artifact's sidebar in Prefect's UI, in a window of 1280 pixels."""


class Column(NamedTuple):
    name: str
    kind: Literal["name", "verdict", "word", "number"]


def laid_out(table: Table) -> tuple[list[Column], Table]:
    """The columns and the rows, with the verdict right after the names."""
    names = next((index for index, name in enumerate(table[0]) if name not in _NAMES), len(table[0]))
    header, *rows = with_verdict_at(names, table)
    columns = [Column(name, "name") for name in header[:names]]
    columns += [Column(name, "word" if name in _WORDS else "number") for name in header[names:]]
    if _ends_in_verdicts(table):
        columns[names] = Column("verdict", "verdict")
    return columns, rows


def narrowed(table: Table) -> Table:
    """With the verdict first. If it is too wide, the names share a cell that can wrap, and so do lesser figures."""
    longest_words = (
        max(len(word) for cell in column for word in cell.split(" ")) for column in zip(*table, strict=True)
    )
    columns, rows = laid_out(table)
    if sum(length + 2 for length in longest_words) <= _NARROW or columns[0].kind != "name":
        return with_verdict_at(0, table)
    verdict = [index for index, column in enumerate(columns) if column.kind == "verdict"]
    names = [index for index, column in enumerate(columns) if column.kind == "name"]
    main = [index for index, column in enumerate(columns) if column.name in _MAIN_FIGURES]
    rest = [index for index in range(len(columns)) if index not in (*verdict, *names, *main)]

    def line(cells: list[str], others: str) -> list[str]:
        joined = ", ".join(cells[index] for index in names)
        return [*(cells[index] for index in verdict), joined, *(cells[index] for index in main), others]

    lines = [line([column.name for column in columns], "details")]
    for row in rows:
        lines.append(line(row, ", ".join(f"{columns[index].name} {row[index]}" for index in rest if row[index])))
    return lines


def with_verdict_at(place: int, table: Table) -> Table:
    if not _ends_in_verdicts(table):
        return table
    return [[*line[:place], line[-1], *line[place:-1]] for line in table]


def _ends_in_verdicts(table: Table) -> bool:
    """A column may also be a candidate's, under any name."""
    return table[0][-1] == "verdict" and all(line[-1] in _VERDICTS for line in table[1:])
