"""Batch inference: a plan with one candidate and no scores, written back into the input's records."""

from collections.abc import Iterator
from typing import Any

from prefect_evals.data.formats import Fields
from prefect_evals.data.sources import find_files, read_records
from prefect_evals.data.writers import TEXT_SUFFIXES, check_output, write_records
from prefect_evals.errors import InputError
from prefect_evals.jsontext import loads
from prefect_evals.lane import has_missing_requests, run_lane, start_progress
from prefect_evals.planning.ledger import Ledger, open_ledger
from prefect_evals.planning.planner import make_plan, scratch_folder
from prefect_evals.spec import Spec
from prefect_evals.store.store import Store


def answer_records(spec: Spec, output: str, answer_field: str, error_field: str) -> dict[str, int]:
    """Write every record of the spec's one benchmark, with its one candidate's answer. Return the request counts."""
    (candidate,), ((name, benchmark),) = spec.candidates, spec.benchmarks.items()
    assert isinstance(benchmark.data, str)
    check_output(output, TEXT_SUFFIXES)
    if output in find_files(benchmark.data):
        raise InputError("--output is also the input, which it would replace. Name another file.")
    if answer_field == error_field or not answer_field or not error_field:
        raise InputError("--answer-field and --error-field must be two different names.")
    columns = _columns(benchmark.data, {answer_field: "--answer-field", error_field: "--error-field"})
    store = Store(spec.store)
    with scratch_folder() as scratch:
        plan = make_plan(spec, store.location, None, scratch)
        store.prepare_for_writing()
        progress = start_progress(plan)
        if has_missing_requests(plan, candidate):
            run_lane(plan, candidate, progress)
        with open_ledger(plan.ledger) as ledger:
            counts = ledger.request_counts()
            added = [answer_field, error_field] if counts["failed"] else [answer_field]
            write_records(output, _answered(ledger, name, candidate, answer_field, error_field), columns + added)
    return counts


def _columns(source: str, reserved: dict[str, str]) -> list[str]:
    columns: dict[str, Any] = {}
    for place, fields in read_records(source):
        for taken in reserved.keys() & fields.keys():
            raise InputError(f"{place}: the field {taken!r} exists already. Name another with {reserved[taken]}.")
        columns |= fields
    return list(columns)


def _answered(ledger: Ledger, benchmark: str, candidate: str, answer_field: str, error_field: str) -> Iterator[Fields]:
    for row in ledger.rows(benchmark, candidate):
        error = {error_field: row["error"]} if row["error"] else {}
        yield loads(row["input"]) | {answer_field: row["output"]} | error
