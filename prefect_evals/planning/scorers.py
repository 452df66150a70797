"""Settle what only a scorer's function or model can tell, so that each scorer then gives one metric."""

from prefect_evals.errors import InputError, within
from prefect_evals.models.embeddings import fetch_embedding_model
from prefect_evals.scoring.base import Scorer
from prefect_evals.scoring.custom import Function
from prefect_evals.scoring.similarity import Similarity
from prefect_evals.spec import Spec


def resolve_scorers(spec: Spec) -> Spec:
    benchmarks = {}
    for name, benchmark in spec.benchmarks.items():
        scorers: list[Scorer] = []
        for scorer in benchmark.scorers:
            with within(f"benchmark {name!r}, scorer {scorer.name!r}"):
                scorers += _resolved(scorer)
        metrics = [scorer.metric_name for scorer in scorers]
        if repeated := [metric for metric in metrics if metrics.count(metric) > 1]:
            raise InputError(
                f"benchmark {name!r}: two scorers report the metric {repeated[0]!r}. Rename one with `metric`."
            )
        benchmarks[name] = benchmark.model_copy(update={"scorers": scorers})
    return spec.model_copy(update={"benchmarks": benchmarks})


def _resolved(scorer: Scorer) -> list[Scorer]:
    if isinstance(scorer, Function):
        scorer.prepare(repeats=1)
        return [*scorer.one_for_each_number()]
    if isinstance(scorer, Similarity):
        scorer.prepare(repeats=1)
        return [scorer.with_files(fetch_embedding_model(scorer.model, scorer.revision, scorer.folder))]
    return [scorer]
