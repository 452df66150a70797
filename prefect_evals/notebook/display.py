"""Results that are plain dicts, lists and texts, and that a notebook shows as tables."""

import html
from collections.abc import Iterable
from typing import Any, cast

from prefect_evals.results.compare.comparison import Comparison
from prefect_evals.results.history import ListedVersion
from prefect_evals.results.text.history import versions_table
from prefect_evals.results.text.scores import notices
from prefect_evals.results.text.tables import Table
from prefect_evals.results.text.terminal import check_tables, result_tables
from prefect_evals.results.text.verdicts import difference_table, verdict_line
from prefect_evals.store.documents import Summary
from prefect_evals.utils.escapes import visible_line
from prefect_evals.utils.json_text import storable

# With these classes, Jupyter does not take the text between two dollar signs for mathematics.
_NO_MATHEMATICS = 'class="tex2jax_ignore mathjax_ignore"'


class DisplayedSummary(dict[str, Any]):
    def _repr_html_(self) -> str:
        summary = cast(Summary, self)
        gate = summary["gate"]
        checks, _ = check_tables(gate, everything=True) if gate else ([], 0)
        lines = [f"{summary['name']}@{summary['version']}", *([verdict_line(gate)] if gate else []), *notices(summary)]
        return _as_html(lines, [*result_tables(summary, summary["speeds"]), *checks])


class DisplayedComparison(dict[str, Any]):
    def _repr_html_(self) -> str:
        found = cast(Comparison, self)
        overall = [found["overall"]] if "overall" in found else []
        lines = [f"{found['candidate']} against {found['baseline']}", *found["notices"]]
        return _as_html(lines, [difference_table([*found["comparisons"], *overall])])


class DisplayedVersions(list[ListedVersion]):
    def _repr_html_(self) -> str:
        return _as_html([], [versions_table(self)])


class DisplayedPage(str):
    def _repr_html_(self) -> str:
        """In a frame, so that its styles and script stay out of the notebook."""
        style = "width: 100%; height: 800px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self)}"></iframe>'


class DisplayedMarkdown(str):
    def _repr_markdown_(self) -> str:
        return str(self)


def displayed(summary: Summary) -> Summary:
    return cast(Summary, DisplayedSummary(summary))


def _as_html(lines: Iterable[str], tables: Iterable[Table]) -> str:
    parts = [_tag("p", line) for line in lines]
    for header, *rows in tables:
        head = "".join(_tag("th", cell) for cell in header)
        body = "".join(f"<tr>{''.join(_tag('td', cell) for cell in row)}</tr>" for row in rows)
        parts.append(f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>")
    return f"<div {_NO_MATHEMATICS}>{''.join(parts)}</div>"


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(visible_line(storable(text)))}</{name}>"
