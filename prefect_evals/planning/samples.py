"""Read each benchmark's records into the run database, as samples with ids."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from prefect_evals.dataset.joins import records_of
from prefect_evals.dataset.prompts.fields import fields_named
from prefect_evals.dataset.prompts.samples import Sampler
from prefect_evals.dataset.sources import Record
from prefect_evals.errors import InputError, within
from prefect_evals.planning.lm_eval.tasks import Tasks
from prefect_evals.planning.run_db import RunDB
from prefect_evals.scoring.base import Scorer
from prefect_evals.spec import Benchmark, Spec
from prefect_evals.utils.templates import field_hint


@dataclass(frozen=True)
class LoadedBenchmark:
    definition: Benchmark
    """The spec's, with what an lm-eval task adds to it."""
    available: int
    """The records in its data, whatever the limit."""
    scorers: list[Scorer]
    lm_eval: Tasks | None


def make_samplers(spec: Spec) -> dict[str, Sampler]:
    """By benchmark. They hold its few-shot examples, so a plan does not keep them."""
    samplers = {}
    for name, benchmark in spec.benchmarks.items():
        with within(f"benchmark {name!r}"):
            samplers[name] = Sampler(benchmark, spec.seed)
    return samplers


def load_samples(
    spec: Spec, samplers: dict[str, Sampler], limit: int | None, run_db: RunDB
) -> dict[str, LoadedBenchmark]:
    loaded = {}
    for name in spec.benchmarks:
        with within(f"benchmark {name!r}"):
            loaded[name] = _load(spec, name, samplers[name], limit, run_db)
    return loaded


def _load(spec: Spec, name: str, sampler: Sampler, limit: int | None, run_db: RunDB) -> LoadedBenchmark:
    benchmark = spec.benchmarks[name]
    if benchmark.lm_eval_task is None:
        records = records_of(benchmark, fields_named(spec, benchmark))
        available = _add_samples(name, benchmark, records, sampler, limit, run_db)
        return LoadedBenchmark(benchmark, available, benchmark.all_scorers, None)
    tasks = Tasks(benchmark)
    available = _add_samples(name, tasks.benchmark, tasks.records(), sampler, limit, run_db)
    return LoadedBenchmark(tasks.benchmark, available, tasks.scorers, tasks)


def _add_samples(
    name: str, benchmark: Benchmark, records: Iterable[Record], sampler: Sampler, limit: int | None, run_db: RunDB
) -> int:
    """Add the samples within the limits, and return how many records there are in all."""
    wanted = min(benchmark.limit or math.inf, limit or math.inf)
    for position, record in enumerate(records):
        if position < wanted:
            _require_columns(record, benchmark)
            identity = sampler.identity(record, position)
            earlier, first_place = run_db.count_identity(name, identity, record.place)
            if earlier and benchmark.id:
                raise InputError(f"{record.place}: the id {identity!r} is also at {first_place}. Make the ids unique.")
            run_db.add_sample(name, position, f"{identity}-{earlier}" if earlier else identity, record)
    return position + 1


def _require_columns(record: Record, benchmark: Benchmark) -> None:
    for key, column in (("group_by", benchmark.group_by), ("cluster", benchmark.cluster)):
        if column and column not in record.fields:
            hint = field_hint(column, record.fields)
            raise InputError(f"{record.place}: `{key}`: there is no field {column!r}. {hint}")
    # Blanks would all count as one cluster.
    if benchmark.cluster and record.fields[benchmark.cluster] in (None, ""):
        raise InputError(f"{record.place}: the cluster {benchmark.cluster!r} is blank. Fill it in.")
