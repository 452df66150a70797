"""A run as a comment on a pull request: the verdict, the scores, and a few of the samples that broke."""

import itertools
import re
import shlex

from prefect_evals.errors import InputError
from prefect_evals.results.rows.query import RowQuery, find_rows
from prefect_evals.results.rows.text import row_as_text
from prefect_evals.results.text.scores import notices
from prefect_evals.results.text.tables import as_markdown, escape_markdown
from prefect_evals.results.text.terminal import check_tables, result_tables
from prefect_evals.results.text.verdicts import is_overall, verdict_line
from prefect_evals.store.documents import Summary
from prefect_evals.store.gate_results import GateResult, checks_in
from prefect_evals.store.store import Store
from prefect_evals.utils.escapes import visible_line

_MOST_SAMPLES = 5
_MOST_CHARACTERS = 60_000
"""A comment on GitHub takes 65,536."""


def summary_as_markdown(store: Store, summary: Summary) -> str:
    gate = summary["gate"]
    checks, left_out = check_tables(gate) if gate else ([], 0)
    parts = [
        f"## {escape_markdown(summary['name'])}, version {summary['version']}",
        _verdict(summary),
        "\n".join(f"- Note: {escape_markdown(line)}" for line in notices(summary)),
        f"Baseline: {escape_markdown(gate['baseline'])}" if gate and gate["baseline"] else "",
        *map(as_markdown, checks),
        f"The report has {left_out} more checks." if left_out else "",
        *(_broken_samples(store, summary, gate) if gate else []),
        "### Scores",
        *map(as_markdown, result_tables(summary, summary["speeds"])),
    ]
    parts = list(filter(None, parts))
    lengths = itertools.accumulate(len(part) + 2 for part in parts)
    kept = [part for part, length in zip(parts, lengths, strict=True) if length <= _MOST_CHARACTERS]
    return "\n\n".join(kept if len(kept) == len(parts) else [*kept, "The rest is too long, and is in the report."])


def _verdict(summary: Summary) -> str:
    incomplete = "" if summary["complete"] else "**The run is INCOMPLETE.** "
    if not summary["gate"]:
        return f"{incomplete}This run had no gate, so nothing here says whether a candidate may ship."
    headline, _, reason = verdict_line(summary["gate"]).partition(". ")
    return f"{incomplete}**{headline}.** {escape_markdown(reason)}"


def _broken_samples(store: Store, summary: Summary, gate: GateResult) -> list[str]:
    """Of the check that matters most: one that did not pass, and then the one that broke most."""
    breaking = [check for check in checks_in(gate) if check.get("broken")]
    if not (breaking and gate["baseline"]):
        return []
    worst = max(breaking, key=lambda check: (check["verdict"] != "pass", check.get("broken")))
    reference = f"{summary['name']}@{summary['version']}:{worst['candidate']}"
    benchmark = None if is_overall(worst) else worst["benchmark"]
    try:
        found = find_rows(store, reference, RowQuery(broken=True, benchmark=benchmark, baseline=gate["baseline"]))
        rows = [row_as_text(row) for row in found.read(_MOST_SAMPLES)]
    except InputError as error:  # The gate may have scored its baseline again, and that is not stored.
        return [f"The broken samples cannot be shown: {escape_markdown(str(error))}"]
    if not rows:
        return []
    flags = ["--broken", "--baseline", gate["baseline"], *(["--benchmark", benchmark] if benchmark else []), "--all"]
    command = visible_line(shlex.join(["prefect-evals", "rows", reference, *flags]))
    return [
        "### Broken samples",
        f"{len(rows)} of the {len(found):,} rows on which {escape_markdown(worst['candidate'])} does worse:",
        _fenced("\n\n".join([*rows, f"$ {command}"])),
        "\n".join(f"- Note: {escape_markdown(visible_line(notice))}" for notice in found.notices),
    ]


def _fenced(text: str) -> str:
    """Inside a fence, nothing is a link, a mention or markup. It is longer than any run of backticks in the text."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}"
