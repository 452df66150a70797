"""A batch that is filled again as rows leave it, and in which a shared prefix is computed once."""

import itertools
from typing import Any

import torch

from prefect_evals.engines.transformers.attention import (
    Pass,
    Prefix,
    Reading,
    Slots,
    Span,
    attending_with,
    recording_into,
)
from prefect_evals.engines.transformers.batch import Batch
from prefect_evals.engines.transformers.vision import TransformersVision
from prefect_evals.engines.worker.loglikelihood import common_length
from prefect_evals.engines.worker.protocol import Request
from prefect_evals.engines.worker.seeing import SeenRequest
from prefect_evals.engines.worker.torch_sampling import SampledSequence

# Each prefix in use adds a few calls to every step, so a shorter one would not pay.
_SHORTEST_PREFIX = 16
_TRIAL_OPENING = list(range(5, 5 + _SHORTEST_PREFIX + 2))
_TRIAL_PROMPTS = ([*_TRIAL_OPENING, 7, 8], [*_TRIAL_OPENING, 9, 10, 11, 12], [30, 31, 32])


class ContinuousBatch(Batch):
    def __init__(self, model: Any, vision: TransformersVision | None, batch_size: int, batch_tokens: int) -> None:
        super().__init__(model, vision, batch_size, batch_tokens)
        self.windows: set[int] = set()
        """Those that the model's layers have asked for."""
        self.clear()

    def add(self, rows: list[SampledSequence]) -> None:
        """The next to start is the last, and its neighbour has most in common with it."""
        self.waiting = sorted(self.waiting + rows, key=lambda row: (_images_of(row), row.token_ids), reverse=True)

    def clear(self) -> None:
        super().clear()
        self._spans: list[Span] = []  # by row
        self._slots = Slots()
        self._latest: Prefix | None = None

    def step(self) -> Any:
        self._close_ranks()
        generating, readings = list(self._spans), []
        while self.waiting and self._has_room_for(self.waiting[-1]):
            readings += self._admit(self.waiting.pop())
        ids = [row.generated[-1] for row in self.rows[: len(generating)]]
        positions = [span.next_position for span in generating]
        last_tokens = list(range(len(generating)))
        added = [1] * len(generating)
        for reading in readings:
            ids += reading.ids
            positions += range(reading.span.next_position, reading.span.next_position + len(reading.ids))
            if not isinstance(reading.into, Prefix):
                last_tokens.append(len(ids) - 1)
                added.append(len(reading.ids))
        self._slots.reserve(
            len(self.rows), max(span.own + count for span, count in zip(self._spans, added, strict=True))
        )
        logits = self._forward(Pass(self._slots, generating, readings), ids, positions, last_tokens)
        for span, count in zip(self._spans, added, strict=True):
            span.own += count
        return logits

    def _forward(self, step: Pass, ids: list[int], positions: list[int], last_tokens: list[int]) -> Any:
        inputs, position_ids, kept = (
            torch.tensor(values, device=self._model.device) for values in ([ids], [positions], last_tokens)
        )
        with attending_with(step, self._model):
            logits = self._model(
                input_ids=inputs, position_ids=position_ids, use_cache=False, logits_to_keep=kept
            ).logits
        self.windows |= step.windows
        return logits[0].float()

    def _close_ranks(self) -> None:
        """The last row takes the slot of each that has ended."""
        for slot in reversed([slot for slot, row in enumerate(self.rows) if row.ended]):
            self._slots.erase(slot, self._spans[slot].own)
            row, span = self.rows.pop(), self._spans.pop()
            if slot < len(self.rows):
                self._slots.move(len(self.rows), slot, span.own)
                self.rows[slot], self._spans[slot] = row, span

    def _has_room_for(self, row: SampledSequence) -> bool:
        if not self.rows:
            return True
        count, length = len(self.rows) + 1, len(row.token_ids)
        if (
            count > self._batch_size
            or count * max(length, *(len(row.token_ids) for row in self.rows)) > self._tokens_that_fit
        ):
            return False
        # Every slot is as long as the longest.
        unshared = length - self._shared_with_latest(row)
        becomes_a_prefix = self._becomes_a_prefix(row, self.waiting[-2:-1])
        own = [len(row.request.token_ids) - span.shared for row, span in zip(self.rows, self._spans, strict=True)]
        in_prefixes = sum(
            len(prefix.ids) for prefix in {span.prefix for span in self._spans} - {self._latest} if prefix
        )
        if becomes_a_prefix:
            return count * max(own) + in_prefixes + length <= self._batch_tokens
        return count * max(unshared, *own) + in_prefixes <= self._batch_tokens

    def _shared_with_latest(self, row: SampledSequence) -> int:
        """A row's last token is always fed, for its logits."""
        if not self._latest or self._latest.images_digest != _images_of(row):
            return 0
        shared = common_length(self._latest.ids, row.token_ids[:-1])
        needed = (
            min(row.request.images_end, len(row.token_ids) - 1)
            if isinstance(row.request, SeenRequest)
            else _SHORTEST_PREFIX
        )
        return shared if shared >= needed else 0

    def _becomes_a_prefix(self, row: SampledSequence, following: list[SampledSequence]) -> bool:
        shared = self._shared_with_latest(row)
        if _images_of(row):
            return not shared
        in_common = (common_length(row.token_ids[:-1], other.token_ids) for other in following if not _images_of(other))
        return next(in_common, 0) >= shared + max(_SHORTEST_PREFIX, shared // 8)

    def _admit(self, row: SampledSequence) -> list[Reading]:
        # First, so that it is among the running if its images do not fit the memory.
        self.rows.append(row)
        ids, shared, readings = row.token_ids, self._shared_with_latest(row), []
        if self._becomes_a_prefix(row, self.waiting[-1:]):
            prefix = Prefix(ids[:-1], _images_of(row))
            if isinstance(row.request, SeenRequest):
                self._read_images(row.request, prefix)
            else:
                readings.append(Reading(Span(self._latest if shared else None, shared), ids[shared:-1], prefix))
            self._latest, shared = prefix, len(prefix.ids)
        self._spans.append(Span(self._latest if shared else None, shared))
        return [*readings, Reading(self._spans[-1], ids[shared:], len(self.rows) - 1)]

    def _read_images(self, request: SeenRequest, prefix: Prefix) -> None:
        assert self._vision
        with recording_into(prefix, self._vision.model):
            self._vision.read(request, prefix.ids, logits_to_keep=1)
        prefix.position_shift = self._vision.position_shift


def _images_of(row: SampledSequence) -> str:
    return row.request.images_digest if isinstance(row.request, SeenRequest) else ""


@torch.inference_mode()
def is_exact_on(model: Any, window: int | None) -> bool:
    """Whether the model computes the same through our attention. `window` is one that some text will exceed."""
    batch = ContinuousBatch(model, None, len(_TRIAL_PROMPTS), batch_tokens=1000)
    batch.add([SampledSequence(Request("", prompt, 2)) for prompt in _TRIAL_PROMPTS])
    tolerance = 0.02 if model.dtype.itemsize == 4 else 0.3
    try:
        batch.step()
        for row, token in zip(batch.rows, itertools.count(20)):
            row.generated.append(token)
        for row, found in zip(batch.rows, batch.step().softmax(-1), strict=True):
            ids = torch.tensor([row.token_ids], device=model.device)
            expected = model(input_ids=ids, use_cache=False).logits[0, -1].float().softmax(-1)
            if not (found - expected).abs().sum() < tolerance:
                return False
    except Exception:  # Each architecture fails in its own way.
        return False
    return not window or bool(batch.windows)
