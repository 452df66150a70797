"""Whether two versions were scored alike, as far as their manifests tell."""

from prefect_evals.results.compare.sides import Side
from prefect_evals.store.documents import SpecDump

EDITED_SOURCE = "its scorer's file was edited between the versions, so they may be scored differently"


def has_other_scorer(baseline: Side, candidate: Side, benchmark: str, metric: str) -> bool:
    """In its options, its judge, its function or its task."""
    return _recipe(baseline, benchmark, metric) != _recipe(candidate, benchmark, metric)


def has_edited_source(baseline: Side, candidate: Side, benchmark: str, metric: str) -> bool:
    """Anywhere in the file of a user's function. The edit may or may not have reached the scores."""
    sources = [side.manifest.get("scorer_sources", {}).get(benchmark, {}).get(metric) for side in (baseline, candidate)]
    return all(sources) and sources[0] != sources[1]


def _recipe(side: Side, benchmark: str, metric: str) -> list[object]:
    """A default scorer is one with no options."""
    scorer, definition = side.scorer(benchmark, metric), side.definition(benchmark)
    # They check a judge, and change none of its grades.
    scorer.pop("labels", None)
    candidates = side.manifest["resolved"]["candidates"]
    judges = [_without_releases(candidates[scorer[key]]) for key in ("candidate", "against") if key in scorer]
    judges_settings = definition["candidates"].get(f"judge of {metric}")
    task = definition.get("use") if not scorer and isinstance(definition.get("use"), dict) else None
    return [{"name": metric} | scorer, judges, judges_settings, task, definition.get("scorer_code", {}).get(metric)]


def _without_releases(candidate: SpecDump) -> SpecDump:
    """An upgraded library does not make another judge. Another address, body or precision does."""
    return candidate | {"engine": candidate.get("engine", {}) | {"versions": None}}
