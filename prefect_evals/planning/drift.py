"""The requests that score the reference's answers on each candidate, which are planned once those are there."""

import itertools
import json
import logging
from collections.abc import Iterator
from typing import Any

from prefect_evals.dataset.prompts.continuations import Continuations
from prefect_evals.engines.tensorrt_llm.prebuilt import require_context_logits
from prefect_evals.errors import InputError, RowError
from prefect_evals.planning.requests import scoring_request
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.run_db import PlannedRow, RunDB

logger = logging.getLogger(__name__)

Row = dict[str, Any]


def drift_rows_name(benchmark: str) -> str:
    """The requests are rows of a benchmark that has this name, and is never published."""
    return json.dumps([benchmark, "drift"])


def beside_reference(run_db: RunDB, benchmark: str, reference: str, candidate: str) -> Iterator[tuple[Row, Row]]:
    """Each of the candidate's rows, after the reference's for that sample and, as far as it has them, that repeat."""
    sides = (
        itertools.groupby(run_db.rows(benchmark, name), lambda row: row["position"]) for name in (reference, candidate)
    )
    for (_, theirs), (_, own) in zip(*sides, strict=True):
        yield from zip(itertools.cycle(list(theirs)), own)


def can_score_reference(candidate: str, generator: ResolvedModel) -> bool:
    try:
        generator.engine.require_likelihoods()
        require_context_logits(generator.model)
    except InputError:
        logger.warning("%s gives no log-likelihoods, so its drift is measured on its texts alone.", candidate)
        return False
    return True


class DriftRequests:
    def __init__(
        self, benchmark: str, reference: str, candidate: str, generator: ResolvedModel, *, is_chat: bool
    ) -> None:
        self._names, self.candidate, self._generator = (benchmark, reference, candidate), candidate, generator
        window = max(1, (generator.model.context or 0) - generator.engine.options.unscorable_tokens)
        self._continuations = Continuations(generator.model, window, is_chat=is_chat, truncate=False)

    def add_calls(self, run_db: RunDB) -> None:
        for theirs, own in beside_reference(run_db, *self._names):
            if not (theirs["output"] and own["prompt"]) or own["finish_reason"] == "scored" or own["error"]:
                continue
            try:
                request = scoring_request(
                    self._generator, [self._continuations.of_answer(own["prompt"], theirs["output"])]
                )
            except RowError:  # It does not fit, and the count of rows that were scored shows that.
                continue
            name = drift_rows_name(self._names[0])
            run_db.add_row(name, self.candidate, own["position"], own["repeat"], PlannedRow(key=request.key))
            run_db.add_request(self._generator.key, request)
