"""The requests that score the reference's outputs on each candidate, which are planned once those are there."""

import itertools
import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal

from prefect_evals.dataset.prompts.continuations import Continuations, Scorable
from prefect_evals.errors import InputError, RowError, suggest
from prefect_evals.planning.request_keys import scoring_request, with_media
from prefect_evals.planning.resolve import ResolvedModel
from prefect_evals.planning.rows import PromptSetup, scoring_window
from prefect_evals.planning.run_db import RunDB
from prefect_evals.planning.run_records import PlannedRow, RowId, UnscoredRow
from prefect_evals.scoring.drift import KeptDistributions
from prefect_evals.spec import Spec
from prefect_evals.utils.json_text import digest

logger = logging.getLogger(__name__)

Setups = Mapping[tuple[str, str], PromptSetup]
"""By benchmark and candidate."""

# Of one benchmark's whole distributions, which the store keeps and each candidate's lanes are sent.
_MOST_EXACT_BYTES = 256 * 2**20
# A sample of it would be no smaller.
_SMALL_VOCABULARY = 512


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
    references, samples = (
        itertools.groupby(run_db.rows(benchmark, name), lambda unscored: unscored.position)
        for name in (reference, candidate)
    )
    for position, own_rows in samples:
        # A candidate that stopped early has only some of the reference's samples.
        reference_rows = next(list(rows) for other, rows in references if other == position)
        yield from zip(itertools.cycle(reference_rows), own_rows)


class DriftRequests:
    """For one candidate on one benchmark."""

    def __init__(
        self, benchmark: str, reference: str, candidate: str, model: ResolvedModel, setup: PromptSetup
    ) -> None:
        self.benchmark = benchmark
        self.candidate = candidate
        self.keeps: bool | Literal["exact"] = False
        """For the reference, the spec's `kl`, if any candidate will read its distributions."""
        self.source: DriftRequests | None = None
        """The reference's, if the KL divergence from it is measured. These requests must then wait for those."""
        self._reference = reference
        self._fingerprint = model.fingerprint
        self._vocab_size = model.model.vocab_size or 0
        self._model = model.model
        self._placeholder = setup.placeholder
        is_chat = bool(setup.chat_template)
        self._continuations = Continuations(model.model, scoring_window(model), is_chat=is_chat, truncate=False)

    def add_to(self, run_db: RunDB) -> None:
        precision = self._precision(run_db) if self.keeps else None
        for reference, own, text in self._texts(run_db):
            request = scoring_request(self._fingerprint, [text])
            request = with_media(request, self._model, own.row.media, own.row.prompt, self._placeholder)
            if precision:
                request = replace(request, key=digest(request.key, "distributions", precision), kl=precision)
            elif kept := self._kept_for(run_db, reference, text):
                key = digest(request.key, "kl", kept.key)
                request = replace(request, key=key, kl="exact" if kept.is_exact else "sampled", reference=kept.text)
            run_db.add_row(drift_row_id(own.id), PlannedRow(key=request.key))
            run_db.add_request(self._fingerprint, request)

    def _texts(self, run_db: RunDB) -> Iterator[tuple[UnscoredRow, UnscoredRow, Scorable]]:
        for reference, own in beside_reference(run_db, self.benchmark, self._reference, self.candidate):
            if own.row.finish_reason == "scored" or own.row.error:
                continue
            if text := self._text(own.row.prompt, reference.row.output):
                yield reference, own, text

    def _text(self, prompt: str | None, output: str | None) -> Scorable | None:
        try:
            return self._continuations.of_answer(prompt, output) if prompt and output else None
        except RowError:  # It does not fit, and the count of rows that were scored shows that.
            return None

    def _precision(self, run_db: RunDB) -> str:
        if self.keeps == "exact" or self._vocab_size <= _SMALL_VOCABULARY:
            return "exact"
        tokens = itertools.accumulate(text.scored for _, _, text in self._texts(run_db))
        return "sampled" if any(count * self._vocab_size * 4 > _MOST_EXACT_BYTES for count in tokens) else "exact"

    def _kept_for(self, run_db: RunDB, reference: UnscoredRow, text: Scorable) -> KeptDistributions | None:
        """After another prompt, an answer may split into other tokens, and then has no KL divergence."""
        theirs = self.source and self.source._text(reference.row.prompt, reference.row.output)
        if not theirs or theirs.ids[-theirs.scored :] != text.ids[-text.scored :]:
            return None
        return run_db.distributions(drift_row_id(reference.id))


def plan_drift(spec: Spec, models: Mapping[str, ResolvedModel], setups: Setups) -> list[DriftRequests]:
    if not spec.drift:
        return []
    reference = spec.drift.reference
    if not any(reference_on(spec, benchmark) for benchmark, candidate in spec.pairs() if candidate != reference):
        hint = suggest(reference, spec.candidates)
        raise InputError(f"drift: `reference` must be one of two or more candidates on a benchmark. {hint}")
    planned = {}
    for candidate, model in models.items():
        plain_generations = {
            benchmark: setup
            for (benchmark, name), setup in setups.items()
            if name == candidate and reference_on(spec, benchmark) and _is_plain_generation(spec, benchmark, setup)
        }
        if plain_generations and _gives_loglikelihoods(candidate, model):
            for benchmark, setup in plain_generations.items():
                planned[benchmark, candidate] = DriftRequests(benchmark, reference, candidate, model, setup)
    for (benchmark, candidate), requests in planned.items():
        if spec.drift.kl and candidate != reference and not kl_obstacle(spec, models, setups, benchmark, candidate):
            requests.source = planned[benchmark, reference]
            requests.source.keeps = spec.drift.kl
    return list(planned.values())


def kl_obstacle(
    spec: Spec, models: Mapping[str, ResolvedModel], setups: Setups, benchmark: str, candidate: str
) -> str | None:
    """Why the candidate has no KL divergence there, if it has none."""
    assert spec.drift
    names = spec.drift.reference, candidate
    for name in names:
        if name not in models:
            return f"{name} is a column, not a model"
        if not _is_plain_generation(spec, benchmark, setups[benchmark, name]):
            return "it is measured on generated answers, without `tools` or `turns`"
        engine = models[name].engine
        if not (engine.capabilities.gives_distributions and _can_score(models[name])):
            kind = engine.options.name
            return f"{name}'s {kind} engine gives no whole distributions, as transformers and openvino do"
    sides = [models[name].model for name in names]
    if len({(model.vocab_size, model.tokenizer and model.tokenizer.digest) for model in sides}) > 1:
        return "its tokenizer or vocabulary is not the reference's"
    return None


def _is_plain_generation(spec: Spec, benchmark: str, setup: PromptSetup) -> bool:
    return bool(setup.settings) and not (setup.tools or spec.benchmarks[benchmark].turns)


def _can_score(resolved: ResolvedModel) -> bool:
    try:
        resolved.engine.require_loglikelihoods(resolved.model)
    except InputError:
        return False
    return True


def _gives_loglikelihoods(candidate: str, resolved: ResolvedModel) -> bool:
    if not (can_score := _can_score(resolved)):
        logger.warning("%s gives no log-likelihoods, so its drift is measured on its texts alone.", candidate)
    return can_score
