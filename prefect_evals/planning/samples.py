"""Read each benchmark's records into the run database, as samples with ids."""

import hashlib
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from prefect_evals.dataset.images import ImageReader, Size
from prefect_evals.dataset.joins import records_of
from prefect_evals.dataset.prompts.fields import fields_named
from prefect_evals.dataset.prompts.samples import Sampler
from prefect_evals.dataset.selection import Numbered, Selection
from prefect_evals.dataset.sources import Record
from prefect_evals.errors import InputError, within
from prefect_evals.media.references import FIELD as MEDIA
from prefect_evals.media.spool import Spool
from prefect_evals.planning.lm_eval.tasks import Tasks
from prefect_evals.planning.run_db import RunDB
from prefect_evals.planning.run_records import StoredSample
from prefect_evals.scoring.base import Scorer
from prefect_evals.spec import Benchmark, Spec
from prefect_evals.store.documents import LeftOut
from prefect_evals.utils.json_text import digest, dumps, storable
from prefect_evals.utils.templates import Template, field_hint

logger = logging.getLogger(__name__)

_WRITTEN_AT_ONCE = 256

Identity = Callable[[Record, int], str]
"""A record's id, given its position in the data."""


@dataclass(frozen=True)
class LoadedBenchmark:
    definition: Benchmark
    """The spec's, with what an lm-eval task adds to it."""
    available: int
    """The records that `where` and `sample` keep, whatever the limit."""
    samples: int
    """Those within the limits."""
    digest: str
    """Of those samples, and of the few-shot examples."""
    scorers: list[Scorer]
    lm_eval: Tasks | None
    left_out: LeftOut | None
    image_sizes: list[Size]
    """Of the smallest, the largest and a few others."""


def make_samplers(spec: Spec, spool: Spool) -> dict[str, Sampler]:
    """By benchmark. They hold its few-shot examples, so a plan does not keep them."""
    samplers = {}
    for name, benchmark in spec.benchmarks.items():
        with within(f"benchmark {name!r}"):
            samplers[name] = Sampler(benchmark, spec.seed, ImageReader(benchmark, spool))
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
    tasks = Tasks(benchmark) if benchmark.lm_eval_task else None
    identity = _identity(spec, benchmark, sampler)
    selection = Selection(benchmark, spec.seed, identity)
    images = sampler.images
    assert images
    if tasks:
        records = selection.of(tasks.records())
    else:
        named = fields_named(spec, benchmark)
        named = named._replace(fields=named.fields | selection.field_names)
        records = selection.of(records_of(benchmark, named, images.note_sources))
    benchmark = tasks.benchmark if tasks else benchmark
    wanted = min((count for count in (benchmark.limit, limit) if count), default=None)
    within_limit = images.read(itertools.islice(records, wanted), lambda numbered: numbered.record.fields)
    samples = _identified(benchmark, within_limit, identity)
    count, content = 0, hashlib.sha256()
    while batch := list(itertools.islice(samples, _WRITTEN_AT_ONCE)):
        _add_samples(name, benchmark, batch, run_db)
        content.update("".join(f"{sample.place}\0{sample.input}\n" for sample in batch).encode())
        count += len(batch)
    available = count + sum(1 for _ in records)
    is_asked = benchmark.judges or not all(spec.candidates[own].column for own in spec.candidates_of(benchmark))
    if (warning := images.check_fields()) and is_asked:
        logger.warning("Benchmark %r: %s", name, warning)
    left_out = LeftOut(benchmark=name, kept=available, where=selection.unmatched, sample=selection.undrawn)
    return LoadedBenchmark(
        definition=_with_images_in_messages(benchmark) if images.has_met_any else benchmark,
        available=available,
        samples=count,
        digest=digest(content.hexdigest(), sampler.shots_digest),
        scorers=tasks.scorers if tasks else benchmark.all_scorers,
        lm_eval=tasks,
        left_out=left_out if benchmark.where or benchmark.sample else None,
        image_sizes=images.sizes,
    )


def _with_images_in_messages(benchmark: Benchmark) -> Benchmark:
    try:
        benchmark.require_room_for_images()
    except ValueError as error:
        raise InputError(f"{error}.") from None
    return benchmark if benchmark.has_images else benchmark.model_copy(update={"images": []})


def _identity(spec: Spec, benchmark: Benchmark, sampler: Sampler) -> Identity:
    """If only candidates have prompts, the first stands for the benchmark's, so that a new one changes no id."""
    prompts = (spec.candidates[name].prompt for name in spec.candidates_of(benchmark))
    text = next(filter(None, prompts), None)
    if benchmark.id or benchmark.prompt is not None or not text:
        return sampler.identity
    prompt = Template("prompt", text)

    def identity(record: Record, position: int) -> str:
        asked = None if sampler.asked_in_words(record.fields) else prompt.fields_read(record.fields)
        if asked and MEDIA in record.fields:
            asked = asked | {MEDIA: record.fields[MEDIA]}
        return digest(dumps(asked))[:16] if asked else sampler.identity(record, position)

    return identity


def _identified(benchmark: Benchmark, records: Iterable[Numbered], identity: Identity) -> Iterator[StoredSample]:
    """Equal samples still share an id."""
    for position, (number, record) in enumerate(records):
        _require_columns(record, benchmark)
        yield StoredSample(position, identity(record, number), storable(record.place), dumps(record.fields))


def _add_samples(name: str, benchmark: Benchmark, samples: list[StoredSample], run_db: RunDB) -> None:
    copies = run_db.count_identities(name, samples)
    for index, sample in enumerate(samples):
        if sample.position in copies:
            earlier, first_place = copies[sample.position]
            if benchmark.id:
                raise InputError(f"{sample.place}: the id {sample.id!r} is also at {first_place}. Make the ids unique.")
            samples[index] = sample._replace(id=f"{sample.id}-{earlier}")
    run_db.add_samples(name, samples)


def _require_columns(record: Record, benchmark: Benchmark) -> None:
    for key, column in (("group_by", benchmark.group_by), ("cluster", benchmark.cluster)):
        if column and column not in record.fields:
            hint = field_hint(column, record.fields)
            raise InputError(f"{record.place}: `{key}`: there is no field {column!r}. {hint}")
    # Blanks would all count as one cluster.
    if benchmark.cluster and record.fields[benchmark.cluster] in (None, ""):
        raise InputError(f"{record.place}: the cluster {benchmark.cluster!r} is blank. Fill it in.")
