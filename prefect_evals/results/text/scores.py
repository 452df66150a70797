"""A version's scores for people: as plain text, as Markdown, and as the dataset card."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prefect_evals.engines.worker.adapter_check import PROVES_NOTHING
from prefect_evals.results.text.groups import label_table, listed_groups, unlisted_groups
from prefect_evals.results.text.tables import Table, as_markdown, as_plain_text, escape_markdown
from prefect_evals.results.text.verdicts import drift_table, gate_tables, verdict_line
from prefect_evals.tools.calls.transcript import FAULTS, UNANSWERED
from prefect_evals.utils.escapes import visible_line

_ENDINGS = {"length": "`max_tokens`", "eos": "an end token", "unknown": "an unknown cause"}


def score_table(summary: Mapping[str, Any]) -> Table:
    """A line for each metric, and for each candidate that has none."""
    health = ["failed", "no answer", "cut off", "empty", "cut prompt"]
    table = [["benchmark", "candidate", "metric", "value", "stderr", "rows", *health]]
    entries = (*summary["metrics"], *listed_groups(summary.get("groups", ())))
    for counts in summary["rows"]:
        names = [counts["benchmark"], counts["candidate"]]
        own = [entry for entry in entries if [entry["benchmark"], entry["candidate"]] == names]
        table += map(_score_line, own or [counts])
    return table


def _score_line(entry: Mapping[str, Any]) -> list[str]:
    benchmark, rows = entry["benchmark"], str(entry["expected"]) if "group" in entry else rows_of(entry)
    if "group" in entry:
        benchmark += f": {entry['group']}"
    metric = entry.get("metric", "-") + (" (model-labelled)" if entry.get("model_labelled") else "")
    numbers = ["-" if entry.get(key) is None else f"{entry[key]:.4f}" for key in ("value", "stderr")]
    health = [str(entry.get(key, "-")) for key in ("failed", "no_answer", "cut_off", "empty", "truncated")]
    return [benchmark, entry["candidate"], metric, *numbers, rows, *health]


def history_table(entries: Sequence[Mapping[str, Any]]) -> Table:
    table = [["version", "last run (UTC)", "runs", "rows", "failed", "state"]]
    for entry in entries:
        totals = {key: sum(counts[key] for counts in entry["rows"]) for key in ("expected", "failed")}
        totals |= {"available": sum(counts["available"] * counts["repeats"] for counts in entry["rows"]), "repeats": 1}
        state = ("complete" if entry["complete"] else "incomplete") + (", limited" if entry["limited"] else "")
        state += f", gate: {entry['verdict']}" if entry["verdict"] else ""
        state += "".join(f", @{alias}" for alias in entry["aliases"])
        when = entry["finished"][:19].replace("T", " ")
        table.append([entry["version"], when, str(entry["runs"]), rows_of(totals), str(totals["failed"]), state])
    return table


def rows_of(counts: Mapping[str, Any]) -> str:
    return f"{counts['expected']} of {counts['available'] * counts['repeats']}"


def notices(summary: Mapping[str, Any]) -> list[str]:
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
    lines += [line for entry in summary["metrics"] for line in _metric_notices(entry)] + probe_notices(summary)
    if disputed := summary.get("disputed"):
        lines.append(
            f"{disputed} requests have several answers in the store, from runs at once. Every run uses the oldest."
        )
    return [visible_line(line) for line in lines]


def tool_notices(counts: Mapping[str, Any]) -> Iterator[str]:
    for key, words, opening in (
        ("endings", UNANSWERED, "conversations with no final answer"),
        ("tool_faults", FAULTS, "errors in the use of tools"),
    ):
        if found := [f"{counts[key][name]} {word}" for name, word in words.items() if name in counts.get(key, ())]:
            yield f"{opening}: {', '.join(found)}."
    if {"tool", "timeout"} & set(counts.get("tool_faults", ())):
        yield "a tool's error is stored and reused. If its cause has passed, give the tools a new `version`."


def _metric_notices(entry: Mapping[str, Any]) -> Iterator[str]:
    who = f"{entry['benchmark']}, {entry['candidate']}, {entry['metric']}"
    unreadable = entry.get("unreadable", 0)
    if unreadable:
        yield f"{who}: {unreadable} of the judge's {entry['n']} verdicts could not be read, and are left out."
    if left_out := entry["n"] - entry["scored"] - entry["failed"] - unreadable:
        yield f"{who}: {left_out} rows got no score, and are left out."
    if flipped := entry.get("flipped"):
        yield f"{who}: {flipped} verdicts flip with the answers' order, and score 0.5 like the {entry['ties']} ties."
    if entry.get("needs_range"):
        yield f"{who}: no value is given, since a row with no answer gets 0, which may be good. Give it a `range`."
    elif entry["value"] is None and 0 < entry["failed"] < entry["n"]:
        yield f"{who}: no value is given, since a failed row cannot be counted in it."


def probe_notices(summary: Mapping[str, Any]) -> list[str]:
    unproven = [each for each in summary["adapters"] if each["probe"] and each["probe"]["acts"] is None]
    return [f"{each['candidate']}: {PROVES_NOTHING}." for each in unproven]


def timing_lines(summary: Mapping[str, Any]) -> list[str]:
    line = (
        "{}: load {seconds[load]:.1f} s, warm-up {seconds[warm_up]:.1f} s, {tokens_per_second} tokens/s, "
        "median time to first token {time_to_first_token[median]:.2f} s"
    )
    return [
        line.format(", ".join(lane["candidates"]) + " (second pass)" * ("second_pass" in lane), **lane)
        for lane in summary["timing"]
        if lane["output_tokens"]
    ]


def scores_as_text(summary: Mapping[str, Any]) -> str:
    gate, tables = summary.get("gate"), [score_table(summary)]
    tables += [drift_table(summary["drift"], summary.get("speeds", {}))] if summary["drift"] else []
    tables += [labels] if (labels := label_table(summary["metrics"]))[1:] else []
    tables += gate_tables(gate) if gate else []
    lines = [
        *(f"{as_plain_text(table)}\n" for table in tables),
        *map(visible_line, unlisted_groups(summary["groups"])),
        *notices(summary),
    ]
    if gate:
        lines += [f"Baseline: {gate['baseline']}"] * bool(gate["baseline"]) + [verdict_line(gate), ""]
    lines += [f"{summary['name']}@{summary['version']}", summary["uri"]]
    return "\n".join(lines + ([f"Report: {summary['report']}"] if summary.get("report") else []))


def dataset_card(manifest: Mapping[str, Any]) -> str:
    paragraphs = [
        "---\nconfigs:\n- config_name: default\n  data_files:\n  - split: train\n    path: rows/*.parquet\n---",
        f"# {escape_markdown(manifest['name'])}, version {manifest['version']}",
        "Evaluation results from prefect-evals, one row for each candidate and sample. `manifest.json` records "
        "the models, engines and settings. The `input` column keeps the licence of its source data.",
        as_markdown(score_table(manifest)),
        *map(escape_markdown, [*unlisted_groups(manifest["groups"]), *notices(manifest)]),
    ]
    return "\n\n".join(paragraphs) + "\n"
