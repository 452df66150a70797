"""A report for a pull request."""

from prefect_evals.results.report import sections
from prefect_evals.results.report.content import Content
from prefect_evals.results.text.groups import label_table
from prefect_evals.results.text.tables import Table, as_markdown, escape_markdown
from prefect_evals.results.text.verdicts import difference_table, drift_table, floor_table, gate_tables, verdict_line
from prefect_evals.store.gate_results import GateResult

# A comment on GitHub takes 65,536 characters.
_MOST_LINES = 60


def gate_as_markdown(gate: GateResult) -> str:
    baseline = [escape_markdown(f"Baseline: {gate['baseline']}")] if gate["baseline"] else []
    return "\n\n".join([_verdict(gate), *baseline, *map(as_markdown, gate_tables(gate))])


def report_as_markdown(content: Content) -> str:
    manifest, gate = content.manifest, content.gate
    parts = [
        f"## {escape_markdown(manifest['name'])}, version {manifest['version']}",
        _verdict(gate) if gate else sections.without_a_gate(content),
        "\n".join(f"- Note: {escape_markdown(line)}" for line in content.notices[:_MOST_LINES]),
        _rest(len(content.notices)),
        *_section(f"Against {escape_markdown(content.baseline_label)}", difference_table(content.differences)),
        *_section("Floors", floor_table(gate["floors"] if gate else [])),
        *_section("Scores", sections.scores(content)),
        *_section("Drift", drift_table(manifest.get("drift", []), content.speeds)),
        *_section("Health", sections.health(content)),
        *_section("Labels", label_table(manifest["metrics"])),
        *_section("Groups", sections.groups(content)),
    ]
    return "\n\n".join(filter(None, parts))


def _verdict(gate: GateResult) -> str:
    headline, _, reason = verdict_line(gate).partition(". ")
    return f"**{headline}.** {escape_markdown(reason)}"


def _section(title: str, table: Table) -> list[str]:
    return [f"### {title}", as_markdown(table[: _MOST_LINES + 1]), _rest(len(table) - 1)] if table[1:] else []


def _rest(count: int) -> str:
    return f"The HTML report has {count - _MOST_LINES} more." if count > _MOST_LINES else ""
