"""Batch inference: a plan with no scores, in which each record has one candidate, written back into the records."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, TypedDict

from prefect_evals.dataset.headers import Named
from prefect_evals.dataset.prompts.fields import fields_named
from prefect_evals.dataset.readers import Fields
from prefect_evals.dataset.sources import Record, Source, find_files, read_records, source_of
from prefect_evals.dataset.writers import TEXT_SUFFIXES, check_output, write_records
from prefect_evals.errors import InputError, suggest
from prefect_evals.pipeline.stages import Run, generate_first_pass, planned
from prefect_evals.planning.run_db import open_run_db
from prefect_evals.planning.run_records import RequestCounts, UnscoredRow
from prefect_evals.results.manifest import adapter_reports
from prefect_evals.scoring.metrics import Tally
from prefect_evals.scoring.results import RowCounts, Subject
from prefect_evals.scoring.row import Row
from prefect_evals.spec import Spec
from prefect_evals.store.documents import AdapterReport
from prefect_evals.store.store import open_store
from prefect_evals.store.timing import LaneTiming
from prefect_evals.utils.json_text import as_text, loads

_LOGPROB_FIELDS = ("token_ids", "logprobs")


class FieldNames(NamedTuple):
    answer: str
    error: str
    adapter: str | None
    """The field in which a record names its candidate. A record that names none gets the spec's first."""


class BatchResult(TypedDict):
    requests: RequestCounts
    health: RowCounts
    """Of all the candidates, and counted only with tools or on a server."""
    timing: list[LaneTiming]
    adapters: list[AdapterReport]


def answer_records(spec: Spec, output: str, names: FieldNames, *, fresh: bool) -> BatchResult:
    """Write every record of the spec's one benchmark with its answer."""
    ((name, benchmark),) = spec.benchmarks.items()
    assert isinstance(benchmark.data, str)
    check_output(output, TEXT_SUFFIXES)
    if output in find_files(benchmark.data):
        raise InputError("--output is also the input, which it would replace. Name another file.")
    extras: tuple[str, ...] = _LOGPROB_FIELDS if benchmark.generation.logprobs else ()
    extras += ("transcript",) if benchmark.tools else ()
    new_fields = [names.answer, names.error, *extras]
    if not all(new_fields) or len(set(new_fields)) < len(new_fields):
        raise InputError("--answer-field and --error-field must be two different names, which nothing else takes.")
    reserved = dict.fromkeys(extras, f"Rename it, or leave out --{'tools' if benchmark.tools else 'logprobs'}")
    reserved |= {names.answer: "Name another with --answer-field", names.error: "Name another with --error-field"}
    columns = _columns(spec, source_of(benchmark), fields_named(spec, benchmark), reserved, names.adapter)
    run = Run(spec, open_store(spec.store).location, fresh=fresh)
    with planned(run, route=lambda fields: _candidate(spec, fields, names.adapter), overlaps=True) as (plan, waves, *_):
        plan.begin()
        timing = generate_first_pass(run, waves)
        with open_run_db(plan.run_db) as run_db:
            counts = run_db.request_counts()
            tally = Tally(Subject(benchmark=name, candidate=""), scorers=[])
            is_served = any(candidate.is_served for candidate in spec.candidates.values())
            if benchmark.tools or is_served or counts["failed"]:
                for unscored in run_db.rows(name):
                    tally.add(unscored.row, answer=None if unscored.only_reasoned else "", row_scores=[], cluster=0)
            added = {names.answer: "output"} | {extra: extra for extra in extras}
            columns += [*added, names.error] if counts["failed"] else added
            # A row's copy of its record holds references in place of any images.
            records = read_records(*source_of(benchmark), fields_named(spec, benchmark)) if plan.has_media else None
            write_records(output, _answered(records, run_db.rows(name), added, names.error), columns)
        plan.finish(is_complete=not counts["failed"])
    return BatchResult(requests=counts, health=tally.counts(), timing=timing, adapters=adapter_reports(plan))


def _candidate(spec: Spec, fields: Fields, adapter_field: str | None) -> str:
    named = fields.get(adapter_field) if adapter_field else None
    return next(iter(spec.candidates)) if named in (None, "") else as_text(named).strip()


def _columns(
    spec: Spec, source: Source, named: Named, reserved: dict[str, str], adapter_field: str | None
) -> list[str]:
    columns: Fields = {}
    for place, fields in read_records(*source, named):
        if taken := [field for field in reserved if field in fields]:
            raise InputError(f"{place}: the field {taken[0]!r} exists already. {reserved[taken[0]]}.")
        adapter = _candidate(spec, fields, adapter_field)
        if adapter not in spec.candidates:
            hint = suggest(adapter, list(spec.candidates)[1:])
            raise InputError(f"{place}: no --adapter is named {adapter!r}. {hint} Leave it empty for the base model.")
        columns |= fields
    if adapter_field and adapter_field not in columns:
        raise InputError(f"--adapter-field: no record has {adapter_field!r}. {suggest(adapter_field, columns)}")
    return list(columns)


def _answered(
    records: Iterator[Record] | None, rows: Iterator[UnscoredRow], added: dict[str, str], error_field: str
) -> Iterator[Fields]:
    for _, group in itertools.groupby(rows, key=lambda unscored: unscored.position):
        repeats = [unscored.row for unscored in group]
        record = next(records).fields if records else loads(repeats[0].input)
        for field, column in added.items():
            values = [_value_of(row, column) for row in repeats]
            record[field] = values if len(repeats) > 1 else values[0]
        if errors := [row.error for row in repeats if row.error]:
            record[error_field] = errors[0]
        yield record


def _value_of(row: Row, column: str) -> object:
    return loads(row.transcript) if column == "transcript" and row.transcript else getattr(row, column)
