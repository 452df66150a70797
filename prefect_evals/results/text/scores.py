"""A version's scores for people: as plain text, as Markdown, and as the dataset card."""

from collections.abc import Iterator, Mapping, Sequence

from prefect_evals.engines.worker.adapter_check import PROVES_NOTHING
from prefect_evals.results.text.groups import label_table, listed_groups, unlisted_groups
from prefect_evals.results.text.tables import Table, as_markdown, as_plain_text, escape_markdown
from prefect_evals.results.text.verdicts import drift_table, gate_tables, number, verdict_line
from prefect_evals.scoring.results import MetricResult, RowCounts
from prefect_evals.store.documents import AdapterReport, Manifest, Summary, VersionResults, VersionSummary
from prefect_evals.store.gate_results import GateResult
from prefect_evals.store.runs import ListedVersion
from prefect_evals.store.timing import LaneTiming
from prefect_evals.tools.calls.transcript import ERROR_KINDS, UNANSWERED
from prefect_evals.utils.escapes import visible_line

_ENDINGS = {"length": "`max_tokens`", "eos": "an end token", "unknown": "an unknown cause"}


def score_table(results: VersionResults) -> Table:
    """A line for each metric, and for each candidate that has none."""
    health = ["failed", "no answer", "cut off", "empty", "cut prompt"]
    table = [["benchmark", "candidate", "metric", "value", "stderr", "rows", *health]]
    metrics = results["metrics"] + listed_groups(results.get("groups", []))
    for counts in results["rows"]:
        names = [counts["benchmark"], counts["candidate"]]
        lines = [_score_line(metric) for metric in metrics if [metric["benchmark"], metric["candidate"]] == names]
        table += lines or [[*names, "-", "-", "-", rows_of(counts), *_health_cells(counts)]]
    return table


def _score_line(metric: MetricResult) -> list[str]:
    benchmark = f"{metric['benchmark']}: {metric['group']}" if "group" in metric else metric["benchmark"]
    name = f"{metric['metric']} (model-labelled)" if metric.get("model_labelled") else metric["metric"]
    rows = str(metric["expected"]) if "group" in metric else rows_of(metric)
    numbers = [number(metric["value"]), number(metric["stderr"])]
    return [benchmark, metric["candidate"], name, *numbers, rows, *_health_cells(metric)]


def _health_cells(counts: RowCounts | MetricResult) -> list[str]:
    return [str(counts.get(key, "-")) for key in ("failed", "no_answer", "cut_off", "empty", "truncated")]


def history_table(versions: Sequence[ListedVersion]) -> Table:
    table = [["version", "last run (UTC)", "runs", "rows", "failed", "state"]]
    for listed in versions:
        state = ["complete" if listed["complete"] else "incomplete"]
        state += ["limited"] if listed["limited"] else []
        state += [f"gate: {listed['verdict']}"] if listed["verdict"] else []
        state += [f"@{alias}" for alias in listed["aliases"]]
        when = listed["finished"][:19].replace("T", " ")
        counts = [str(listed["runs"]), rows_of(*listed["rows"]), str(sum(pair["failed"] for pair in listed["rows"]))]
        table.append([listed["version"], when, *counts, ", ".join(state)])
    return table


def rows_of(*pairs: RowCounts | MetricResult) -> str:
    """Those that were run, of all that the data would give."""
    return f"{sum(pair['expected'] for pair in pairs)} of {sum(pair['available'] * pair['repeats'] for pair in pairs)}"


def notices(summary: VersionResults) -> list[str]:
    """What a reader must know before trusting the numbers."""
    lines = [] if summary["complete"] else ["INCOMPLETE: more rows failed than `max_failed` allows."]
    for counts in summary["rows"]:
        who = f"{counts['benchmark']}, {counts['candidate']}"
        if counts["failed"] == counts["expected"]:
            lines.append(
                f"{who}: all {counts['failed']} failed, so it has no score. The first: {counts['first_error']}"
            )
        elif counts["failed"]:
            lines.append(f"{who}: {counts['failed']} failed, and count as wrong. The first: {counts['first_error']}")
        if counts["truncated"]:
            lines.append(f"{who}: {counts['truncated']} prompts were cut to fit the context.")
        if unknown := counts.get("end_unknown"):
            lines.append(f"{who}: the server did not say why {unknown} answers ended, so more may have been cut off.")
        if causes := counts.get("reasoning_ended_by"):
            by = ", ".join(f"{count} by {_ENDINGS.get(cause, cause)}" for cause, count in causes.items())
            advice = " Set `reasoning: {hold_stops: true}` on it." if "the stop" in by else ""
            lines.append(f"{who}: answers that ended in unfinished reasoning count as no answer: {by}.{advice}")
        lines += [f"{who}: {line}" for line in tool_notices(counts)]
    lines += [line for metric in summary["metrics"] for line in _metric_notices(metric)]
    lines += adapter_notices(summary["adapters"])
    if disputed := summary.get("disputed"):
        lines.append(
            f"{disputed} requests have several answers in the store, from runs at once. Every run uses the oldest."
        )
    return [visible_line(line) for line in lines]


def tool_notices(counts: RowCounts) -> Iterator[str]:
    endings, errors = counts.get("endings", {}), counts.get("tool_faults", {})
    if found := [f"{endings[kind]} {words}" for kind, words in UNANSWERED.items() if kind in endings]:
        yield f"conversations with no final answer: {', '.join(found)}."
    if found := [f"{errors[kind]} {words}" for kind, words in ERROR_KINDS.items() if kind in errors]:
        yield f"errors in the use of tools: {', '.join(found)}."
    if "tool" in errors or "timeout" in errors:
        yield "a tool's error is stored and reused. If its cause has passed, give the tools a new `version`."


def _metric_notices(metric: MetricResult) -> Iterator[str]:
    who = f"{metric['benchmark']}, {metric['candidate']}, {metric['metric']}"
    unreadable = metric.get("unreadable", 0)
    if unreadable:
        yield f"{who}: {unreadable} of the judge's {metric['n']} grades could not be read, and are left out."
    if left_out := metric["n"] - metric["scored"] - metric["failed"] - unreadable:
        yield f"{who}: {left_out} rows got no score, and are left out."
    if flipped := metric.get("flipped"):
        yield f"{who}: {flipped} grades flip with the answers' order, and score 0.5 like the {metric['ties']} ties."
    if metric.get("needs_range"):
        yield f"{who}: no value is given, since a row with no answer gets 0, which may be good. Give it a `range`."
    elif metric["value"] is None and 0 < metric["failed"] < metric["n"]:
        yield f"{who}: no value is given, since a failed row cannot be counted in it."


def adapter_notices(adapters: Sequence[AdapterReport]) -> list[str]:
    unproven = [adapter for adapter in adapters if adapter["probe"] and adapter["probe"]["acts"] is None]
    return [f"{adapter['candidate']}: {PROVES_NOTHING}." for adapter in unproven]


def timing_lines(lanes: Sequence[LaneTiming]) -> Iterator[str]:
    figures = (
        "load {seconds[load]:.1f} s, warm-up {seconds[warm_up]:.1f} s, {tokens_per_second} tokens/s, "
        "median time to first token {time_to_first_token[median]:.2f} s"
    )
    for lane in lanes:
        if lane["output_tokens"]:
            which_pass = " (second pass)" if "second_pass" in lane else ""
            yield f"{', '.join(lane['candidates'])}{which_pass}: {figures.format_map(lane)}"


def summary_as_text(summary: Summary) -> str:
    text = version_as_text(summary, summary["gate"], summary["speeds"])
    return f"{text}\nReport: {summary['report']}" if summary["report"] else text


def version_as_text(version: VersionSummary, gate: GateResult | None, speeds: Mapping[str, float]) -> str:
    tables = [score_table(version), drift_table(version["drift"], speeds), label_table(version["metrics"])]
    tables += gate_tables(gate) if gate else []
    lines = [f"{as_plain_text(table)}\n" for table in tables if len(table) > 1]
    lines += [*map(visible_line, unlisted_groups(version["groups"])), *notices(version)]
    if gate:
        lines += [f"Baseline: {gate['baseline']}"] if gate["baseline"] else []
        lines += [verdict_line(gate), ""]
    return "\n".join([*lines, f"{version['name']}@{version['version']}", version["uri"]])


def dataset_card(manifest: Manifest) -> str:
    paragraphs = [
        "---\nconfigs:\n- config_name: default\n  data_files:\n  - split: train\n    path: rows/*.parquet\n---",
        f"# {escape_markdown(manifest['name'])}, version {manifest['version']}",
        "Evaluation results from prefect-evals, one row for each candidate and sample. `manifest.json` records "
        "the models, engines and settings. The `input` column keeps the licence of its source data.",
        as_markdown(score_table(manifest)),
        *map(escape_markdown, [*unlisted_groups(manifest["groups"]), *notices(manifest)]),
    ]
    return "\n\n".join(paragraphs) + "\n"
