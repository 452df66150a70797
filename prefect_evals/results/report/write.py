"""Reports on request."""

from prefect_evals.dataset.writers import check_output, suffix_of
from prefect_evals.results.compare.reader import open_reader
from prefect_evals.results.report.content import HISTORY_RUNS, gather
from prefect_evals.results.report.html import as_html
from prefect_evals.results.report.markdown import report_as_markdown
from prefect_evals.store.documents import Summary
from prefect_evals.store.runs import default_run, find_version, latest_runs, read_runs
from prefect_evals.store.store import Store, slug
from prefect_evals.store.versions import read_manifest
from prefect_evals.utils.paths import absolute, redact, whole_file

_SUFFIXES = {"html": (".html", ".htm"), "markdown": (".md", ".markdown")}


def write_report(store: Store, reference: str, output: str | None, form: str | None, baseline: str | None) -> str:
    """Return the file's place, or Markdown that has no file."""
    manifest = find_version(store, reference)
    form = form or ("markdown" if suffix_of(output or "") in _SUFFIXES["markdown"] else "html")
    if form == "html":
        output = output or f"{slug(manifest['name'])}-{manifest['version']}.html"
    if output:
        check_output(absolute(output), _SUFFIXES[form])
    runs = read_runs(store, manifest["name"])
    own = [run for run in runs if run["version"] == manifest["version"]]
    # A run that was killed before its end has left a version with no record.
    runs = runs[runs.index(default_run(own)) :] if own else []
    with open_reader(store) as reader:
        content = gather(reader, manifest, runs[: HISTORY_RUNS + 1], baseline)
        text = as_html(reader, content) if form == "html" else report_as_markdown(content)
    if not output:
        return text
    with whole_file(absolute(output)) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")
    return redact(absolute(output))


def markdown_of_run(store: Store, summary: Summary) -> str:
    """Of a run that has just ended, whose verdict may not be the one that its version goes by."""
    manifest = read_manifest(store, summary["name"], summary["version"])
    runs = latest_runs(store, summary["name"], HISTORY_RUNS + 1)
    own = next(run for run in runs if (run["version"], run["seconds"]) == (summary["version"], summary["seconds"]))
    with open_reader(store) as reader:
        return report_as_markdown(gather(reader, manifest, runs[runs.index(own) :]), is_narrow=True)
