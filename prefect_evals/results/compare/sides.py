"""One candidate of one version."""

from dataclasses import dataclass

from prefect_evals.errors import InputError, suggest
from prefect_evals.scoring.results import MetricResult, RowCounts
from prefect_evals.store.documents import Manifest, SpecDump
from prefect_evals.store.runs import find_version, parse_reference
from prefect_evals.store.store import Store


@dataclass(frozen=True)
class Side:
    manifest: Manifest
    candidate: str

    @property
    def version(self) -> str:
        return f"{self.manifest['name']}@{self.manifest['version']}"

    def __str__(self) -> str:
        return f"{self.version}:{self.candidate}"

    def __hash__(self) -> int:
        return hash(str(self))

    @property
    def benchmarks(self) -> list[str]:
        return [counts["benchmark"] for counts in self.manifest["rows"] if counts["candidate"] == self.candidate]

    def counts(self, benchmark: str) -> RowCounts:
        return next(counts for counts in self.manifest["rows"] if self._is_own(counts, benchmark))

    def row_numbers(self, benchmark: str) -> range:
        """A version's rows are in the order of its manifest's counts."""
        own = self.counts(benchmark)
        earlier = self.manifest["rows"][: self.manifest["rows"].index(own)]
        start = sum(counts["expected"] for counts in earlier)
        return range(start, start + own["expected"])

    def metrics(self, benchmark: str, group: str | None = None) -> dict[str, MetricResult]:
        results = self.manifest["metrics"] if group is None else self.manifest.get("groups", [])
        own = (result for result in results if self._is_own(result, benchmark) and result.get("group") == group)
        return {result["metric"]: result for result in own}

    def definition(self, benchmark: str) -> SpecDump:
        return dict(self.manifest["resolved"]["benchmarks"][benchmark])

    def scorer(self, benchmark: str, metric: str) -> SpecDump:
        """Its keys in the spec. A default one, or one of lm-eval's, has none."""
        from prefect_evals.scoring.custom import Function  # With pydantic, which `rows` does without.

        for scorer in self.definition(benchmark)["scorers"]:
            # Not validated, since a plug-in may be missing here. The rule for a function also fits a built-in's name.
            if Function.model_construct(name=scorer["name"], metric=scorer.get("metric")).metric_name == metric:
                return dict(scorer)
        return {}

    def _is_own(self, result: RowCounts | MetricResult, benchmark: str) -> bool:
        return result["benchmark"] == benchmark and result["candidate"] == self.candidate


def candidates_in(manifest: Manifest) -> list[str]:
    return list(dict.fromkeys(counts["candidate"] for counts in manifest["rows"]))


def split_reference(store: Store, text: str) -> tuple[str, str]:
    reference = parse_reference(store, text)
    return reference.without_candidate, reference.candidate


def require_candidate(manifest: Manifest, version: str, candidate: str) -> None:
    """`version` is as the user wrote it, and `candidate` is empty if they named none."""
    names = candidates_in(manifest)
    if candidate and candidate not in names:
        raise InputError(f"{version} has no candidate {candidate!r}. {suggest(candidate, names)}")


def find_side(store: Store, reference: str) -> Side:
    version, candidate = split_reference(store, reference)
    manifest = find_version(store, version)
    names = candidates_in(manifest)
    if not candidate and len(names) > 1:
        raise InputError(
            f"{version} has several candidates. Name one, as in {version}:{names[0]}. {suggest('', names)}"
        )
    require_candidate(manifest, version, candidate)
    return Side(manifest, candidate or names[0])
