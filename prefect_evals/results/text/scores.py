"""A version's scores for people: the whole table, the notes on it, and the dataset card."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence

from prefect_evals.engines.worker.adapter_check import PROVES_NOTHING
from prefect_evals.results.text.groups import listed_groups, unlisted_groups
from prefect_evals.results.text.labels import agreement_notices
from prefect_evals.results.text.left_out import left_out_notices
from prefect_evals.results.text.notes import Note, counted, listed, said_once
from prefect_evals.results.text.stopping import stopping_notices
from prefect_evals.results.text.suite import suite_notices, suite_table
from prefect_evals.results.text.tables import Table, as_markdown, escape_markdown
from prefect_evals.results.text.verdicts import benchmark_label, number, score_label
from prefect_evals.scoring.failures import failures_by_kind
from prefect_evals.scoring.results import MetricResult, RowCounts
from prefect_evals.store.documents import AdapterReport, Manifest, RequestTotals, VersionResults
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
    rows = str(metric["expected"]) if "group" in metric else rows_of(metric)
    numbers = [number(metric["value"]), number(metric["stderr"])]
    return [benchmark_label(metric), metric["candidate"], score_label(metric), *numbers, rows, *_health_cells(metric)]


def _health_cells(counts: RowCounts | MetricResult) -> list[str]:
    return [str(counts.get(key, "-")) for key in ("failed", "no_answer", "cut_off", "empty", "truncated")]


def rows_of(*pairs: RowCounts | MetricResult) -> str:
    """Those that were run, of all that the data would give."""
    return f"{sum(pair['expected'] for pair in pairs)} of {sum(pair['available'] * pair['repeats'] for pair in pairs)}"


def notices(summary: VersionResults) -> list[str]:
    """What a reader must know before trusting the numbers."""
    lines = [] if summary["complete"] else ["INCOMPLETE: the unusable rows and errors exceed `max_failed`."]
    lines += stopping_notices(summary)
    lines += left_out_notices(summary.get("left_out", []))
    notes = [note for counts in summary["rows"] for note in _row_notes(counts)]
    notes += [note for metric in summary["metrics"] for note in _metric_notes(metric)]
    lines += said_once(notes)
    lines += agreement_notices(summary)
    lines += suite_notices(summary.get("overall", []))
    lacking_kl = (drift for drift in summary.get("drift", []) if "kl_reason" in drift)
    lines += dict.fromkeys(f"{drift['candidate']} has no KL, since {drift['kl_reason']}." for drift in lacking_kl)
    lines += adapter_notices(summary["adapters"])
    if disputed := summary.get("disputed"):
        lines.append(
            f"{disputed} requests have several answers in the store, from runs at once. Every run uses the oldest."
        )
    return [visible_line(line) for line in lines]


def _row_notes(counts: RowCounts) -> Iterator[Note]:
    note = functools.partial(Note, counts["benchmark"], counts["candidate"], None)
    if counts["failed"]:
        kinds, figures = counted(failures_by_kind(counts))
        outcome = "so it has no score" if counts["failed"] == counts["expected"] else "which the scores count as wrong"
        yield note(f"{kinds}, {outcome}.", figures, f"The first: {counts['first_error']}")
    if counts["truncated"]:
        yield note("{} prompts were cut to fit the context.", (counts["truncated"],))
    if unknown := counts.get("end_unknown"):
        yield note("the server did not say why {} answers ended, so more may have been cut off.", (unknown,))
    if len(models := counts.get("served_models", {})) > 1:
        shares, figures = counted({f"by {model!r}": count for model, count in models.items()})
        yield note(f"the model that answered changed within these rows: {shares}.", figures)
    if causes := counts.get("reasoning_ended_by"):
        by, figures = counted({f"by {_ENDINGS.get(cause, cause)}": count for cause, count in causes.items()})
        advice = "Set `reasoning: {hold_stops: true}` on it." if "the stop" in by else ""
        yield note(f"answers that ended in unfinished reasoning count as no answer: {by}.", figures, advice)
    yield from (note(wording, figures) for wording, figures in _tool_wordings(counts))


def tool_notices(counts: RowCounts) -> Iterator[str]:
    return (wording.format(*figures) for wording, figures in _tool_wordings(counts))


def _tool_wordings(counts: RowCounts) -> Iterator[tuple[str, tuple[int, ...]]]:
    endings, errors = counts.get("endings", {}), counts.get("tool_faults", {})
    found, figures = counted({words: endings.get(kind, 0) for kind, words in UNANSWERED.items()})
    if found:
        yield f"conversations with no final answer: {found}.", figures
    found, figures = counted({words: errors.get(kind, 0) for kind, words in ERROR_KINDS.items()})
    if found:
        yield f"errors in the use of tools: {found}.", figures
    if "tool" in errors or "timeout" in errors:
        yield "a tool's error is stored and reused. If its cause has passed, give the tools a new `version`.", ()


def _metric_notes(metric: MetricResult) -> Iterator[Note]:
    note = functools.partial(Note, metric["benchmark"], metric["candidate"], metric["metric"])
    unreadable = metric.get("unreadable", 0)
    if unreadable:
        yield note("{} of the judge's {} grades could not be read, and are left out.", (unreadable, metric["n"]))
    if left_out := metric["n"] - metric["scored"] - metric["failed"] - unreadable:
        yield note("{} rows got no score, and are left out.", (left_out,))
    if flipped := metric.get("flipped"):
        yield note("{} grades flip with the answers' order, and score 0.5 like the {} ties.", (flipped, metric["ties"]))
    if metric.get("needs_range"):
        yield note("no value is given, since a row with no answer gets 0, which may be good. Give it a `range`.")
    elif metric["value"] is None and 0 < metric["failed"] < metric["n"]:
        yield note("no value is given, since a row that is unusable or had an error cannot be counted in it.")


def request_counts(requests: RequestTotals, rows: Sequence[RowCounts]) -> str:
    failures = Counter[str]()
    for counts in rows:
        failures.update(failures_by_kind(counts))
    kinds = [f"{count} {kind}" for kind, count in failures.items() if count]
    return ", ".join([f"{requests['generated']} generated", f"{requests['reused']} reused", *kinds])


def adapter_notices(adapters: Sequence[AdapterReport]) -> list[str]:
    unproven = [adapter["candidate"] for adapter in adapters if adapter["probe"] and adapter["probe"]["acts"] is None]
    return [f"{listed(unproven)}: {PROVES_NOTHING}."] if unproven else []


def timing_lines(lanes: Sequence[LaneTiming]) -> Iterator[str]:
    figures = (
        "load {seconds[load]:.1f} s, warm-up {seconds[warm_up]:.1f} s, {tokens_per_second} tokens/s, "
        "median time to first token {time_to_first_token[median]:.2f} s"
    )
    for lane in lanes:
        if lane["output_tokens"]:
            which_pass = " (second pass)" if "second_pass" in lane else ""
            yield f"{', '.join(lane['candidates'])}{which_pass}: {figures.format_map(lane)}"


def dataset_card(manifest: Manifest) -> str:
    paragraphs = [
        "---\nconfigs:\n- config_name: default\n  data_files:\n  - split: train\n    path: rows/*.parquet\n---",
        f"# {escape_markdown(manifest['name'])}, version {manifest['version']}",
        "Evaluation results from prefect-evals, one row for each candidate and sample. `manifest.json` records "
        "the models, engines and settings. The `input` column keeps the licence of its source data.",
        as_markdown(score_table(manifest)),
        *([as_markdown(suite_table(manifest["overall"]))] if "overall" in manifest else []),
        *map(escape_markdown, [*unlisted_groups(manifest["groups"]), *notices(manifest)]),
    ]
    return "\n\n".join(paragraphs) + "\n"
