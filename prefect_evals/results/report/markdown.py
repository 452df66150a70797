"""A report for a pull request, or for Prefect's UI. Verdicts stand on the left, since wide tables run off the page."""

from prefect_evals.results.report.banner import standings
from prefect_evals.results.report.content import Content
from prefect_evals.results.report.layout import narrowed, with_verdict_at
from prefect_evals.results.report.sections import Section, sections_of, without_a_gate
from prefect_evals.results.text.tables import as_markdown, escape_markdown
from prefect_evals.results.text.verdicts import candidate_table, gate_tables, verdict_line
from prefect_evals.store.gate_results import GateResult

# A comment on GitHub takes 65,536 characters.
_MOST_LINES = 60


def gate_as_markdown(gate: GateResult) -> str:
    baseline = [escape_markdown(f"Baseline: {gate['baseline']}")] if gate["baseline"] else []
    checks = [table for table in gate_tables(gate) if table != candidate_table(gate)]
    return "\n\n".join([*_verdict(gate), *baseline, *(as_markdown(narrowed(table)) for table in checks)])


def report_as_markdown(content: Content, *, is_narrow: bool = False) -> str:
    manifest, gate = content.manifest, content.gate
    parts = [
        f"## {escape_markdown(manifest['name'])}, version {manifest['version']}",
        *(_verdict(gate) if gate else [without_a_gate(content)]),
        "\n".join(f"- Note: {escape_markdown(line)}" for line in content.notices[:_MOST_LINES]),
        _rest(len(content.notices)),
    ]
    for section in sections_of(content):
        if section.table[1:] and section.id != "history":
            parts += _section(section, is_narrow=is_narrow)
    return "\n\n".join(filter(None, parts))


def _verdict(gate: GateResult) -> list[str]:
    """A lone candidate's verdict is the gate's, so it gets no line."""
    headline, _, reason = verdict_line(gate).partition(". ")
    lines = [[found.name, found.verdict, f"It {found.outcome}. {found.tally}"] for found in standings(gate)]
    candidates = [as_markdown([["candidate", "verdict", "meaning"], *lines])] if lines[1:] else []
    return [f"**{headline}.** {escape_markdown(reason)}", *candidates]


def _section(section: Section, *, is_narrow: bool) -> list[str]:
    table = section.table[: _MOST_LINES + 1]
    shown = narrowed(table) if is_narrow else with_verdict_at(0, table)
    return [f"### {escape_markdown(section.title)}", as_markdown(shown), _rest(len(section.table) - 1)]


def _rest(count: int) -> str:
    return f"The HTML report has {count - _MOST_LINES} more." if count > _MOST_LINES else ""
