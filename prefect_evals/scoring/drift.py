"""How far a candidate's outputs, and its log-probabilities of the reference's outputs, are from the reference's."""

import statistics
from collections import Counter
from typing import NamedTuple

from prefect_evals.engines.worker.loglikelihood import common_length
from prefect_evals.scoring.results import DriftResult, OutputAgreement
from prefect_evals.scoring.row import RowDrift


class SequenceLogProbs(NamedTuple):
    """A model's view of one text."""

    logprob: float
    tokens: int
    top_tokens: int
    """How many of them it finds the likeliest."""
    kl: float | None = None
    """From the reference, summed over the tokens."""
    kl_is_exact: bool = False


class KeptDistributions(NamedTuple):
    """The reference's along one text, with the key of the request that gave them."""

    key: str
    text: str
    is_exact: bool


class Divergences:
    def __init__(self) -> None:
        self._outputs = 0
        self._places: Counter[int] = Counter()

    def add(self, reference: str | None, output: str | None) -> int | None:
        """Return how many characters they share before they differ, if they do."""
        if reference is None or output is None:
            return None
        self._outputs += 1
        if reference == output:
            return None
        place = common_length(reference, output)
        self._places[place] += 1
        return place

    def result(self) -> OutputAgreement:
        place = statistics.median_low(self._places.elements()) if self._places else None
        return {"outputs": self._outputs, "equal_outputs": self._outputs - self._places.total(), "diverges_at": place}


class DriftTally:
    def __init__(self, benchmark: str, candidate: str, reference: str, *, has_kl: bool, obstacle: str | None) -> None:
        """`obstacle` is why there will be no KL divergence, though the spec asks for it."""
        self._has_kl, self._obstacle = has_kl, obstacle
        self._kl, self._kl_tokens, self._kl_rows, self._kl_is_exact = 0.0, 0, 0, True
        self._pair = (benchmark, candidate)
        self.reference = reference
        self._divergences = Divergences()
        self._scored = self._tokens = self._top_tokens = self._shared_tokens = 0
        self._change = 0.0

    def add(
        self, outputs: tuple[str | None, str | None], theirs: SequenceLogProbs | None, own: SequenceLogProbs | None
    ) -> RowDrift:
        """Take the reference's and the candidate's, and return the row's `drift`."""
        if own:
            self._scored += 1
            self._tokens += own.tokens
            self._top_tokens += own.top_tokens
        if own and theirs:
            self._shared_tokens += theirs.tokens
            self._change += own.logprob - theirs.logprob
        diverges_at = self._divergences.add(*outputs)
        if not own:
            return RowDrift(diverges_at=diverges_at)
        drift = RowDrift(diverges_at=diverges_at, logprob=own.logprob, tokens=own.tokens, top_tokens=own.top_tokens)
        if own.kl is not None:
            drift["kl"] = own.kl
            self._kl += own.kl
            self._kl_tokens += own.tokens
            self._kl_rows += 1
            self._kl_is_exact &= own.kl_is_exact
        return drift

    def result(self) -> DriftResult:
        benchmark, candidate = self._pair
        result: DriftResult = {
            "benchmark": benchmark,
            "candidate": candidate,
            "reference": self.reference,
            **self._divergences.result(),
            "scored": self._scored,
            "top_token_agreement": self._top_tokens / self._tokens if self._tokens else None,
            "logprob_change": self._change / self._shared_tokens if self._shared_tokens else None,
        }
        if self._kl_tokens:
            result.update({"kl": self._kl / self._kl_tokens, "kl_exact": self._kl_is_exact, "kl_scored": self._kl_rows})
        elif self._has_kl:
            result.update(
                {"kl": None, "kl_reason": self._obstacle or "no output was scored by both the reference and another"}
            )
        return result
