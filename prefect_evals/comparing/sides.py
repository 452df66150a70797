"""One candidate of one version, and its rows by sample."""

import functools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from prefect_evals.calls.transcript import all_it_said
from prefect_evals.errors import InputError, suggest
from prefect_evals.store.runs import find_version
from prefect_evals.store.store import Store, slug
from prefect_evals.store.versions import Manifest, download_row_file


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


class Row(NamedTuple):
    input: str
    output: str | None
    target: str | None
    finish_reason: str
    truncated: bool
    scores: dict[str, float | None] | None
    counts: dict[str, str | None] | None
    transcript: str | None

    @property
    def said(self) -> str | None:
        return all_it_said(self.output, self.transcript)


Samples = dict[str, list[Row]]
"""By id, each one's repeats."""


class Reader:
    """Fetches each version's files once, and holds two candidates' rows of a benchmark at a time."""

    def __init__(self, store: Store, folder: Path) -> None:
        self.store, self._folder = store, folder
        self._datasets: dict[str, ds.Dataset] = {}
        self.samples = functools.lru_cache(maxsize=2)(self._samples)

    def table(self, side: Side, benchmark: str, columns: Sequence[str], ids: Sequence[str] | None = None) -> pa.Table:
        """A column that the version lacks is null."""
        wanted = (pc.field("benchmark") == benchmark) & (pc.field("candidate") == side.candidate)
        if ids is not None:
            wanted &= pc.field("sample_id").isin(pa.array(ids, pa.string()))
        dataset = self._dataset(side)
        picked = {name: pc.field(name) if name in dataset.schema.names else pc.scalar(None) for name in columns}
        return dataset.to_table(picked, wanted)

    def _samples(self, side: Side, benchmark: str) -> Samples:
        samples: Samples = {}
        table = self.table(side, benchmark, ["sample_id", *Row._fields])
        for sample_id, *values in zip(*(column.to_pylist() for column in table.columns), strict=True):
            samples.setdefault(sample_id, []).append(Row(*values))
        return samples

    def _dataset(self, side: Side) -> ds.Dataset:
        if side.version not in self._datasets:
            files = enumerate(side.manifest["files"])
            copies = {path: self._folder / f"{len(self._datasets)}-{part}.parquet" for part, path in files}
            for path, copy in copies.items():
                download_row_file(self.store, side.manifest, path, copy)
            self._datasets[side.version] = ds.dataset([*map(str, copies.values())], format="parquet")
        return self._datasets[side.version]


@contextmanager
def open_reader(store: Store) -> Iterator[Reader]:
    with tempfile.TemporaryDirectory(prefix="prefect-evals-") as folder:
        yield Reader(store, Path(folder))
