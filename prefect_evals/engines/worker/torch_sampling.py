"""Choose requests' next tokens from torch's logits. The order of the steps is vLLM's."""

from collections import Counter
from typing import Any

import torch
import transformers

from prefect_evals.engines.worker.protocol import Request, Update

_NOT_FINITE = "the model's logits are not finite. Check its weights and `dtype`"


class SampledSequence:
    def __init__(self, request: Request) -> None:
        self.request = request
        self._random: Any = None
        self.generated: list[int] = []
        self.ended = False

    @property
    def token_ids(self) -> list[int]:
        return self.request.token_ids + self.generated

    @property
    def takes_the_likeliest(self) -> bool:
        request = self.request
        has_penalty = request.repetition_penalty != 1 or request.presence_penalty or request.frequency_penalty
        is_restricted = request.bad_words or request.logit_bias or len(self.generated) < request.min_tokens
        return not (request.temperature or has_penalty or is_restricted)

    def choose(self, logits: Any) -> Any:
        """The token stays on the device, so that nothing waits for it."""
        return self._draw(self._adjusted(logits))

    def _adjusted(self, logits: Any) -> Any:
        request, generated = self.request, self.generated
        scores = logits[None].clone()
        for *start, last in request.bad_words:
            if not start or generated[-len(start) :] == start:
                scores[0, last] = -torch.inf
        if len(generated) < request.min_tokens:
            scores[0, request.end_ids] = -torch.inf
        for token, bias in request.logit_bias:
            scores[0, token] += bias
        if request.repetition_penalty != 1:
            seen = torch.tensor([self.token_ids], device=logits.device)
            scores = transformers.RepetitionPenaltyLogitsProcessor(float(request.repetition_penalty))(seen, scores)
        if generated and (request.presence_penalty or request.frequency_penalty):
            counts = Counter(generated)
            times = scores.new_tensor(list(counts.values()))
            scores[0, list(counts)] -= request.presence_penalty + request.frequency_penalty * times
        return scores

    def _draw(self, scores: Any) -> Any:
        request = self.request
        if request.temperature == 0:
            return scores.argmax()
        if self._random is None and request.seed is not None:
            self._random = torch.Generator(scores.device).manual_seed(request.seed)
        scores = scores / request.temperature
        if request.min_p:
            scores = transformers.MinPLogitsWarper(request.min_p)(None, scores)
        if request.top_k:
            scores = transformers.TopKLogitsWarper(request.top_k)(None, scores)
        if request.top_p < 1:
            scores = transformers.TopPLogitsWarper(request.top_p)(None, scores)
        return torch.multinomial(scores.softmax(-1), 1, generator=self._random)[0, 0]


def choose_tokens(rows: list[SampledSequence], logits: Any) -> list[Update]:
    largest, tokens = logits.max(-1)
    usable = largest.isfinite()
    for index, row in enumerate(rows):
        if not row.takes_the_likeliest:
            tokens[index] = row.choose(logits[index].where(usable[index], 0))
    logprobs = torch.zeros_like(largest)
    if any(row.request.logprobs for row in rows):
        logprobs = logits.log_softmax(-1).gather(-1, tokens[:, None])[:, 0]
    # The step's one wait for the device. A float32 holds any token's id exactly.
    chosen = torch.stack([tokens.float(), usable.float(), logprobs], dim=1).tolist()
    updates = []
    for row, (token, is_usable, logprob) in zip(rows, chosen, strict=True):
        if is_usable:
            row.generated.append(int(token))
            updates.append(Update(row.request.key, [int(token)], None, [logprob] if row.request.logprobs else None))
        else:
            updates.append(Update(row.request.key, [], _NOT_FINITE))
    return updates
