"""One candidate of one version."""

from dataclasses import dataclass
from typing import Any

from prefect_evals.errors import InputError, suggest
from prefect_evals.store.runs import find_version
from prefect_evals.store.store import Store, slug
from prefect_evals.store.versions import Manifest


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
        return [each["benchmark"] for each in self.manifest["rows"] if each["candidate"] == self.candidate]

    def counts(self, benchmark: str) -> dict[str, Any]:
        own = (benchmark, self.candidate)
        return dict(next(each for each in self.manifest["rows"] if (each["benchmark"], each["candidate"]) == own))

    def row_numbers(self, benchmark: str) -> range:
        """A version's rows are in the order of its manifest's counts."""
        counts = self.manifest["rows"]
        index = [(each["benchmark"], each["candidate"]) for each in counts].index((benchmark, self.candidate))
        start = sum(each["expected"] for each in counts[:index])
        return range(start, start + counts[index]["expected"])

    def metrics(self, benchmark: str) -> dict[str, dict[str, Any]]:
        own = (benchmark, self.candidate)
        return {
            each["metric"]: each for each in self.manifest["metrics"] if (each["benchmark"], each["candidate"]) == own
        }

    def definition(self, benchmark: str) -> dict[str, Any]:
        return dict(self.manifest["resolved"]["benchmarks"][benchmark])

    def scorer(self, benchmark: str, metric: str) -> dict[str, Any]:
        """Its keys in the spec. A default one, or one of lm-eval's, has none."""
        for scorer in self.definition(benchmark)["scorers"]:
            if (scorer.get("metric") or scorer["name"].rpartition(":")[2]) == metric:
                return dict(scorer)
        return {}


def candidates_in(manifest: Manifest) -> list[str]:
    return list(dict.fromkeys(each["candidate"] for each in manifest["rows"]))


def split_reference(store: Store, reference: str) -> tuple[str, str]:
    """NAME[@VERSION][:CANDIDATE], where the name and the candidate may hold colons too."""
    name, at, rest = reference.partition("@")
    if at:
        version, _, candidate = rest.partition(":")
        return f"{name}@{version}", candidate
    parts = reference.split(":")
    names = (":".join(parts[:count]) for count in range(len(parts), 1, -1))
    name = next((each for each in names if store.names_in(f"runs/{slug(each)}")), parts[0])
    return name, reference[len(name) + 1 :]


def find_side(store: Store, reference: str) -> Side:
    version, candidate = split_reference(store, reference)
    names = candidates_in(manifest := find_version(store, version))
    if not candidate and len(names) > 1:
        raise InputError(
            f"{version} has several candidates. Name one, as in {version}:{names[0]}. {suggest('', names)}"
        )
    if candidate and candidate not in names:
        raise InputError(f"{version} has no candidate {candidate!r}. {suggest(candidate, names)}")
    return Side(manifest, candidate or names[0])
