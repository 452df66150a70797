"""A version's results on one screen."""

from collections.abc import Mapping, Sequence

from prefect_evals.results.text.costs import cost_table
from prefect_evals.results.text.groups import label_table, listed_groups, unlisted_groups
from prefect_evals.results.text.labels import agreement_table, judge_confusions, label_confusions
from prefect_evals.results.text.scores import notices, rows_of
from prefect_evals.results.text.suite import suite_table
from prefect_evals.results.text.tables import Table, as_plain_text, width_of, without_idle_columns
from prefect_evals.results.text.verdicts import (
    benchmark_label,
    drift_table,
    gate_tables,
    number,
    score_label,
    verdict_line,
)
from prefect_evals.scoring.failures import failures_by_kind
from prefect_evals.scoring.results import MetricResult, RowCounts
from prefect_evals.store.costs import CandidateCost
from prefect_evals.store.documents import Summary, VersionResults, VersionSummary
from prefect_evals.store.gate_results import GateResult
from prefect_evals.utils.escapes import visible_line

_WIDTH = 120
_MOST_CHECKS = 12


def summary_as_text(summary: Summary, *, groups: bool = False) -> str:
    text = version_as_text(summary, summary["gate"], summary["speeds"], groups=groups, costs=summary.get("cost", []))
    return f"{text}\nReport: {summary['report']}" if summary["report"] else text


def version_as_text(
    version: VersionSummary,
    gate: GateResult | None,
    speeds: Mapping[str, float] | None = None,
    *,
    groups: bool = False,
    ranking: Table | None = None,
    costs: Sequence[CandidateCost] = (),
) -> str:
    checks, left_out = check_tables(gate, everything=groups) if gate else ([], 0)
    tables = [*result_tables(version, speeds or {}, groups=groups), ranking or [], cost_table(costs), *checks]
    lines = [f"{as_plain_text(table)}\n" for table in tables if len(table) > 1]
    if groups:
        lines += map(visible_line, unlisted_groups(version["groups"]))
    else:
        hidden = ["the scores by group"] if version["groups"] else []
        hidden += ["the scores by label"] if label_table(version["metrics"])[1:] else []
        hidden += [f"{left_out} more checks"] if left_out else []
        lines += [f"Add --groups for {' and '.join(hidden)}."] if hidden else []
    lines += notices(version)
    if gate:
        lines += [f"Baseline: {gate['baseline']}"] if gate["baseline"] else []
        lines += [verdict_line(gate), ""]
    return "\n".join([*lines, f"{version['name']}@{version['version']}", version["uri"]])


def result_tables(results: VersionResults, speeds: Mapping[str, float], *, groups: bool = False) -> list[Table]:
    """Those that have a line."""
    tables = [*_score_tables(results, groups), _health_table(results), drift_table(results.get("drift", []), speeds)]
    tables += [label_table(results["metrics"]), label_confusions(results["metrics"])] if groups else []
    tables += [agreement_table(results.get("judges", [])), judge_confusions(results.get("judges", []))]
    tables.append(suite_table(results.get("overall", [])))
    return [table for table in tables if table[1:]]


def check_tables(gate: GateResult, *, everything: bool = False) -> tuple[list[Table], int]:
    """And how many checks they leave out. A long table keeps the first of those that did not pass."""
    tables, left_out = [], 0
    for header, *lines in gate_tables(gate):
        is_of_checks = "metric" in header
        if is_of_checks and len(lines) > _MOST_CHECKS and not everything:
            kept = [line for verdict in ("fail", "inconclusive") for line in lines if line[-1] == verdict]
            left_out += len(lines) - len(kept[:_MOST_CHECKS])
            lines = kept[:_MOST_CHECKS]
        tables += [without_idle_columns([header, *lines], ["fixed", "broken"])] if lines else []
    return tables, left_out


def _score_tables(results: VersionResults, groups: bool) -> list[Table]:
    """A line for each benchmark's metric, with the candidates side by side, in as many tables as the width takes."""
    metrics = results["metrics"] + (listed_groups(results.get("groups", [])) if groups else [])
    lines: dict[tuple[str, str], dict[str, MetricResult | RowCounts]] = {}
    for benchmark in dict.fromkeys(counts["benchmark"] for counts in results["rows"]):
        own = [metric for metric in metrics if metric["benchmark"] == benchmark]
        for metric in own:
            lines.setdefault((benchmark_label(metric), score_label(metric)), {})[metric["candidate"]] = metric
        if not own:
            pairs = (counts for counts in results["rows"] if counts["benchmark"] == benchmark)
            lines[benchmark, "-"] = {counts["candidate"]: counts for counts in pairs}

    def side_by_side(candidates: Sequence[str]) -> Table:
        table = [["benchmark", "metric", "rows", *candidates]]
        for names, by_candidate in lines.items():
            if shown := [by_candidate[name] for name in candidates if name in by_candidate]:
                rows = _rows(max(shown, key=lambda result: result["expected"]))
                table.append([*names, rows, *(_cell(by_candidate.get(name), rows) for name in candidates)])
        return table

    batches: list[list[str]] = [[]]
    for candidate in dict.fromkeys(counts["candidate"] for counts in results["rows"]):
        if batches[-1] and width_of(side_by_side([*batches[-1], candidate])) > _WIDTH:
            batches.append([])
        batches[-1].append(candidate)
    if len(batches) > 1 and len(lines) == 1:
        # Many checkpoints on one metric read best as a list.
        ((names, by_candidate),) = lines.items()
        listed = [[*names, _rows(result), name, _cell(result, _rows(result))] for name, result in by_candidate.items()]
        return [[["benchmark", "metric", "rows", "candidate", "value"], *listed]]
    return [side_by_side(batch) for batch in batches]


def _rows(result: MetricResult | RowCounts) -> str:
    is_whole = "group" in result or result["expected"] == result["available"] * result["repeats"]
    return str(result["expected"]) if is_whole else rows_of(result)


def _cell(result: MetricResult | RowCounts | None, rows_of_line: str) -> str:
    if not result:
        return "-"
    value, stderr = result.get("value"), result.get("stderr")
    cell = number(value) if isinstance(value, int | float) else "-"
    cell += f" ± {number(stderr)}" if isinstance(stderr, int | float) else ""
    return cell if _rows(result) == rows_of_line else f"{cell} ({result['expected']} rows)"


def _health_table(results: VersionResults) -> Table:
    """Only the lines and the columns that count something."""
    lines = []
    for counts in results["rows"]:
        names = counts["benchmark"], counts["candidate"]
        own = (metric for metric in results["metrics"] if (metric["benchmark"], metric["candidate"]) == names)
        found = failures_by_kind(counts) | {
            "no answer": max((metric["no_answer"] for metric in own), default=0),
            "cut off": counts["cut_off"],
            "empty": counts["empty"],
            "cut prompt": counts["truncated"],
        }
        if any(found.values()):
            lines.append((names, found))
    columns = [name for name in lines[0][1] if any(found[name] for _, found in lines)] if lines else []
    cells = ([*names, *(str(found[name]) for name in columns)] for names, found in lines)
    return [["benchmark", "candidate", *columns], *cells]
