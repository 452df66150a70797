"""The files that `run` is asked to write."""

from dataclasses import dataclass

from prefect_evals.dataset.writers import check_output
from prefect_evals.errors import InputError
from prefect_evals.results.ci.comment import summary_as_markdown
from prefect_evals.results.ci.junit import summary_as_junit
from prefect_evals.store.documents import Summary
from prefect_evals.store.store import Store
from prefect_evals.utils.paths import absolute, filesystem, redact, whole_file


@dataclass(frozen=True)
class CiFiles:
    junit: str | None
    markdown: str | None

    def check(self) -> None:
        """Before the run, which may take hours."""
        if self.junit:
            check_output(absolute(self.junit), [".xml"])
        if self.markdown:
            _check_markdown(absolute(self.markdown))

    def write(self, store: Store, summary: Summary) -> None:
        if self.junit:
            _write(self.junit, summary_as_junit(summary))
        if self.markdown:
            _write(self.markdown, summary_as_markdown(store, summary))


def _check_markdown(location: str) -> None:
    """$GITHUB_STEP_SUMMARY has no suffix. Any other than Markdown's may be a slip that would replace a user's file."""
    fs, path = filesystem(location)
    if fs.isdir(path):
        raise InputError(f"Cannot write {redact(location)}, which is a folder. Name a file that ends in .md.")
    has_suffix = "." in path.rpartition("/")[2]
    check_output(location if has_suffix else f"{location}.md", [".md", ".markdown"])


def _write(location: str, text: str) -> None:
    with whole_file(absolute(location)) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
