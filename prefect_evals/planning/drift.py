"""The requests that score the reference's outputs on each candidate, which are planned once those are there."""

import itertools
import json
import logging
from collections.abc import Iterator, Mapping

from prefect_evals.dataset.prompts.continuations import Continuations
from prefect_evals.errors import InputError, RowError, suggest
from prefect_evals.planning.request_keys import scoring_request
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.rows import PromptSetup, scoring_window
from prefect_evals.planning.run_db import RunDB
from prefect_evals.planning.run_records import PlannedRow, RowId, UnscoredRow
from prefect_evals.spec import Spec

logger = logging.getLogger(__name__)


def drift_row_id(row_id: RowId) -> RowId:
    """The requests are rows of a benchmark that is never published."""
    return row_id._replace(benchmark=json.dumps([row_id.benchmark, "drift"]))


def reference_on(spec: Spec, benchmark: str) -> str | None:
    """The candidate from which drift is measured there."""
    candidates = spec.candidates_of(spec.benchmarks[benchmark])
    return spec.drift.reference if spec.drift and spec.drift.reference in candidates else None


def beside_reference(
    run_db: RunDB, benchmark: str, reference: str, candidate: str
) -> Iterator[tuple[UnscoredRow, UnscoredRow]]:
    """Each of the candidate's rows, after the reference's for that sample and, as far as it has them, that repeat."""
    samples = (
        itertools.groupby(run_db.rows(benchmark, name), lambda unscored: unscored.position)
        for name in (reference, candidate)
    )
    for (_, reference_rows), (_, own_rows) in zip(*samples, strict=True):
        yield from zip(itertools.cycle(list(reference_rows)), own_rows)


class DriftRequests:
    """For one candidate on one benchmark."""

    def __init__(self, benchmark: str, reference: str, candidate: str, model: ResolvedModel, *, is_chat: bool) -> None:
        self.candidate = candidate
        self._benchmark = benchmark
        self._reference = reference
        self._fingerprint = model.fingerprint
        self._continuations = Continuations(model.model, scoring_window(model), is_chat=is_chat, truncate=False)

    def add_to(self, run_db: RunDB) -> None:
        for reference, own in beside_reference(run_db, self._benchmark, self._reference, self.candidate):
            prompt, output = own.row.prompt, reference.row.output
            if not (prompt and output) or own.row.finish_reason == "scored" or own.row.error:
                continue
            try:
                request = scoring_request(self._fingerprint, [self._continuations.of_answer(prompt, output)])
            except RowError:  # It does not fit, and the count of rows that were scored shows that.
                continue
            run_db.add_row(drift_row_id(own.id), PlannedRow(key=request.key))
            run_db.add_request(self._fingerprint, request)


def plan_drift(
    spec: Spec, models: Mapping[str, ResolvedModel], setups: Mapping[tuple[str, str], PromptSetup]
) -> list[DriftRequests]:
    """`setups` are by benchmark and candidate."""
    if not spec.drift:
        return []
    reference = spec.drift.reference
    if not any(reference_on(spec, benchmark) for benchmark, candidate in spec.pairs() if candidate != reference):
        hint = suggest(reference, spec.candidates)
        raise InputError(f"drift: `reference` must be one of two or more candidates on a benchmark. {hint}")
    planned = []
    for candidate, model in models.items():
        plain_generations = {
            benchmark: setup
            for (benchmark, name), setup in setups.items()
            if name == candidate and reference_on(spec, benchmark) and setup.settings and not setup.tools
        }
        if plain_generations and _gives_loglikelihoods(candidate, model):
            planned += [
                DriftRequests(benchmark, reference, candidate, model, is_chat=bool(setup.chat_template))
                for benchmark, setup in plain_generations.items()
            ]
    return planned


def _gives_loglikelihoods(candidate: str, resolved: ResolvedModel) -> bool:
    try:
        resolved.engine.require_loglikelihoods(resolved.model)
    except InputError:
        logger.warning("%s gives no log-likelihoods, so its drift is measured on its texts alone.", candidate)
        return False
    return True
