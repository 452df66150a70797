"""Make a candidate of each match of an adapter's glob."""

import glob
import re

from prefect_evals.errors import InputError, within
from prefect_evals.spec import Benchmark, Candidate, Spec
from prefect_evals.spec.gate import Gate, Select
from prefect_evals.utils.paths import filesystem, matching_paths, reaching, redact, without_query


def expand_adapter_globs(spec: Spec) -> Spec:
    by_name = {}
    for name, candidate in spec.candidates.items():
        with within(f"candidate {name!r}"):
            by_name[name] = _matches(name, candidate)
    names = [name for found in by_name.values() for name in found]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"A glob of adapters makes the candidate {repeated[0]!r}, which exists already. Rename one.")

    def with_matches(section: Benchmark | Gate | Select) -> Benchmark | Gate | Select:
        listed = section.candidates and [match for name in section.candidates for match in by_name[name]]
        return section.model_copy(update={"candidates": listed})

    benchmarks = {name: with_matches(benchmark) for name, benchmark in spec.benchmarks.items()}
    gate = spec.gate and with_matches(spec.gate)
    candidates = {name: candidate for found in by_name.values() for name, candidate in found.items()}
    select = spec.select and with_matches(spec.select)
    return spec.model_copy(update={"candidates": candidates, "benchmarks": benchmarks, "gate": gate, "select": select})


def _matches(name: str, candidate: Candidate) -> dict[str, Candidate]:
    adapter = candidate.adapter
    if not adapter or not glob.has_magic(without_query(adapter.path)):
        return {name: candidate}
    fs, _ = filesystem(adapter.path)
    with reaching(adapter.path):
        paths = matching_paths(adapter.path, lambda path: path.endswith(".safetensors") or fs.isdir(path))
    if paths == [adapter.path]:
        return {name: candidate}
    if not paths:
        raise InputError(f"no folder or .safetensors file matches {redact(adapter.path)}. Check the pattern")
    # A name starts at the first part of the pattern that varies, so a new match renames no other.
    parts = adapter.path.split("/")
    first = next(
        index for index, part in enumerate(parts) if glob.has_magic(part) and part != paths[0].split("/")[index]
    )
    return {
        "/".join([name, *path.rstrip("/").split("/")[first:]]): candidate.model_copy(
            update={"adapter": adapter.model_copy(update={"path": path})}
        )
        for path in sorted(paths, key=_natural_order)
    }


def _natural_order(path: str) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path))]
