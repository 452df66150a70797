"""Choose one request's next token. The order of the steps is vLLM's."""

from collections import Counter
from typing import Any

import torch
import transformers

from prefect_evals.engines.worker.protocol import Request, Update


class SampledSequence:
    def __init__(self, request: Request, device: Any) -> None:
        self._request = request
        self._random = None if request.seed is None else torch.Generator(device).manual_seed(request.seed)
        self.generated: list[int] = []
        self.ended = False

    def advance(self, logits: Any) -> Update:
        token = self._choose(self._adjusted(logits))
        self.generated.append(token)
        logprobs = [float(logits.log_softmax(-1)[token])] if self._request.logprobs else None
        return Update(self._request.key, [token], None, logprobs)

    def _adjusted(self, logits: Any) -> Any:
        request, generated = self._request, self.generated
        scores = logits[None].clone()
        for *start, last in request.bad_words:
            if not start or generated[-len(start) :] == start:
                scores[0, last] = -torch.inf
        if len(generated) < request.min_tokens:
            scores[0, request.end_ids] = -torch.inf
        for token, bias in request.logit_bias:
            scores[0, token] += bias
        if request.repetition_penalty != 1:
            seen = torch.tensor([request.token_ids + generated], device=logits.device)
            scores = transformers.RepetitionPenaltyLogitsProcessor(float(request.repetition_penalty))(seen, scores)
        if generated and (request.presence_penalty or request.frequency_penalty):
            counts = Counter(generated)
            times = scores.new_tensor(list(counts.values()))
            scores[0, list(counts)] -= request.presence_penalty + request.frequency_penalty * times
        return scores

    def _choose(self, scores: Any) -> int:
        request = self._request
        if request.temperature == 0:
            return int(scores.argmax())
        scores = scores / request.temperature
        if request.min_p:
            scores = transformers.MinPLogitsWarper(request.min_p)(None, scores)
        if request.top_k:
            scores = transformers.TopKLogitsWarper(request.top_k)(None, scores)
        if request.top_p < 1:
            scores = transformers.TopPLogitsWarper(request.top_p)(None, scores)
        return int(torch.multinomial(scores.softmax(-1), 1, generator=self._random))
